#include "ir/verify.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "ir/attributes.h"
#include "ir/contraction.h"
#include "ir/custom.h"
#include "ir/fourier.h"
#include "ir/function.h"
#include "ir/library/descriptor.h"
#include "ir/library/loop.h"
#include "ir/library/sorting.h"
#include "support/status.h"

namespace braze::ir {
namespace {

// The rule that a node breaks, or null.
using Broken = const char*;

bool is_below(int64_t value, int64_t limit) { return value >= 0 && value < limit; }

bool bits_fit(Bits bits, DType dtype) {
  return static_cast<int>(std::bit_width(bits)) <=
         (dtype == DType::kBool ? 1 : 8 * byte_size(part_type(dtype)));
}

Broken check_type(const Type& type) {
  if (!is_known(type.dtype)) return "unknown dtype";
  if (type.rank() > kMaxRank) return "the rank is above 32";
  if (is_complex(type.dtype) && type.rank() == kMaxRank) return "a complex rank is above 31";
  int64_t size = 1;
  for (const int64_t extent : type.shape) {
    if (extent < 0) return "an extent is negative";
    if (extent > kMaxElements / size) return "there are more than 2^48 elements";
    size *= std::max<int64_t>(extent, 1);
  }
  return nullptr;
}

// What must hold before a node's operands and types can be looked at.
Broken check_form(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (static_cast<size_t>(node.op) >= kOps.size()) return "unknown operation";
  const int arity = info(node.op).arity;
  if (arity == kVariadic ? node.operands.empty() : std::ssize(node.operands) != arity) {
    return "the number of operands is wrong";
  }
  for (const NodeId operand : node.operands) {
    if (!is_below(operand, id)) return "an operand does not come before its reader";
    if (graph[operand].has_several_results() != (node.op == Op::kResult)) {
      return "a result, and nothing else, reads a node with several results";
    }
  }
  if (node.has_several_results()) {
    const bool may = node.op == Op::kCall || (kind(node.op) == OpKind::kLibrary &&
                                              descriptor(node.op).may_have_several_results);
    if (!may || node.results.size() < 2 || node.type != Type())
      return "the number of results is wrong";
  }
  for (const Type& type : node.result_types()) {
    if (const Broken rule = check_type(type)) return rule;
  }
  return nullptr;
}

bool equal_but_for_axis(Dims a, const Dims& b, int64_t axis) {
  if (a.size() != b.size()) return false;
  a[axis] = b[axis];
  return a == b;
}

// The rules of one node, whose form and operands are already checked.
class NodeRules {
 public:
  NodeRules(const Graph& graph, NodeId id)
      : graph_(graph), node_(graph[id]), type_(node_.type), attributes_(node_.attributes) {}

  [[nodiscard]] Broken check() const {
    const int tested = node_.op == Op::kSelect ? 1 : 0;
    if (!node_.operands.empty() && !takes(node_.op, operand(tested).dtype)) {
      return "the operation does not take this dtype";
    }
    if (!has_flag(node_.op, kTakesComplex) && has_complex_types())
      return "the operation does not take complex numbers";
    switch (kind(node_.op)) {
      case OpKind::kSource:
        return source();
      case OpKind::kElementwise:
        return elementwise();
      case OpKind::kView:
        return keeps_dtype() ? view() : kDTypeChanges;
      case OpKind::kScatter:
        return scatter();
      case OpKind::kReduction:
        return reduction();
      case OpKind::kScan:
        return scan();
      case OpKind::kAssembly:
        return node_.op == Op::kPiece ? piece() : assemble();
      case OpKind::kPairs:
        return pairs();
      case OpKind::kRangeSum:
        return range_sum();
      case OpKind::kResult:
        return node_.op == Op::kResult ? result() : nullptr;
      case OpKind::kContraction:
      case OpKind::kLibrary:
      case OpKind::kCall:
        return nullptr;  // see verify_node()
    }
    support::unreachable();
  }

