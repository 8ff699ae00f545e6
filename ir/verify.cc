#include "ir/verify.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "ir/custom.h"
#include "ir/library/library.h"
#include "ir/library/sorting.h"
#include "support/status.h"

namespace braze::ir {
namespace {

// The rule that a node breaks, or null.
using Broken = const char*;

bool is_below(int64_t value, int64_t limit) { return value >= 0 && value < limit; }

bool fits(Bits bits, DType dtype) {
  return static_cast<int>(std::bit_width(bits)) <=
         (dtype == DType::kBool ? 1 : 8 * byte_size(dtype));
}

Broken check_type(const Type& type) {
  if (static_cast<int>(type.dtype) >= kDTypeCount) return "unknown dtype";
  if (type.rank() > kMaxRank) return "the rank is above 32";
  int64_t size = 1;
  for (const int64_t extent : type.shape) {
    if (extent < 0) return "an extent is negative";
    if (extent > kMaxElements / size) return "there are more than 2^48 elements";
    size *= std::max<int64_t>(extent, 1);
  }
  return nullptr;
}

// What must hold before a node's operands and types can be looked at.
Broken check_form(const Node& node, NodeId id) {
  if (static_cast<int>(node.op) >= op_count()) return "unknown operation";
  const int arity = info(node.op).arity;
  if (arity == kVariadic ? node.operands.empty() : std::ssize(node.operands) != arity) {
    return "the number of operands is wrong";
  }
  for (const NodeId operand : node.operands) {
    if (!is_below(operand, id)) return "an operand does not come before its reader";
  }
  return check_type(node.type);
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
      case OpKind::kLibrary:
        return library();
    }
    return nullptr;
  }

 private:
  static constexpr Broken kAttributeCount = "the number of attributes is wrong";
  static constexpr Broken kDTypeChanges = "the result's dtype is not the operand's";
  static constexpr Broken kTypeChanges = "the result's type is not the operand's";
  static constexpr Broken kWrongShape = "the result's shape is wrong";
  static constexpr Broken kBadAxis = "an axis is out of range";
  static constexpr Broken kNoSource = "there is no such source";
  static constexpr Broken kBadSlot = "a slot is out of range";

  [[nodiscard]] const Type& operand(size_t i) const { return graph_[node_.operands[i]].type; }
  [[nodiscard]] bool keeps_dtype() const { return operand(0).dtype == type_.dtype; }
  [[nodiscard]] bool has_attributes(int count) const { return std::ssize(attributes_) == count; }
  [[nodiscard]] bool is_axis(int64_t axis) const { return is_below(axis, type_.rank()); }
  [[nodiscard]] bool is_slot(int64_t slot) const {
    return is_below(slot, std::ssize(graph_.scalars));
  }

  [[nodiscard]] Broken source() const {
    switch (node_.op) {
      case Op::kParameter:
        return parameter();
      case Op::kScalar:
        if (!has_attributes(1)) return kAttributeCount;
        if (!is_slot(attributes_[0])) return kBadSlot;
        return fits(graph_.scalars[attributes_[0]], type_.dtype) ? nullptr
                                                                 : "the bits do not fit the dtype";
      case Op::kConstant:
        if (!has_attributes(1)) return kAttributeCount;
        return fits(attributes_[0], type_.dtype) ? nullptr : "the bits do not fit the dtype";
      case Op::kIota:
        if (!has_attributes(0)) return kAttributeCount;
        return type_.dtype == DType::kI64 ? nullptr : "the result is not i64";
      default:
        if (!has_attributes(0)) return kAttributeCount;
        if (operand(0) != Type{DType::kU64} || operand(1) != Type{DType::kU64}) {
          return "the seed and the stream are not u64[]";
        }
        return type_.dtype == DType::kU32 ? nullptr : "the result is not u32";
    }
  }

  [[nodiscard]] Broken parameter() const {
    if (!has_attributes(3)) return kAttributeCount;
    if (!is_below(attributes_[0], std::numeric_limits<int>::max())) {
      return "the number is out of range";
    }
    const int64_t alignment = attributes_[1];
    if (alignment < byte_size(type_.dtype) || alignment > kMaxAlignment ||
        !std::has_single_bit(static_cast<uint64_t>(alignment))) {
      return "the alignment is not a power of two from the element's size to 16";
    }
    return is_below(attributes_[2], 2) ? nullptr : "the donation flag is not 0 or 1";
  }

