// The layers of a model as float64 loops on the host, for the references of its programs.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "bench/inputs.h"
#include "bench/reference.h"

namespace braze::bench {

using Rows = std::vector<Values>;

// row(0), row(1), ... row(count - 1), on many threads at once.
Rows tabulate_rows(int64_t count, const std::function<Values(int64_t)>& row);
Values read_row(const HostInput& matrix, int64_t row, int64_t length);

// At most `most` of the numbers below `count`, evenly spaced from the first to the last.
std::vector<int64_t> spread(int64_t count, int64_t most);
// Adds a whole row of the output to the sample.
void expect_row(Expected& expected, int64_t row, const Values& values);

double dot(const Values& a, const Values& b);
double silu_of(double x);

// x times the transpose of `weight`. Each weight is made once, however many rows `x` has.
Rows host_linear(const Rows& x, const HostInput& weight, int64_t outputs);

// One query's attention to the keys from `first` to `last`, inclusive.
using RowAt = std::function<Values(int64_t)>;
Values host_attention(const Values& query, int64_t first, int64_t last, const RowAt& key,
                      const RowAt& value);

}  // namespace braze::bench