 private:
  static constexpr Broken kAttributeCount = "the number of attributes is wrong";
  static constexpr Broken kDTypeChanges = "the result's dtype is not the operand's";
  static constexpr Broken kTypeChanges = "the result's type is not the operand's";
  static constexpr Broken kWrongShape = "the result's shape is wrong";
  static constexpr Broken kBadAxis = "an axis is out of range";

  static constexpr Broken kBadSlot = "a slot is out of range";

  [[nodiscard]] const Type& operand(size_t i) const { return graph_[node_.operands[i]].type; }
  [[nodiscard]] bool keeps_dtype() const { return operand(0).dtype == type_.dtype; }
  [[nodiscard]] bool has_attributes(int count) const { return std::ssize(attributes_) == count; }
  [[nodiscard]] bool is_axis(int64_t axis) const { return is_below(axis, type_.rank()); }
  [[nodiscard]] bool is_slot(int64_t slot) const {
    return is_below(slot, std::ssize(graph_.scalars));
  }

  [[nodiscard]] bool has_complex_types() const {
    if (is_complex(type_.dtype) && !node_.operands.empty() && node_.op != Op::kComplex) return true;
    return std::ranges::any_of(node_.operands,
                               [&](NodeId id) { return is_complex(graph_[id].type.dtype); });
  }

  [[nodiscard]] Broken source() const {
    switch (as_source(node_.op)) {
      case SourceOp::kParameter:
        return parameter();
      case SourceOp::kScalar:
        if (!has_attributes(1)) return kAttributeCount;
        if (!is_slot(scalar_slot(node_))) return kBadSlot;
        return bits_fit(graph_.scalars[scalar_slot(node_)], type_.dtype)
                   ? nullptr
                   : "the bits do not fit the dtype";
      case SourceOp::kConstant:
        if (!has_attributes(1)) return kAttributeCount;
        return bits_fit(constant_bits(node_), type_.dtype) ? nullptr
                                                           : "the bits do not fit the dtype";
      case SourceOp::kIota:
        if (!has_attributes(0)) return kAttributeCount;
        return type_.dtype == DType::kI64 ? nullptr : "the result is not i64";
      case SourceOp::kUndefined:
        return has_attributes(0) ? nullptr : kAttributeCount;
      case SourceOp::kScores:
        return has_attributes(1) ? nullptr : kAttributeCount;
      case SourceOp::kRandomBits:
        if (!has_attributes(0)) return kAttributeCount;
        if (operand(0) != Type{DType::kU64} || operand(1) != Type{DType::kU64}) {
          return "the seed and the stream are not u64[]";
        }
        return type_.dtype == DType::kU32 ? nullptr : "the result is not u32";
    }
    support::unreachable();
  }

  [[nodiscard]] Broken parameter() const {
    if (!has_attributes(ParameterInfo::kCount)) return kAttributeCount;
    const ParameterInfo info = parameter_info(node_);
    if (info.number < 0 || info.attributes() != attributes_) {
      return "the number or the donation flag is out of range";
    }
    const int alignment = info.alignment;
    if (alignment < byte_size(type_.dtype) || alignment > kMaxAlignment ||
        !std::has_single_bit(static_cast<uint64_t>(alignment))) {
      return "the alignment is not a power of two from the element's size to 16";
    }
    return nullptr;
  }

  [[nodiscard]] Broken elementwise() const {
    if (!has_attributes(node_.op == Op::kCustom ? 1 : 0)) return kAttributeCount;
    if (node_.op == Op::kCustom && !is_below(source_number(node_), std::ssize(graph_.sources))) {
      return "there is no such source";
    }
    const size_t first_value = node_.op == Op::kSelect ? 1 : 0;
    const DType dtype = operand(first_value).dtype;
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      if (operand(i).shape != type_.shape) return "an operand's shape is not the result's";
      if (i > first_value && operand(i).dtype != dtype) return "the operands' dtypes differ";
    }
    if (node_.op == Op::kSelect && operand(0).dtype != DType::kBool) {
      return "the condition is not bool";
    }
    if (node_.op == Op::kCast) return nullptr;
    if (as_elementwise(node_.op) == ElementwiseOp::kOfParts) {
      return type_.dtype == (node_.op == Op::kComplex ? complex_type : part_type)(dtype)
                 ? nullptr
                 : "the parts have the wrong dtype";
    }
    if (node_.op == Op::kBitcast) {
      return type_.dtype != DType::kBool && byte_size(dtype) == byte_size(type_.dtype)
                 ? nullptr
                 : "the result is not a number of the operand's size";
    }
    if (is_comparison(node_.op)) {
      return type_.dtype == DType::kBool ? nullptr : "the result is not bool";
    }
    return type_.dtype == dtype ? nullptr : kDTypeChanges;
  }