  [[nodiscard]] Broken elementwise() const {
    if (!has_attributes(node_.op == Op::kCustom ? 1 : 0)) return kAttributeCount;
    if (node_.op == Op::kCustom && !is_custom_source(attributes_[0])) return kNoSource;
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
    switch (node_.op) {
      case Op::kReshape:
        if (!has_attributes(0)) return kAttributeCount;
        return operand(0).size() == type_.size() ? nullptr : "the sizes differ";
      case Op::kBroadcast:
        return broadcast();
      case Op::kPermute:
        return permute();
      case Op::kSlice:
        return window(operand(0), type_);
      case Op::kRoll:
        return roll();
      case Op::kPad:
        return pad();
      case Op::kConcat:
        return concat();
      case Op::kUpdate:
        if (operand(0) != type_ || operand(1).dtype != type_.dtype) return kTypeChanges;
        return window(type_, operand(1));
      default:
        return gather();
    }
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
      const int64_t from = attributes_[axis];
      if (!is_axis(from)) return kBadAxis;
      if (std::ranges::count(attributes_, from) != 1) return "an axis is repeated";
      if (operand(0).shape[from] != type_.shape[axis]) return kWrongShape;
    }
    return nullptr;
  }

  [[nodiscard]] Broken window(const Type& whole, const Type& part) const {
    if (whole.rank() != part.rank()) return "the window's rank is not the whole's";
    if (!has_attributes(whole.rank() * kWindowAttributes)) return kAttributeCount;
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
    if (!is_axis(attributes_[0])) return kBadAxis;
    if (!is_slot(attributes_[1])) return kBadSlot;
    const auto shift = static_cast<int64_t>(graph_.scalars[attributes_[1]]);
    const int64_t extent = type_.shape[attributes_[0]];
    return extent == 0 || is_below(shift, extent) ? nullptr : "the shift is out of range";
  }

  [[nodiscard]] Broken pad() const {
    if (operand(1) != Type{type_.dtype}) return "the fill is not one value of the result's dtype";
    if (operand(0).rank() != type_.rank()) return kWrongShape;
    if (!has_attributes(type_.rank())) return kAttributeCount;
    for (int axis = 0; axis < type_.rank(); ++axis) {
      if (!is_below(attributes_[axis], type_.shape[axis] - operand(0).shape[axis] + 1)) {
        return "the operand does not lie within the result";
      }
    }
    return nullptr;
  }

  [[nodiscard]] Broken concat() const {
    if (!has_attributes(1)) return kAttributeCount;
    const int64_t axis = attributes_[0];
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
    if (std::ranges::count(attributes_, kIndexed) + first_index != node_.operands.size()) {
      return "the indexed axes and the index operands differ in number";
    }
    for (size_t i = first_index; i < node_.operands.size(); ++i) {
      if (!is_integer(operand(i).dtype)) return "an index is not an integer";
      if (operand(i).shape != points.shape) return "an index has the wrong shape";
    }
    for (int axis = 0; axis < table.rank(); ++axis) {
      const int64_t from = attributes_[axis];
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
    const bool finds_position = node_.op == Op::kArgMax || node_.op == Op::kArgMin;
    if (finds_position && type_.dtype != DType::kI64) return "the result is not i64";
    if (!finds_position && !keeps_dtype()) return kDTypeChanges;
    const bool needs_elements = node_.op >= Op::kMax && node_.op <= Op::kArgMin;
    Dims shape = operand(0).shape;
    int64_t previous = -1;
    for (const int64_t axis : attributes_) {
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
    return is_axis(attributes_[0]) ? nullptr : kBadAxis;
  }

  [[nodiscard]] Broken piece() const {
    if (!has_attributes(2)) return kAttributeCount;
    if (!keeps_dtype()) return kDTypeChanges;
    const int64_t axis = attributes_[0];
    if (!is_axis(axis)) return kBadAxis;
    if (!equal_but_for_axis(operand(0).shape, type_.shape, axis)) return kWrongShape;
    return is_below(attributes_[1], type_.shape[axis] - operand(0).shape[axis] + 1)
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
      if (piece.attributes[0] != first.attributes[0] || piece.attributes[1] != covered) {
        return "the pieces do not follow one another";
      }
      covered += graph_[piece.operands[0]].type.shape[piece.attributes[0]];
    }
    return covered == type_.shape[first.attributes[0]] ? nullptr : "the pieces leave a gap";
  }

  [[nodiscard]] Broken library() const {
    if (is_sort(node_.op)) return sort();
    if (node_.op == Op::kCustomKernel) return custom_kernel();
    return node_.op == Op::kMatmul ? matmul() : nullptr;
  }

  [[nodiscard]] Broken sort() const {
    if (!has_attributes(1)) return kAttributeCount;
    if (!is_below(attributes_[0], 2)) return "the direction is not 0 or 1";
    if (type_.rank() == 0 || type_.shape != operand(0).shape) return kWrongShape;
    if (node_.op == Op::kSort) return keeps_dtype() ? nullptr : kDTypeChanges;
    return type_.dtype == DType::kI64 ? nullptr : "the result is not i64";
  }

  [[nodiscard]] Broken custom_kernel() const {
    const std::optional<CustomLaunch> launch = CustomLaunch::of(node_);
    if (!launch) return kAttributeCount;
    if (!is_custom_source(launch->source)) return kNoSource;
    if (!is_below(launch->inputs, std::ssize(node_.operands) + 1))
      return "there are too few inputs";
    for (int64_t i = 0; i < std::ssize(node_.operands); ++i) {
      const bool is_scalar = graph_[node_.operands[i]].op == Op::kScalar;
      if (i < launch->inputs ? operand(i).rank() == 0 || operand(i).size() == 0
                             : operand(i).rank() > 0 || !is_scalar) {
        return "an input is 0-d or empty, or a scalar is not one";
      }
    }
    for (const int64_t offset : launch->output_offsets) {
      if (!is_below(offset, type_.bytes())) return "an output does not lie within the result";
    }
    return launch->broken_limit();
  }

  [[nodiscard]] Broken matmul() const {
    if (attributes_.size() > 1) return kAttributeCount;
    if (!keeps_dtype() || operand(1).dtype != type_.dtype) return kDTypeChanges;
    const int rank = type_.rank();
    if (rank < 2 || !equal_but_for_axis(operand(0).shape, type_.shape, rank - 1) ||
        !equal_but_for_axis(operand(1).shape, type_.shape, rank - 2)) {
      return kWrongShape;
    }
    return operand(0).shape[rank - 1] == operand(1).shape[rank - 2] ? nullptr
                                                                    : "the inner sizes differ";
  }

  const Graph& graph_;
  const Node& node_;
  const Type& type_;
  const Dims& attributes_;
};

