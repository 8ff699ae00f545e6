#include "bench/programs/host_layers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "oneapi/tbb/parallel_for.h"

namespace braze::bench {

Rows tabulate_rows(int64_t count, const std::function<Values(int64_t)>& row) {
  Rows rows(count);
  tbb::parallel_for(int64_t{0}, count, [&](int64_t i) { rows[i] = row(i); });
  return rows;
}

Values read_row(const HostInput& matrix, int64_t row, int64_t length) {
  Values values(length);
  for (int64_t i = 0; i < length; ++i) values[i] = matrix[row * length + i];
  return values;
}

std::vector<int64_t> spread(int64_t count, int64_t most) {
  std::vector<int64_t> chosen(std::min(count, most));
  const int64_t gaps = std::ssize(chosen) - 1;
  for (int64_t i = 1; i <= gaps; ++i) chosen[i] = i * (count - 1) / gaps;
  return chosen;
}

void expect_row(Expected& expected, int64_t row, const Values& values) {
  const int64_t length = std::ssize(values);
  for (int64_t i = 0; i < length; ++i) expected.positions.push_back(row * length + i);
  expected.values.insert(expected.values.end(), values.begin(), values.end());
}

double dot(const Values& a, const Values& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

double silu_of(double x) { return x / (1 + std::exp(-x)); }

Rows host_linear(const Rows& x, const HostInput& weight, int64_t outputs) {
  // A row of `x` is read from memory once for so many outputs.
  constexpr int64_t kBlock = 16;
  Rows y(x.size(), Values(outputs));
  tbb::parallel_for(int64_t{0}, outputs, kBlock, [&](int64_t first) {
    Rows weights(std::min(kBlock, outputs - first));
    for (int64_t j = 0; j < std::ssize(weights); ++j) {
      weights[j] = read_row(weight, first + j, std::ssize(x[0]));
    }
    for (size_t i = 0; i < x.size(); ++i) {
      for (int64_t j = 0; j < std::ssize(weights); ++j) y[i][first + j] = dot(x[i], weights[j]);
    }
  });
  return y;
}

Values host_attention(const Values& query, int64_t first, int64_t last, const RowAt& key,
                      const RowAt& value) {
  const double scale = 1 / std::sqrt(static_cast<double>(query.size()));
  const Values weights = softmax_of(
      tabulate(last - first + 1, [&](int64_t t) { return dot(query, key(first + t)) * scale; }));
  Values result(query.size());
  for (int64_t t = first; t <= last; ++t) {
    const Values row = value(t);
    for (size_t i = 0; i < result.size(); ++i) result[i] += weights[t - first] * row[i];
  }
  return result;
}

}  // namespace braze::bench