  [[nodiscard]] Broken view() const {
    switch (as_view(node_.op)) {
      case ViewOp::kReshape:
        if (!has_attributes(0)) return kAttributeCount;
        return operand(0).size() == type_.size() ? nullptr : "the sizes differ";
      case ViewOp::kBroadcast:
        return broadcast();
      case ViewOp::kPermute:
        return permute();
      case ViewOp::kSlice:
        return window(operand(0), type_);
      case ViewOp::kRoll:
        return roll();
      case ViewOp::kPad:
        return pad();
      case ViewOp::kPart:
        return part();
      case ViewOp::kConcat:
        return concat();
      case ViewOp::kUpdate:
        if (operand(0) != type_ || operand(1).dtype != type_.dtype) return kTypeChanges;
        return window(type_, operand(1));
      case ViewOp::kGather:
        return gather();
    }
    support::unreachable();
  }

  [[nodiscard]] Broken broadcast() const {
    if (!has_attributes(0)) return kAttributeCount;
    const Dims& from = operand(0).shape;
    const bool compatible =
        from.size() <= type_.shape.size() &&
        std::equal(from.rbegin(), from.rend(), type_.shape.rbegin(),
                   [](int64_t extent, int64_t wanted) { return extent == 1 || extent == wanted; });
    return compatible ? nullptr : "the operand does not broadcast to the result";
  }

  [[nodiscard]] Broken permute() const {
    if (operand(0).rank() != type_.rank()) return kWrongShape;
    if (!has_attributes(type_.rank())) return kAttributeCount;
    for (int axis = 0; axis < type_.rank(); ++axis) {
      const int64_t from = permutation(node_)[axis];
      if (!is_axis(from)) return kBadAxis;
      if (std::ranges::count(attributes_, from) != 1) return "an axis is repeated";
      if (operand(0).shape[from] != type_.shape[axis]) return kWrongShape;
    }
    return nullptr;
  }

  [[nodiscard]] Broken window(const Type& whole, const Type& part) const {
    if (whole.rank() != part.rank()) return "the window's rank is not the whole's";
    if (!has_attributes(whole.rank() * WindowAxis::kCount)) return kAttributeCount;
    for (int axis = 0; axis < whole.rank(); ++axis) {
      const auto [slot, multiple, step] = window_axis(node_, axis);
      if (slot != kNoSlot && !is_slot(slot)) return kBadSlot;
      if (step == 0 || step < -kMaxElements || step > kMaxElements) return "a step is out of range";
      const int64_t first = slot == kNoSlot ? 0 : static_cast<int64_t>(graph_.scalars[slot]);
      if (multiple < 1 || first % multiple != 0) return "a position is not the stated multiple";
      const int64_t steps = part.shape[axis] - 1;
      if (steps >= 0 && (!is_below(first, whole.shape[axis]) ||
                         steps > (whole.shape[axis] - 1 - first) / std::abs(step))) {
        return "the window is out of bounds";
      }
    }
    return nullptr;
  }

  [[nodiscard]] Broken roll() const {
    if (!has_attributes(2)) return kAttributeCount;
    if (operand(0) != type_) return kTypeChanges;
    if (!is_axis(axis_of(node_))) return kBadAxis;
    if (!is_slot(shift_slot(node_))) return kBadSlot;
    const auto shift = static_cast<int64_t>(graph_.scalars[shift_slot(node_)]);
    const int64_t extent = type_.shape[axis_of(node_)];
    return extent == 0 || is_below(shift, extent) ? nullptr : "the shift is out of range";
  }