// "%3: add: the operands' dtypes differ: (f32[2], i32[2]) -> f32[2]"
absl::Status broken_node(const Graph& graph, NodeId id, Broken rule) {
  constexpr size_t kOperandsShown = 8;
  const Node& node = graph[id];
  std::string text = absl::StrCat("%", id, ": ", std::string(name(node.op)), ": ", rule, ": (");
  for (size_t i = 0; i < std::min(node.operands.size(), kOperandsShown); ++i) {
    absl::StrAppend(&text, i > 0 ? ", " : "", to_string(graph[node.operands[i]].type));
  }
  if (node.operands.size() > kOperandsShown) text += ", ...";
  return absl::InvalidArgumentError(absl::StrCat(text, ") -> ", to_string(node.type)));
}

absl::Status verify_nodes(const Graph& graph) {
  absl::flat_hash_map<int64_t, NodeId> parameters;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (const Broken rule = check_form(node, id)) {
      return absl::InvalidArgumentError(absl::StrCat("%", id, ": ", rule));
    }
    if (const Broken rule = NodeRules(graph, id).check()) return broken_node(graph, id, rule);
    if (node.op >= Op::kGemm && node.op <= Op::kEigh) {
      const absl::Status status = verify_library_node(graph, node);
      if (!status.ok()) return broken_node(graph, id, std::string(status.message()).c_str());
    }
    if (node.op != Op::kParameter) continue;
    const Node& first = graph[parameters.try_emplace(node.attributes[0], id).first->second];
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
