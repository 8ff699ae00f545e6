#include "passes/route/match.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/attributes.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Bits;
using ir::DType;
using ir::NodeId;
using ir::Op;

// With a moderate scalar, a coefficient this far from 1 still gives a normal f32.
constexpr double kLargestCoefficient = 0x1p32;

// Whether the scalar is moderate: any normal f16, or in the middle half of a wider type's
// exponents, which for f32 is 2^-63 to 2^65.
bool is_moderate(const ir::Graph& graph, int slot, DType dtype, Guards& guards) {
  const int sign_bit = 8 * ir::byte_size(dtype) - 1;
  const int exponent_bits = dtype == DType::kF16 ? 5 : 2;
  const Bits mask = ((Bits{1} << exponent_bits) - 1) << (sign_bit - exponent_bits);
  for (const Bits extreme : {Bits{0}, mask}) {
    const bool equal = (graph.scalars[slot] & mask) == extreme;
    guards.push_back({.slot = slot, .bits = extreme, .equal = equal, .mask = mask});
    if (equal) return false;
  }
  return true;
}

std::optional<ir::Factor> join(const ir::Graph& graph, ir::Factor factor, const ir::Node& number,
                               bool divides, Guards& guards) {
  const DType dtype = number.type.dtype;
  if (number.op == Op::kConstant) {
    const double value = ir::to_double(ir::constant_bits(number), dtype);
    factor.coefficient = divides ? factor.coefficient / value : factor.coefficient * value;
    const double size = std::abs(factor.coefficient);
    if (size <= kLargestCoefficient && size >= 1 / kLargestCoefficient) return factor;
    return std::nullopt;
  }
  const int slot = static_cast<int>(ir::scalar_slot(number));
  if (factor.slot != ir::kNoSlot || !is_moderate(graph, slot, dtype, guards)) return std::nullopt;
  return ir::Factor{
      .coefficient = factor.coefficient, .slot = slot, .dtype = dtype, .divides = divides};
}

}  // namespace

const ir::Node* uniform_source(const ir::Graph& graph, NodeId id) {
  const ir::Node& base = graph[deepest_view(graph, id).base];
  return base.op == Op::kScalar || base.op == Op::kConstant ? &base : nullptr;
}

std::optional<double> read_number(const ir::Graph& graph, NodeId id, Guards& guards) {
  const ir::Node* source = uniform_source(graph, id);
  if (source == nullptr) return std::nullopt;
  if (source->op == Op::kConstant)
    return ir::to_double(ir::constant_bits(*source), source->type.dtype);
  const int slot = static_cast<int>(ir::scalar_slot(*source));
  guards.push_back({.slot = slot, .bits = graph.scalars[slot]});
  return ir::to_double(graph.scalars[slot], source->type.dtype);
}

std::optional<Scaling> match_scaling(const ir::Graph& graph, NodeId id, ir::Factor outer,
                                     Guards& guards) {
  const ir::Node& node = graph[id];
  if (node.op == Op::kNegate) {
    outer.coefficient = -outer.coefficient;
    return Scaling{.operand = node.operands[0], .factor = outer};
  }
  if (node.op != Op::kMultiply && node.op != Op::kDivide) return std::nullopt;
  const bool divides = node.op == Op::kDivide;
  const int side = !divides && uniform_source(graph, node.operands[0]) != nullptr ? 0 : 1;
  const ir::Node* number = uniform_source(graph, node.operands[side]);
  if (number == nullptr) return std::nullopt;
  const std::optional<ir::Factor> factor = join(graph, outer, *number, divides, guards);
  if (!factor) return std::nullopt;
  return Scaling{.operand = node.operands[1 - side], .factor = *factor};
}

std::optional<Scaling> match_positive_scaling(const ir::Graph& graph, NodeId id, ir::Factor outer,
                                              Guards& guards) {
  std::optional<Scaling> scaling = match_scaling(graph, id, outer, guards);
  if (!scaling || scaling->factor.coefficient < 0) return std::nullopt;
  const ir::Factor& factor = scaling->factor;
  if (factor.slot == outer.slot) return scaling;
  const Bits sign = Bits{1} << (8 * ir::byte_size(factor.dtype) - 1);
  const bool positive = (graph.scalars[factor.slot] & sign) == 0;
  guards.push_back(
      {.slot = static_cast<int>(factor.slot), .bits = 0, .equal = positive, .mask = sign});
  return positive ? scaling : std::nullopt;
}

std::optional<DType> half_of_operands(const ir::Graph& graph, const ir::Node& matmul) {
  if (ir::is_half(matmul.type.dtype)) return matmul.type.dtype;
  const std::optional<DType> half = widened_from(graph, matmul.operands[0]);
  return half == widened_from(graph, matmul.operands[1]) ? half : std::nullopt;
}