  [[nodiscard]] Broken pad() const {
    if (operand(1) != Type{type_.dtype}) return "the fill is not one value of the result's dtype";
    if (operand(0).rank() != type_.rank()) return kWrongShape;
    if (!has_attributes(type_.rank())) return kAttributeCount;
    for (int axis = 0; axis < type_.rank(); ++axis) {
      if (!is_below(padding_before(node_)[axis], type_.shape[axis] - operand(0).shape[axis] + 1)) {
        return "the operand does not lie within the result";
      }
    }
    return nullptr;
  }

  [[nodiscard]] Broken part() const {
    if (!has_attributes(1) || !is_below(which_part(node_), 2)) return kAttributeCount;
    const bool fits = type_.rank() > 0 && type_.shape.back() == 1 &&
                      equal_but_for_axis(operand(0).shape, type_.shape, type_.rank() - 1) &&
                      operand(0).shape.back() == 2;
    return fits ? nullptr : kWrongShape;
  }

  [[nodiscard]] Broken concat() const {
    if (!has_attributes(1)) return kAttributeCount;
    const int64_t axis = axis_of(node_);
    if (!is_axis(axis)) return kBadAxis;
    int64_t left = type_.shape[axis];
    for (size_t i = 0; i < node_.operands.size() && left >= 0; ++i) {
      if (operand(i).dtype != type_.dtype) return kDTypeChanges;
      if (!equal_but_for_axis(operand(i).shape, type_.shape, axis)) return kWrongShape;
      left -= operand(i).shape[axis];
    }
    return left == 0 ? nullptr : kWrongShape;
  }

  // The attributes and index operands that take each position of `points` to a place in `table`.
  [[nodiscard]] Broken indexing(const Type& table, const Type& points, size_t first_index) const {
    if (!has_attributes(table.rank())) return kAttributeCount;
    if (indexed_axis_count(node_) + first_index != node_.operands.size()) {
      return "the indexed axes and the index operands differ in number";
    }
    for (size_t i = first_index; i < node_.operands.size(); ++i) {
      if (!is_integer(operand(i).dtype)) return "an index is not an integer";
      if (operand(i).shape != points.shape) return "an index has the wrong shape";
    }
    for (int axis = 0; axis < table.rank(); ++axis) {
      const int64_t from = axis_sources(node_)[axis];
      if (from == kIndexed) continue;
      if (!is_below(from, points.rank())) return kBadAxis;
      if (points.size() > 0 && points.shape[from] > table.shape[axis]) {
        return "an axis without an index is too short";
      }
    }
    return nullptr;
  }

  [[nodiscard]] Broken gather() const {
    if (operand(0).size() == 0 && type_.size() > 0) return "the source is empty";
    return indexing(operand(0), type_, 1);
  }

  [[nodiscard]] Broken scatter() const {
    if (node_.operands.size() < 2) return "the number of operands is wrong";
    if (operand(0) != type_ || operand(1).dtype != type_.dtype) return kTypeChanges;
    if (node_.op != Op::kScatterSet && byte_size(type_.dtype) < 4) {
      return "the dtype is narrower than 32 bits";
    }
    return indexing(type_, operand(1), 2);
  }

  [[nodiscard]] Broken reduction() const {
    const bool finds_position = has_flag(node_.op, kFindsPosition);
    if (finds_position && type_.dtype != DType::kI64) return "the result is not i64";
    if (!finds_position && !keeps_dtype()) return kDTypeChanges;
    const bool needs_elements = has_flag(node_.op, kNeedsElements);
    Dims shape = operand(0).shape;
    int64_t previous = -1;
    for (const int64_t axis : reduced_axes(node_)) {
      if (!is_below(axis, operand(0).rank())) return kBadAxis;
      if (axis <= previous) return "the axes do not ascend";
      if (needs_elements && shape[axis] == 0 && type_.size() > 0) return "a reduced axis is empty";
      shape[axis] = 1;
      previous = axis;
    }
    return shape == type_.shape ? nullptr : kWrongShape;
  }

