#include "bench/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <stdexcept>

#include "absl/strings/str_format.h"
#include "bench/inputs.h"
#include "oneapi/tbb/parallel_for.h"

namespace braze::bench {
namespace {

// A check should cost tens of milliseconds, whatever the size of the workload.
constexpr int64_t kMaxSteps = int64_t{1} << 26;
constexpr int64_t kMaxSampledElements = int64_t{1} << 18;
constexpr int64_t kMaxSampledLines = int64_t{1} << 14;
constexpr int64_t kMinSampledLines = 3;

// One line from each of `count` equal stretches, at an offset that follows no pattern.
int64_t sampled_line(int64_t sample, int64_t count, int64_t lines) {
  if (sample == 0) return 0;
  if (sample == count - 1) return lines - 1;
  return sample * lines / count + scramble(static_cast<uint32_t>(sample)) % (lines / count);
}

Values read(const Tensor& output, const std::vector<int64_t>& positions) {
  if (output.size() > kMaxSampledElements) {
    return take(reshape(output, {-1}), asarray(positions, output.device())).to_vector<double>();
  }
  const Values all = output.to_vector<double>();
  return tabulate(std::ssize(positions), [&](int64_t i) { return all[positions[i]]; });
}

}  // namespace

Expected sample_lines(const Lines& lines, const std::function<Values(int64_t)>& compute) {
  const int64_t affordable =
      std::min(kMaxSampledElements, kMaxSteps / lines.cost_per_element) / lines.length;
  const int64_t count =
      std::min(lines.count, std::clamp(affordable, kMinSampledLines, kMaxSampledLines));
  Expected expected{.size = lines.count * lines.length};
  expected.positions.resize(count * lines.length);
  expected.values.resize(count * lines.length);
  tbb::parallel_for(int64_t{0}, count, [&](int64_t sample) {
    const int64_t line = sampled_line(sample, count, lines.count);
    const Values values = compute(line);
    for (int64_t i = 0; i < lines.length; ++i) {
      expected.positions[sample * lines.length + i] = lines.position(line, i);
      expected.values[sample * lines.length + i] = values.at(i);
    }
  });
  return expected;
}

Expected sample_elements(int64_t size, const std::function<double(int64_t)>& compute,
                         int64_t cost_per_element) {
  return sample_lines({.count = size, .length = 1, .cost_per_element = cost_per_element},
                      [&](int64_t position) { return Values{compute(position)}; });
}

Expected sample_values(const Values& whole_output) {
  return sample_elements(std::ssize(whole_output), [&](int64_t i) { return whole_output[i]; });
}

double parallel_sum(int64_t count, const std::function<double(int64_t)>& term) {
  constexpr int64_t kParts = 256;
  Values sums(kParts);
  tbb::parallel_for(int64_t{0}, kParts, [&](int64_t part) {
    const int64_t first = part * count / kParts;
    const int64_t end = (part + 1) * count / kParts;
    sums[part] = sum_of(end - first, [&](int64_t i) { return term(first + i); });
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

Values tabulate(int64_t count, const std::function<double(int64_t)>& f) {
  Values values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = f(i);
  return values;
}

double sum_of(int64_t count, const std::function<double(int64_t)>& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

double log_sum_exp(const Values& values) {
  const double largest = *std::max_element(values.begin(), values.end());
  double sum = 0;
  for (const double value : values) sum += std::exp(value - largest);
  return largest + std::log(sum);
}

Values softmax_of(Values values) {
  const double log_total = log_sum_exp(values);
  for (double& value : values) value = std::exp(value - log_total);
  return values;
}

double gelu_of(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double check(const Tensor& output, const Expected& expected, double tolerance) {
  if (output.size() != expected.size) {
    throw std::runtime_error(absl::StrFormat("wrong result: %d elements, but the reference has %d",
                                             output.size(), expected.size));
  }
  const Values& wanted = expected.values;
  const Values actual = read(output, expected.positions);
  const double squares = std::inner_product(wanted.begin(), wanted.end(), wanted.begin(), 0.0);
  const double typical = std::sqrt(squares / static_cast<double>(wanted.size()));
  double squared_errors = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (actual[i] == wanted[i]) continue;
    const double error = std::abs(actual[i] - wanted[i]) / (std::abs(wanted[i]) + typical);
    if (std::isnan(error) || error > tolerance) {
      throw std::runtime_error(
          absl::StrFormat("wrong result: element %d is %.9g, but the reference has %.9g",
                          expected.positions[i], actual[i], wanted[i]));
    }
    squared_errors += std::pow(actual[i] - wanted[i], 2);
  }
  return squared_errors == 0 ? 0 : std::sqrt(squared_errors / squares);
}

}  // namespace braze::bench