Readers::Readers(const ir::Graph& graph) : readers_(graph.nodes.size()) {
  const auto add = [&](NodeId id, NodeId reader) {
    if (readers_[id].empty() || readers_[id].back() != reader) readers_[id].push_back(reader);
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) add(operand, id);
  }
  for (const NodeId output : graph.outputs) add(output, graph.size());
}

bool Readers::only_feed(absl::Span<const NodeId> nodes, NodeId root) const {
  return std::ranges::all_of(nodes, [&](NodeId id) {
    return std::ranges::all_of(of(id), [&](NodeId reader) {
      return reader == root || std::ranges::find(nodes, reader) != nodes.end();
    });
  });
}

NodeId Replacement::elementwise(Op op, std::initializer_list<NodeId> operands) {
  ir::Type result = type(*std::rbegin(operands));
  if (ir::is_comparison(op)) result.dtype = DType::kBool;
  return add({.op = op, .type = result, .operands = operands});
}

NodeId Replacement::constant(double value, const ir::Type& type) {
  return add({.op = Op::kConstant,
              .type = type,
              .attributes = {static_cast<int64_t>(ir::from_double(value, type.dtype))}});
}

NodeId Replacement::cast(NodeId id, DType dtype) {
  if (type(id).dtype == dtype) return id;
  return add({.op = Op::kCast, .type = {dtype, type(id).shape}, .operands = {id}});
}

NodeId Replacement::reshape(NodeId id, const ir::Dims& shape) {
  if (type(id).shape == shape) return id;
  return add({.op = Op::kReshape, .type = {type(id).dtype, shape}, .operands = {id}});
}

NodeId Replacement::broadcast(NodeId id, const ir::Dims& shape) {
  if (type(id).shape == shape) return id;
  return add({.op = Op::kBroadcast, .type = {type(id).dtype, shape}, .operands = {id}});
}

void Replacement::guard(const Guards& guards) {
  for (const ir::Guard& each : guards) rewriter_.guard(each);
}

NodeId Replacement::transpose(NodeId id) {
  const int rank = type(id).rank();
  ir::Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[rank - 2], axes[rank - 1]);
  ir::Node node{Op::kPermute, type(id), {id}, axes};
  std::swap(node.type.shape[rank - 2], node.type.shape[rank - 1]);
  return add(std::move(node));
}

NodeId Replacement::pad(NodeId id, int64_t row_multiple, int64_t column_multiple, ir::Bits fill) {
  ir::Type padded = type(id);
  int64_t& rows = padded.shape[padded.rank() - 2];
  rows = ir::round_up(rows, row_multiple);
  padded.shape.back() = ir::round_up(padded.shape.back(), column_multiple);
  if (padded == type(id)) return id;
  const NodeId value = add({Op::kConstant, {padded.dtype}, {}, {static_cast<int64_t>(fill)}});
  // Every view that has a value's own rows in order gets one and the same copy.
  const StridedView view = deepest_view(graph(), id);
  const auto whole = reshape_view(view, {ir::product(view.shape)});
  if (rows == view.shape[padded.rank() - 2] && whole && whole->layout.strides[0] == 1 &&
      type(view.base).size() == whole->shape[0]) {
    const int64_t count = whole->shape[0] / view.shape.back();
    return reshape(add({Op::kPad,
                        {padded.dtype, {count, padded.shape.back()}},
                        {reshape(view.base, {count, view.shape.back()}), value},
                        {0, 0}}),
                   padded.shape);
  }
  return add({Op::kPad, padded, {id, value}, ir::Dims(padded.rank(), 0)});
}

NodeId Replacement::before_widening(NodeId id) {
  std::vector<ir::Node> views;
  for (; graph()[id].op != Op::kCast; id = graph()[id].operands[0]) views.push_back(graph()[id]);
  id = graph()[id].operands[0];
  for (; !views.empty(); views.pop_back()) {
    views.back().type.dtype = type(id).dtype;
    views.back().operands = {id};
    id = add(std::move(views.back()));
  }
  return id;
}

std::optional<DType> converted_from(const ir::Graph& graph, NodeId id) {
  while (is_strided_view(graph[id].op)) id = graph[id].operands[0];
  if (graph[id].op != Op::kCast) return std::nullopt;
  return graph[graph[id].operands[0]].type.dtype;
}

std::optional<DType> widened_from(const ir::Graph& graph, NodeId id) {
  const std::optional<DType> source = converted_from(graph, id);
  return source && ir::is_half(*source) && graph[id].type.dtype == DType::kF32 ? source
                                                                               : std::nullopt;
}

NodeId Replacement::drop_repeats(NodeId id, int rank) {
  const ir::Dims strides = deepest_view(graph(), id).layout.strides;
  ir::Node slice{Op::kSlice, type(id), {id}, ir::leading_window(type(id).rank())};
  for (int axis = 0; axis < rank; ++axis) {
    if (strides[axis] == 0) slice.type.shape[axis] = 1;
  }
  return slice.type == type(id) ? id : add(std::move(slice));
}

}  // namespace braze::passes
