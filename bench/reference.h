// Checks a result against float64 values that plain loops compute on the host. A small result is
// checked in full, and a large one at a sample that includes both ends.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "braze/braze.h"

namespace braze::bench {

using Values = std::vector<double>;

// What one output should hold at some of its row-major positions.
struct Expected {
  int64_t size = 0;  // of the whole output
  std::vector<int64_t> positions;
  Values values;
};

// An output seen as a matrix, and which way its lines run.
struct Lines {
  int64_t count;
  int64_t length;
  bool are_columns = false;
  int64_t cost_per_element = 1;  // in arithmetic steps; dearer lines are sampled more thinly

  [[nodiscard]] int64_t position(int64_t line, int64_t element) const {
    return are_columns ? element * count + line : line * length + element;
  }
};

// These call their function on many threads at once.
Expected sample_lines(const Lines& lines, const std::function<Values(int64_t line)>& compute);
Expected sample_elements(int64_t size, const std::function<double(int64_t position)>& compute,
                         int64_t cost_per_element = 1);
double parallel_sum(int64_t count, const std::function<double(int64_t)>& term);

Expected sample_values(const Values& whole_output);

// f(0), f(1), ... f(count - 1)
Values tabulate(int64_t count, const std::function<double(int64_t)>& f);
double sum_of(int64_t count, const std::function<double(int64_t)>& term);
double log_sum_exp(const Values& values);
Values softmax_of(Values values);
double gelu_of(double x);  // the tanh form

// Returns the norm of the errors over the norm of the expected values. Throws, naming the element,
// if one error passes `tolerance` times the sum of its value's magnitude and the root mean square.
double check(const Tensor& output, const Expected& expected, double tolerance);

}  // namespace braze::bench
