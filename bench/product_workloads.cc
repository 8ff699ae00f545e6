// Workloads built around matrix products.
#include "bench/workload.h"

namespace braze::bench {
namespace {

// Several intermediates are bf16, and each rounding reaches every output through a long sum.
constexpr double kBf16ChainTolerance = 8 * kBf16Tolerance;

// The product of a vector and the row-major matrix that starts at `first`.
Values times_matrix(const Values& vector, const HostInput& matrix, int64_t columns,
                    int64_t first = 0) {
  Values product(columns);
  for (int64_t k = 0; k < std::ssize(vector); ++k) {
    for (int64_t j = 0; j < columns; ++j) product[j] += vector[k] * matrix[first + k * columns + j];
  }
  return product;
}

Values row_of(const HostInput& matrix, int64_t row, int64_t columns) {
  return tabulate(columns, [&](int64_t j) { return matrix[row * columns + j]; });
}

double product_element(const HostInput& a, const HostInput& b, int64_t n, int64_t position) {
  return sum_of(n, [&](int64_t k) { return a[position / n * n + k] * b[k * n + position % n]; });
}

int64_t gemm_side(Size size) { return pick(size, 5000, 1000, 60); }

Workload gemm_accumulate(Size size) {
  const int64_t n = gemm_side(size);
  const auto compute = [=](const Tensors& in) { return Tensors{in[2] + matmul(in[0], in[1]) / n}; };
  const auto reference = [=](const HostInputs& in) {
    const auto element = [&](int64_t i) {
      return in[2][i] + product_element(in[0], in[1], n, i) / static_cast<double>(n);
    };
    return std::vector{sample_elements(n * n, element, n)};
  };
  // With `c` no larger than the scaled product, the check tells full f32 from TF32.
  const InputSpec c{{n, n}, DType::f32, -0.01, 0.01};
  return {"gemm_accumulate", {{{n, n}}, {{n, n}}, c}, compute,
          reference,         kF32Tolerance,           2 * n * n * n};
}

Workload product_at(const std::string& name, Precision precision, double tolerance, Size size) {
  const int64_t n = gemm_side(size);
  const auto compute = [=](const Tensors& in) { return Tensors{matmul(in[0], in[1], precision)}; };
  const auto reference = [=](const HostInputs& in) {
    const auto element = [&](int64_t i) { return product_element(in[0], in[1], n, i); };
    return std::vector{sample_elements(n * n, element, n)};
  };
  return {name, {{{n, n}}, {{n, n}}}, compute, reference, tolerance, 2 * n * n * n};
}

Workload batch100() {
  constexpr int64_t kProducts = 100;
  constexpr int64_t kSide = 50;
  const auto compute = [](const Tensors& in) {
    Tensors products;
    for (size_t i = 0; i < in.size(); i += 2) products.push_back(matmul(in[i], in[i + 1]));
    return products;
  };
  const auto reference = [](const HostInputs& in) {
    std::vector<Expected> products;
    for (size_t i = 0; i < in.size(); i += 2) {
      products.push_back(sample_lines({kSide, kSide}, [&](int64_t row) {
        return times_matrix(row_of(in[i], row, kSide), in[i + 1], kSide);
      }));
    }
    return products;
  };
  const std::vector<InputSpec> inputs(2 * kProducts, InputSpec{{kSide, kSide}});
  return {.name = "batch100",
          .inputs = inputs,
          .compute = compute,
          .reference = reference,
          .flops = 2 * kProducts * kSide * kSide * kSide,
          .host_bound = true};
}

Workload mlp(Size size) {
  const int64_t rows = pick(size, 8192, 512, 24);
  const int64_t width = pick(size, 1024, 512, 32);
  const int64_t hidden = 4 * width;
  const auto compute = [](const Tensors& in) {
    return Tensors{matmul(nn::gelu_tanh(matmul(in[0], in[1]) + in[2]), in[3]) + in[4]};
  };
  const auto reference = [=](const HostInputs& in) {
    const auto output_row = [&](int64_t row) {
      Values h = times_matrix(row_of(in[0], row, width), in[1], hidden);
      for (int64_t j = 0; j < hidden; ++j) h[j] = gelu_of(h[j] + in[2][j]);
      const Values y = times_matrix(h, in[3], width);
      return tabulate(width, [&](int64_t j) { return y[j] + in[4][j]; });
    };
    return std::vector{
        sample_lines({.count = rows, .length = width, .cost_per_element = 2 * hidden}, output_row)};
  };
  const std::vector<InputSpec> inputs = {{{rows, width}, DType::bf16},
                                         {{width, hidden}, DType::bf16, -0.1, 0.1},
                                         {{hidden}, DType::bf16},
                                         {{hidden, width}, DType::bf16, -0.05, 0.05},
                                         {{width}, DType::bf16}};
  return {"mlp", inputs, compute, reference, kBf16ChainTolerance, 4 * rows * width * hidden};
}

Workload attention(Size size) {
  constexpr int64_t kHeadSize = 64;
  constexpr double kScale = 0.125;
  const int64_t batch = pick(size, 8, 1, 2);
  const int64_t heads = pick(size, 12, 12, 2);
  const int64_t tokens = pick(size, 1024, 512, 64);
  const Lines rows{batch * heads * tokens, kHeadSize, false, 2 * tokens};
  const auto compute = [](const Tensors& in) {
    return Tensors{matmul(written_softmax(matmul(in[0], in[1].T()) * kScale, -1), in[2])};
  };
  const auto reference = [=](const HostInputs& in) {
    return std::vector{sample_lines(rows, [&](int64_t row) {
      const Values query = row_of(in[0], row, kHeadSize);
      const int64_t head = row / tokens * tokens * kHeadSize;
      const Values scores = tabulate(tokens, [&](int64_t key) {
        const auto term = [&](int64_t i) { return query[i] * in[1][head + key * kHeadSize + i]; };
        return sum_of(kHeadSize, term) * kScale;
      });
      return times_matrix(softmax_of(scores), in[2], kHeadSize, head);
    })};
  };
  const InputSpec operand{{batch, heads, tokens, kHeadSize}, DType::bf16, -1.5, 1.5};
  return {"attention", {operand, operand, operand}, compute,
          reference,   kBf16ChainTolerance,         4 * rows.count * tokens * kHeadSize};
}

}  // namespace

std::vector<Workload> precision_workloads(Size size) {
  return {product_at("full", Precision::full, kF32Tolerance, size),
          product_at("split_bf16", Precision::split_bf16, kF32SumTolerance, size),
          product_at("tf32", Precision::tf32, kBf16Tolerance, size)};
}

std::vector<Workload> product_workloads(Size size) {
  return {gemm_accumulate(size), batch100(), mlp(size), attention(size)};
}

}  // namespace braze::bench
