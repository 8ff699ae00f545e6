#include "tests/support/simulator/library.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <stdexcept>

#include "ir/library/attention.h"
#include "ir/library/convolution.h"
#include "ir/library/gemm.h"

namespace braze::test {
namespace {

using Values = std::vector<double>;
using Scalars = absl::Span<const ir::Bits>;

// The view of this shape, in row-major order.
Values read(const Array& operand, const ir::Layout& layout, const ir::Dims& shape,
            Scalars scalars) {
  Values values(ir::product(shape));
  for (int64_t position = 0; position < std::ssize(values); ++position) {
    int64_t offset = layout.start(scalars);
    int64_t rest = position;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      offset += rest % shape[axis] * layout.strides[axis];
    }
    values[position] = ir::to_double(operand.elements.at(offset), operand.type.dtype);
  }
  return values;
}

ir::Dims with_matrix(ir::Dims shape, int64_t rows, int64_t columns) {
  shape[shape.size() - 2] = rows;
  shape.back() = columns;
  return shape;
}

Values multiply(const Values& a, const Values& b, int64_t m, int64_t k, int64_t n) {
  Values product(a.size() / k * n);
  for (int64_t row = 0; row < std::ssize(a) / k; ++row) {
    for (int64_t inner = 0; inner < k; ++inner) {
      const double* right = &b[(row / m * k + inner) * n];
      for (int64_t j = 0; j < n; ++j) product[row * n + j] += a[row * k + inner] * right[j];
    }
  }
  return product;
}

double activate(ir::Activation activation, double x) {
  if (activation == ir::Activation::kNone) return x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

Values gemm(const ir::Node& node, absl::Span<const Array> operands, Scalars scalars) {
  const ir::Gemm call = ir::Gemm::of(node);
  const ir::Dims& shape = node.type.shape;
  const int64_t m = shape[shape.size() - 2];
  const int64_t n = shape.back();
  Values result =
      multiply(read(operands[0], call.a, with_matrix(shape, m, call.k), scalars),
               read(operands[1], call.b, with_matrix(shape, call.k, n), scalars), m, call.k, n);
  const Values addend = call.addend
                            ? read(operands[ir::Gemm::kAddendOperand], *call.addend, shape, scalars)
                            : Values(result.size());
  const Values bias = call.bias ? read(operands.back(), *call.bias, {n}, scalars) : Values(n);
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] = activate(call.activation, call.alpha.value(scalars) * result[i] +
                                              call.beta.value(scalars) * addend[i] + bias[i % n]);
  }
  return result;
}

Values attention(const ir::Node& node, absl::Span<const Array> operands, Scalars scalars) {
  ir::Attention call = ir::Attention::of(node);
  const ir::Dims& shape = node.type.shape;
  const int64_t queries = shape[2];
  std::swap(call.k.strides[2], call.k.strides[3]);
  Values scores =
      multiply(read(operands[0], call.q, with_matrix(shape, queries, call.head_size), scalars),
               read(operands[1], call.k, with_matrix(shape, call.head_size, call.keys), scalars),
               queries, call.head_size, call.keys);
  for (int64_t first = 0; first < std::ssize(scores); first += call.keys) {
    const absl::Span<double> row = absl::MakeSpan(scores).subspan(first, call.keys);
    for (int64_t key = 0; key < call.keys; ++key) {
      row[key] = call.causal && key > first / call.keys % queries
                     ? -std::numeric_limits<double>::infinity()
                     : row[key] * call.scale.value(scalars);
    }
    const double highest = std::ranges::max(row);
    for (double& score : row) score = std::exp(score - highest);
    const double total = std::accumulate(row.begin(), row.end(), 0.0);
    for (double& weight : row) weight /= total;
  }
  const Values v = read(operands[2], call.v, with_matrix(shape, call.keys, shape[3]), scalars);
  return multiply(scores, v, queries, call.keys, shape[3]);
}

Values whole(const Array& array) { return read(array, {.strides = {1}}, {array.type.size()}, {}); }

Values convolution(const ir::Node& node, absl::Span<const Array> operands, Scalars /*scalars*/) {
  const ir::Convolution form = ir::Convolution::of(node);
  const ir::Dims& shape = operands[0].type.shape;
  const ir::Dims& filters = operands[1].type.shape;
  const int64_t inputs = shape.back();
  const int64_t outputs = filters.front();
  const int64_t depth = ir::product(filters) / outputs;
  const Values x = whole(operands[0]);
  const ir::Dims strides = ir::dense_strides(shape);
  Values windows;
  for (int64_t term = 0; term < node.type.size() / outputs * depth; term += inputs) {
    int64_t place = term / depth;
    int64_t tap = term % depth / inputs;
    int64_t offset = 0;
    bool is_inside = true;
    for (int axis = form.rank(); axis > 0; place /= node.type.shape[axis], tap /= filters[axis--]) {
      const int64_t at = place % node.type.shape[axis] * form.stride[axis - 1] +
                         tap % filters[axis] * form.dilation[axis - 1] - form.before[axis - 1];
      is_inside = is_inside && at >= 0 && at < shape[axis];
      offset += at * strides[axis];
    }
    for (int64_t i = 0; i < inputs; ++i)
      windows.push_back(is_inside ? x.at(place * strides[0] + offset + i) : 0);
  }
  Values result =
      multiply(windows, read(operands[1], {.strides = {1, depth}}, {depth, outputs}, {}),
               std::ssize(windows) / depth, depth, outputs);
  const Values bias = operands.size() > 2 ? whole(operands[2]) : Values(outputs);
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] += bias[i % outputs];
    if (form.relu && result[i] < 0) result[i] = 0;
  }
  return result;
}

}  // namespace

Array call_library(const ir::Node& node, absl::Span<const Array> operands, Scalars scalars) {
  const auto meaning = node.op == ir::Op::kGemm          ? gemm
                       : node.op == ir::Op::kAttention   ? attention
                       : node.op == ir::Op::kConvolution ? convolution
                                                         : nullptr;
  if (meaning == nullptr)
    throw std::logic_error("the simulator has no " + std::string(ir::name(node.op)));
  Array result{.type = node.type};
  for (const double value : meaning(node, operands, scalars)) {
    result.elements.push_back(ir::from_double(value, node.type.dtype));
  }
  return result;
}

}  // namespace braze::test
