// Workloads built around reductions and scans.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "bench/workload.h"

namespace braze::bench {
namespace {

int64_t vocabulary(Size size) { return pick(size, 50257, 50257, 1001); }
int64_t long_vector(Size size) { return pick(size, 1 << 26, 1 << 22, 10000); }
Lines activations(Size size) { return {pick(size, 16384, 1024, 9), pick(size, 4096, 4096, 256)}; }

Values standardized(Values values, double epsilon) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  for (double& value : values) value -= mean;
  const double variance =
      std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count;
  for (double& value : values) value /= std::sqrt(variance + epsilon);
  return values;
}

Workload layer_norm(Size size) {
  const Lines rows = activations(size);
  const auto compute = [](const Tensors& in) {
    const Tensor h = in[0].astype(DType::f32) + in[1].astype(DType::f32);
    const Tensor centred = h - mean(h, -1, keepdims);
    const Tensor y = centred * rsqrt(mean(centred * centred, -1, keepdims) + 1e-5);
    return Tensors{(y * in[2].astype(DType::f32) + in[3].astype(DType::f32)).astype(DType::bf16)};
  };
  const auto reference = [=](const HostInputs& in) {
    return std::vector{sample_lines(rows, [&](int64_t row) {
      const auto h = [&](int64_t i) {
        return in[0][rows.position(row, i)] + in[1][rows.position(row, i)];
      };
      const Values y = standardized(tabulate(rows.length, h), 1e-5);
      return tabulate(rows.length, [&](int64_t i) { return y[i] * in[2][i] + in[3][i]; });
    })};
  };
  const InputSpec matrix{{rows.count, rows.length}, DType::bf16, -1, 2};
  const InputSpec vector{{rows.length}, DType::bf16};
  return {"layer_norm", {matrix, matrix, vector, vector}, compute, reference, kBf16Tolerance};
}

Workload cross_entropy(Size size) {
  const int64_t rows = pick(size, 8192, 128, 7);
  const int64_t classes = vocabulary(size);
  const auto compute = [](const Tensors& in) {
    const Tensor x = in[0].astype(DType::f32);
    const Tensor largest = max(x, -1, keepdims);
    const Tensor log_total = log(sum(exp(x - largest), -1, keepdims)) + largest;
    return Tensors{mean(log_total - take_along_axis(x, in[1][{slice(), newaxis}], -1))};
  };
  const auto reference = [=](const HostInputs& in) {
    const double total = parallel_sum(rows, [&](int64_t row) {
      const Values x = tabulate(classes, [&](int64_t i) { return in[0][row * classes + i]; });
      return log_sum_exp(x) - x[static_cast<size_t>(in[1][row])];
    });
    return std::vector{Expected{1, {0}, {total / static_cast<double>(rows)}}};
  };
  const InputSpec labels{{rows}, DType::i64, 0, static_cast<float>(classes)};
  return {"cross_entropy", {{{rows, classes}, DType::bf16, -4, 4}, labels}, compute, reference};
}

Workload squared_error(Size size) {
  const int64_t n = long_vector(size);
  const auto compute = [](const Tensors& in) {
    return Tensors{sum((in[0] - in[1]) * (in[0] - in[1]))};
  };
  const auto reference = [=](const HostInputs& in) {
    const auto term = [&](int64_t i) { return (in[0][i] - in[1][i]) * (in[0][i] - in[1][i]); };
    return std::vector{Expected{1, {0}, {parallel_sum(n, term)}}};
  };
  return {"squared_error", {{{n}}, {{n}}}, compute, reference};
}

Workload standardize(Size size) {
  const Lines columns{pick(size, 1024, 1024, 40), pick(size, 65536, 4096, 300), true};
  const auto compute = [](const Tensors& in) {
    const Tensor centred = in[0] - mean(in[0], 0);
    return Tensors{centred * rsqrt(mean(centred * centred, 0))};
  };
  const auto reference = [=](const HostInputs& in) {
    return std::vector{sample_lines(columns, [&](int64_t column) {
      const auto x = [&](int64_t i) { return in[0][columns.position(column, i)]; };
      return standardized(tabulate(columns.length, x), 0);
    })};
  };
  const InputSpec x{{columns.length, columns.count}, DType::f32, -1, 3};
  return {"standardize", {x}, compute, reference, kF32SumTolerance};
}

Workload cumsum(Size size) {
  const int64_t n = long_vector(size);
  const auto compute = [](const Tensors& in) { return Tensors{cumulative_sum(in[0] * in[0])}; };
  const auto reference = [=](const HostInputs& in) {
    // The positions come in ascending order, so one pass fills them all in.
    Expected expected = sample_elements(n, [](int64_t) { return 0.0; });
    double total = 0;
    int64_t next = 0;
    for (size_t sample = 0; sample < expected.positions.size(); ++sample) {
      for (; next <= expected.positions[sample]; ++next) total += std::pow(in[0][next], 2);
      expected.values[sample] = total;
    }
    return std::vector{expected};
  };
  return {"cumsum", {{{n}}}, compute, reference, kF32SumTolerance};
}

Workload embedding_bag(Size size) {
  constexpr int64_t kWidth = 128;
  constexpr int64_t kBag = 64;
  const int64_t entries = pick(size, 1 << 21, 1 << 17, 500);
  const int64_t bags = pick(size, 16384, 1024, 10);
  const auto compute = [](const Tensors& in) { return Tensors{mean(in[0][in[1]], 1)}; };
  const auto reference = [=](const HostInputs& in) {
    const auto element = [&](int64_t at) {
      const auto entry = [&](int64_t i) {
        return in[0][static_cast<int64_t>(in[1][at / kWidth * kBag + i]) * kWidth + at % kWidth];
      };
      return sum_of(kBag, entry) / kBag;
    };
    return std::vector{sample_elements(bags * kWidth, element, kBag)};
  };
  const InputSpec ids{{bags, kBag}, DType::i64, 0, static_cast<float>(entries)};
  Workload workload{"embedding_bag", {{{entries, kWidth}}, ids}, compute, reference};
  workload.bytes_read =
      byte_count({bags, kBag, kWidth}, DType::f32) + byte_count(ids.shape, ids.dtype);
  return workload;
}

Workload kmeans_assign(Size size) {
  constexpr int64_t kFeatures = 16;
  constexpr int64_t kCentres = 64;
  const int64_t points = pick(size, 1 << 20, 1 << 15, 200);
  const auto compute = [](const Tensors& in) {
    const Tensor offsets = in[0][{slice(), newaxis}] - in[1];
    return Tensors{argmin(sum(offsets * offsets, -1), 1)};
  };
  const auto reference = [=](const HostInputs& in) {
    // -1 where two centres are closer to a tie than f32 can tell, so that either is right.
    const auto nearest = [&](int64_t point) {
      const Values distances = tabulate(kCentres, [&](int64_t centre) {
        return sum_of(kFeatures, [&](int64_t i) {
          return std::pow(in[0][point * kFeatures + i] - in[1][centre * kFeatures + i], 2);
        });
      });
      const auto best = std::ranges::min_element(distances);
      const auto ties = [&](double distance) { return distance < *best * (1 + kF32Tolerance); };
      if (std::ranges::count_if(distances, ties) > 1) return -1.0;
      return static_cast<double>(best - distances.begin());
    };
    const Expected sampled = sample_elements(points, nearest, kCentres * kFeatures);
    Expected decided{.size = points};
    for (size_t i = 0; i < sampled.values.size(); ++i) {
      if (sampled.values[i] < 0) continue;
      decided.positions.push_back(sampled.positions[i]);
      decided.values.push_back(sampled.values[i]);
    }
    return std::vector{decided};
  };
  return {.name = "kmeans_assign",
          .inputs = {{{points, kFeatures}}, {{kCentres, kFeatures}}},
          .compute = compute,
          .reference = reference,
          .tolerance = 0,
          .flops = 3 * points * kCentres * kFeatures};
}

Workload nbody(Size size) {
  constexpr double kSoftening = 0.01;
  constexpr int64_t kFlopsPerPair = 18;
  const int64_t n = pick(size, 16384, 2048, 100);
  const auto compute = [](const Tensors& in) {
    const Tensor offsets = in[0] - in[0][{slice(), newaxis}];
    const Tensor inverse = rsqrt(sum(offsets * offsets, -1, keepdims) + kSoftening);
    return Tensors{sum(offsets * (inverse * inverse * inverse), 1)};
  };
  const auto reference = [=](const HostInputs& in) {
    const Values x = tabulate(3 * n, [&](int64_t i) { return in[0][i]; });
    const auto acceleration = [&](int64_t body) {
      Values total(3);
      for (int64_t other = 0; other < n; ++other) {
        const auto offset = [&](int64_t axis) { return x[3 * other + axis] - x[3 * body + axis]; };
        double square = kSoftening;
        for (int axis = 0; axis < 3; ++axis) square += offset(axis) * offset(axis);
        for (int axis = 0; axis < 3; ++axis)
          total[axis] += offset(axis) / std::sqrt(square) / square;
      }
      return total;
    };
    return std::vector{
        sample_lines({.count = n, .length = 3, .cost_per_element = n}, acceleration)};
  };
  return {"nbody", {{{n, 3}}}, compute, reference, kF32SumTolerance, kFlopsPerPair * n * n};
}

// The reference is the count's expectation, and the tolerance five standard deviations.
Workload monte_carlo(Size size, Device device) {
  constexpr double kInside = std::numbers::pi / 4;
  const int64_t n = pick(size, 1 << 28, 1 << 22, 20000);
  const auto compute = [=, generator = Generator(1)](const Tensors&) mutable {
    const Tensor x = generator.uniform({n}, DType::f32, device);
    const Tensor y = generator.uniform({n}, DType::f32, device);
    return Tensors{sum(x * x + y * y < 1)};
  };
  const double expectation = kInside * static_cast<double>(n);
  const double deviation = std::sqrt(expectation * (1 - kInside));
  return {
      .name = "monte_carlo",
      .compute = compute,
      .reference = [=](const HostInputs&) { return std::vector{Expected{1, {0}, {expectation}}}; },
      .tolerance = 5 * deviation / (2 * expectation),
      .flops = 4 * n,
      .arguments = {{"draws", n}}};
}

}  // namespace

std::vector<Workload> reduction_workloads(Size size, Device device) {
  return {
      softmax_workload("softmax", activations(size), DType::f32),
      softmax_workload("softmax_wide", {pick(size, 4096, 64, 5), vocabulary(size)}, DType::bf16),
      layer_norm(size),
      cross_entropy(size),
      squared_error(size),
      standardize(size),
      cumsum(size),
      embedding_bag(size),
      kmeans_assign(size),
      nbody(size),
      monte_carlo(size, device)};
}

}  // namespace braze::bench