  [[nodiscard]] Broken scan() const {
    if (!has_attributes(1)) return kAttributeCount;
    if (operand(0) != type_) return kTypeChanges;
    return is_axis(axis_of(node_)) ? nullptr : kBadAxis;
  }

  [[nodiscard]] Broken piece() const {
    if (!has_attributes(2)) return kAttributeCount;
    if (!keeps_dtype()) return kDTypeChanges;
    const int64_t axis = axis_of(node_);
    if (!is_axis(axis)) return kBadAxis;
    if (!equal_but_for_axis(operand(0).shape, type_.shape, axis)) return kWrongShape;
    return is_below(piece_start(node_), type_.shape[axis] - operand(0).shape[axis] + 1)
               ? nullptr
               : "the operand does not lie within the result";
  }

  [[nodiscard]] Broken assemble() const {
    if (!has_attributes(0)) return kAttributeCount;
    const Node& first = graph_[node_.operands[0]];
    int64_t covered = 0;
    for (const NodeId id : node_.operands) {
      const Node& piece = graph_[id];
      if (piece.op != Op::kPiece || piece.type != type_) return "an operand is not a piece of it";
      if (axis_of(piece) != axis_of(first) || piece_start(piece) != covered) {
        return "the pieces do not follow one another";
      }
      covered += graph_[piece.operands[0]].type.shape[axis_of(piece)];
    }
    return covered == type_.shape[axis_of(first)] ? nullptr : "the pieces leave a gap";
  }

  [[nodiscard]] Broken pairs() const {
    if (!has_attributes(0)) return kAttributeCount;
    Type both = operand(0);
    both.shape.push_back(2);
    if (operand(1) != operand(0) || both != type_) return kWrongShape;
    if (node_.op == Op::kInterleave) return nullptr;
    return type_.rank() == 4 && type_.shape[1] > 1 && is_smooth(type_.shape[1])
               ? nullptr
               : "no butterflies make up this length";
  }

  [[nodiscard]] Broken range_sum() const {
    if (node_.operands.size() != attributes_.size() + kFirstRangeTerms + 1) return kAttributeCount;
    const Type& starts = operand(0);
    if (starts.dtype != DType::kI32 && starts.dtype != DType::kI64) return "a start is no index";
    if (type_.rank() != 3 || starts.shape != type_.shape || operand(1) != starts)
      return kWrongShape;
    Type terms = operand(kFirstRangeTerms);
    if (terms.dtype != type_.dtype || is_narrow_float(terms.dtype)) return kDTypeChanges;
    if (terms.rank() != 2 || terms.shape[1] != type_.shape[1]) return kWrongShape;
    for (size_t level = 0; level < attributes_.size(); ++level) {
      if (attributes_[level] < 1 || !std::has_single_bit<uint64_t>(attributes_[level]))
        return "a piece is no power of two";
      terms.shape[0] = ceil_div(terms.shape[0], attributes_[level]);
      if (operand(kFirstRangeTerms + level + 1) != terms)
        return "the pieces are not those of the terms";
    }
    return nullptr;
  }

  [[nodiscard]] Broken result() const {
    if (!has_attributes(1)) return kAttributeCount;
    const std::vector<Type>& types = graph_[node_.operands[0]].results;
    if (!is_below(result_index(node_), std::ssize(types))) return "there is no such result";
    return types[result_index(node_)] == type_ ? nullptr : "the type is not that result's";
  }

