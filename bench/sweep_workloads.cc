// Softmax and sum along the rows or the columns of a matrix of any shape.
#include <utility>

#include "absl/strings/str_cat.h"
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
  return workloads;
}

}  // namespace braze::bench
