// Softmax and sum along the rows or the columns of a matrix of any shape, and products of any size.
#include <utility>

#include "absl/strings/str_cat.h"
#include "bench/programs/host_layers.h"
#include "bench/programs/layers.h"
#include "bench/workload.h"

namespace braze::bench {
namespace {

// The powers of four, and lengths that no vector width divides.
constexpr int64_t kLengths[] = {4,    7,    16,    33,    64,    256,     1001,   1024,
                                4096, 8191, 16384, 50257, 65536, 1 << 18, 1 << 20};

int axis_of(const Lines& lines) { return lines.are_columns ? 0 : 1; }

Shape shape_of(const Lines& lines) {
  return lines.are_columns ? Shape{lines.length, lines.count} : Shape{lines.count, lines.length};
}

double tolerance_of(DType dtype) {
  return dtype == DType::bf16 ? kBf16Tolerance : kF32SumTolerance;
}

Workload sum_workload(std::string name, const Lines& lines, DType dtype) {
  const int axis = axis_of(lines);
  const auto reference = [=](const HostInputs& in) {
    const auto total = [&](int64_t line) {
      return sum_of(lines.length, [&](int64_t i) { return in[0][lines.position(line, i)]; });
    };
    return std::vector{sample_elements(lines.count, total, lines.length)};
  };
  return {.name = std::move(name),
          .inputs = {{shape_of(lines), dtype}},
          .compute = [=](const Tensors& in) { return Tensors{sum(in[0], axis)}; },
          .reference = reference,
          .tolerance = tolerance_of(dtype),
          .arguments = {{"axis", axis}}};
}

struct Product {
  int64_t rows, columns, depth;
  bool is_transposed;  // the weights, as in a linear layer
  bool has_epilogue;
};

Workload product_workload(const Product& product) {
  const auto compute = [=](const Tensors& in) {
    const Tensor y = matmul(in[0], product.is_transposed ? in[1].T() : in[1]);
    return Tensors{product.has_epilogue ? nn::silu(y + in[2]) : y};
  };
  const auto reference = [=](const HostInputs& in) {
    const auto element = [&](int64_t position) {
      const auto [rows, columns, depth, is_transposed, has_epilogue] = product;
      double y = has_epilogue ? in[2][position % columns] : 0;
      for (int64_t k = 0; k < depth; ++k) {
        y += in[0][position / columns * depth + k] *
             in[1]
               [is_transposed ? position % columns * depth + k : k * columns + position % columns];
      }
      return has_epilogue ? silu_of(y) : y;
    };
    return std::vector{sample_elements(product.rows * product.columns, element, product.depth)};
  };
  const auto [rows, columns, depth, is_transposed, has_epilogue] = product;
  std::vector inputs = {centred({rows, depth}),
                        centred(is_transposed ? Shape{columns, depth} : Shape{depth, columns},
                                fan_in_deviation(depth))};
  if (has_epilogue) inputs.push_back(centred({columns}));
  return {.name = absl::StrCat("matmul/", columns, "x", depth, is_transposed ? "/nt/" : "/nn/",
                               has_epilogue ? "silu/" : "plain/", rows),
          .inputs = inputs,
          .compute = compute,
          .reference = reference,
          .tolerance = bf16_tolerance(has_epilogue ? 3 : 1),
          .flops = 2 * rows * columns * depth,
          .arguments = {{"is_transposed", is_transposed}}};
}

// Of the weights' sizes, all, one and none are multiples of 16 bytes.
void add_products(std::vector<Workload>& workloads, Size size) {
  const int64_t scale = pick(size, 16, 4, 1);
  for (const auto& [columns, depth] : {std::pair(256 * scale, 256 * scale),
                                       {688 * scale + 1, 64 * scale - 24},
                                       {256 * scale + 3, 128 * scale + 3}}) {
    for (const bool is_transposed : {false, true}) {
      for (const bool has_epilogue : {false, true}) {
        for (const int64_t rows : {1, 7, 16, 33, 128, 500, 2048, 8192}) {
          if (rows > pick(size, 8192, 500, 33)) break;
          workloads.push_back(
              product_workload({rows, columns, depth, is_transposed, has_epilogue}));
        }
      }
    }
  }
}

}  // namespace

Tensor written_softmax(const Tensor& x, int axis) {
  const Tensor wide = x.astype(DType::f32);
  const Tensor e = exp(wide - max(wide, axis, keepdims));
  return (e / sum(e, axis, keepdims)).astype(x.dtype());
}

Workload softmax_workload(std::string name, const Lines& lines, DType dtype) {
  const int axis = axis_of(lines);
  const auto reference = [=](const HostInputs& in) {
    return std::vector{sample_lines(lines, [&](int64_t line) {
      return softmax_of(
          tabulate(lines.length, [&](int64_t i) { return in[0][lines.position(line, i)]; }));
    })};
  };
  return {.name = std::move(name),
          .inputs = {{shape_of(lines), dtype, -4, 4}},
          .compute = [=](const Tensors& in) { return Tensors{written_softmax(in[0], axis)}; },
          .reference = reference,
          .tolerance = tolerance_of(dtype),
          .arguments = {{"axis", axis}}};
}

std::vector<Workload> sweep_workloads(Size size) {
  const int64_t elements = pick(size, 1 << 26, 1 << 22, 1 << 12);
  std::vector<Workload> workloads;
  for (const auto& [name, make] :
       {std::pair{"softmax", &softmax_workload}, {"sum", &sum_workload}}) {
    for (const auto& [type, dtype] : {std::pair{"f32", DType::f32}, {"bf16", DType::bf16}}) {
      for (const bool columns : {false, true}) {
        for (const int64_t length : kLengths) {
          if (length > elements) break;
          workloads.push_back(
              make(absl::StrCat(name, "/", type, columns ? "/columns/" : "/rows/", length),
                   {elements / length, length, columns}, dtype));
        }
      }
    }
  }
  add_products(workloads, size);
  return workloads;
}

}  // namespace braze::bench