  const Graph& graph_;
  const Node& node_;
  const Type& type_;
  const Dims& attributes_;
};

// "%3: add: the operands' dtypes differ: (f32[2], i32[2]) -> f32[2]"
absl::Status broken_node(const Graph& graph, NodeId id, absl::string_view rule) {
  constexpr size_t kOperandsShown = 8;
  const Node& node = graph[id];
  std::string text = absl::StrCat("%", id, ": ", std::string(name(node.op)), ": ", rule, ": (");
  for (size_t i = 0; i < std::min(node.operands.size(), kOperandsShown); ++i) {
    absl::StrAppend(&text, i > 0 ? ", " : "", to_string(graph[node.operands[i]].result_types()));
  }
  if (node.operands.size() > kOperandsShown) text += ", ...";
  return absl::InvalidArgumentError(absl::StrCat(text, ") -> ", to_string(node.result_types())));
}

// The function is checked with the values that this call gives its slots, since they move windows.
absl::Status verify_call(const Graph& graph, const Node& call) {
  const auto broken = [](Broken rule) { return absl::InvalidArgumentError(rule); };
  if (call.attributes.empty()) return broken("the number of attributes is wrong");
  const auto [number, slots] = call_attributes(call);
  if (!is_below(number, std::ssize(graph.functions))) return broken("there is no such function");
  const Function& function = *graph.functions[number];
  if (function.call_depth > kMaxCallDepth) return broken("calls nest too deeply");
  Graph body = function.body;
  if (slots.size() != body.scalars.size()) return broken("the number of slots is wrong");
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!is_below(slots[i], std::ssize(graph.scalars))) return broken("a slot is out of range");
    body.scalars[i] = graph.scalars[slots[i]];
  }
  if (const absl::Status status = verify(body); !status.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("in ", function.name, ", ", status.message()));
  }
  for (const Node& node : body.nodes) {
    if (node.op != Op::kParameter) continue;
    const int operand = parameter_info(node).number;
    if (operand >= parameter_count(call) || graph[call.operands[operand]].type != node.type) {
      return broken("the operands are not those of the function");
    }
  }
  const bool results_match = std::ranges::equal(body.outputs, call.result_types(), {},
                                                [&](NodeId id) { return body[id].type; });
  return results_match ? absl::OkStatus() : broken("the results are not those of the function");
}

absl::Status verify_node(const Graph& graph, NodeId id) {
  if (const Broken rule = NodeRules(graph, id).check()) return absl::InvalidArgumentError(rule);
  const Node& node = graph[id];
  if (has_function(node.op)) BRAZE_RETURN_IF_ERROR(verify_call(graph, node));
  if (kind(node.op) == OpKind::kContraction || node.op == Op::kSoftmaxState)
    return verify_contraction(graph, node);
  return kind(node.op) == OpKind::kLibrary ? descriptor(node.op).verify(graph, node)
                                           : absl::OkStatus();
}

absl::Status verify_nodes(const Graph& graph) {
  absl::flat_hash_map<int64_t, NodeId> parameters;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (const Broken rule = check_form(graph, id)) {
      return absl::InvalidArgumentError(absl::StrCat("%", id, ": ", rule));
    }
    if (const absl::Status status = verify_node(graph, id); !status.ok()) {
      return broken_node(graph, id, status.message());
    }
    if (node.op != Op::kParameter) continue;
    const Node& first =
        graph[parameters.try_emplace(parameter_info(node).number, id).first->second];
    if (first.type != node.type || first.attributes != node.attributes) {
      return broken_node(graph, id, "an earlier parameter of this number differs");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status verify(const Graph& graph) {
  BRAZE_RETURN_IF_ERROR(verify_nodes(graph));
  for (const NodeId output : graph.outputs) {
    if (!is_below(output, graph.size())) {
      return absl::InvalidArgumentError(absl::StrCat("the output %", output, " is not a node"));
    }
    if (graph[output].has_several_results()) {
      return broken_node(graph, output, "an output is one result, not several");
    }
  }
  const int64_t slots = std::ssize(graph.scalars);
  for (const Guard& guard : graph.guards) {
    if (!is_below(guard.slot, slots) || guard.other_slot >= slots) {
      return absl::InvalidArgumentError("a guard's slot is out of range");
    }
  }
  return absl::OkStatus();
}

}  // namespace braze::ir
