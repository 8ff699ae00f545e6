// The attributes of each op in ir/op.h, by name. Library calls have theirs in ir/library/.
#pragma once

#include <algorithm>

#include "ir/graph.h"

namespace braze::ir {

struct ParameterInfo {
  int number = 0;
  // A power of two up to kMaxAlignment that divides both the address and the readable length.
  int alignment = kMaxAlignment;
  bool donated = false;  // nothing else refers to the buffer, so the plan may overwrite it

  static constexpr int kCount = 3;
  [[nodiscard]] Dims attributes() const { return {number, alignment, donated ? 1 : 0}; }
};

inline ParameterInfo parameter_info(const Node& node) {
  return {.number = static_cast<int>(node.attributes[0]),
          .alignment = static_cast<int>(node.attributes[1]),
          .donated = node.attributes[2] != 0};
}

inline Node parameter(Type type, ParameterInfo info) {
  return {.op = Op::kParameter, .type = std::move(type), .attributes = info.attributes()};
}

inline int64_t scalar_slot(const Node& scalar) { return scalar.attributes[0]; }
inline Bits constant_bits(const Node& constant) {
  return static_cast<Bits>(constant.attributes[0]);
}
// Of a kCustom or a kCustomKernel, in Graph::sources.
inline int64_t source_number(const Node& custom) { return custom.attributes[0]; }
inline int64_t result_index(const Node& result) { return result.attributes[0]; }
inline int64_t which_part(const Node& part) { return part.attributes[0]; }
inline constexpr size_t kFirstRangeTerms = 2;  // among the operands of a kRangeSum
inline bool is_descending(const Node& sort) { return sort.attributes[0] != 0; }

// Of a roll, a concat, a scan or a piece.
inline int64_t axis_of(const Node& node) { return node.attributes[0]; }
inline int64_t shift_slot(const Node& roll) { return roll.attributes[1]; }
inline int64_t piece_start(const Node& piece) { return piece.attributes[1]; }

// Of a reduction or a scan.
inline const Dims& reduced_axes(const Node& node) { return node.attributes; }
// The operand's axis for each of the result's.
inline const Dims& permutation(const Node& permute) { return permute.attributes; }
inline const Dims& padding_before(const Node& pad) { return pad.attributes; }
// Of a gather or a scatter: for each axis of the table, an axis of the points, or kIndexed.
inline const Dims& axis_sources(const Node& node) { return node.attributes; }
inline int64_t indexed_axis_count(const Node& node) {
  return std::ranges::count(axis_sources(node), kIndexed);
}

inline constexpr int64_t kNoSlot = -1;

// One axis of the window of a slice or an update. The window's lowest position is scalars[slot],
// also when the step is negative and the window is walked down to it.
struct WindowAxis {
  int64_t slot = kNoSlot;  // kNoSlot: position 0
  int64_t multiple = 1;    // of the position in every run, which allows wide access
  int64_t step = 1;

  static constexpr int kCount = 3;
  void append_to(Dims& attributes) const {
    attributes.insert(attributes.end(), {slot, multiple, step});
  }
};

inline WindowAxis window_axis(const Node& node, int axis) {
  const int64_t* first = &node.attributes[static_cast<size_t>(axis) * WindowAxis::kCount];
  return {.slot = first[0], .multiple = first[1], .step = first[2]};
}

// The attributes of a window that starts at the first element, and skips none.
inline Dims leading_window(int rank) {
  Dims attributes;
  for (int axis = 0; axis < rank; ++axis) WindowAxis().append_to(attributes);
  return attributes;
}

// For a roll, a slice or an update: the slot that moves it along `axis`, or null.
inline int64_t* offset_slot(Node& node, int axis) {
  if (node.op == Op::kRoll) return axis == axis_of(node) ? &node.attributes[1] : nullptr;
  int64_t* slot = &node.attributes[static_cast<size_t>(axis) * WindowAxis::kCount];
  return *slot == kNoSlot ? nullptr : slot;
}

struct CallAttributes {
  int64_t function;                 // in Graph::functions
  absl::Span<const int64_t> slots;  // the caller's slot for each of the function's
};

inline CallAttributes call_attributes(const Node& call) {
  return {.function = call.attributes[0], .slots = absl::MakeConstSpan(call.attributes).subspan(1)};
}

// The attribute of a call, a loop, a kCustom or a kCustomKernel that numbers its function or its
// source.
inline constexpr size_t kTableAttribute = 0;

// Whether attribute `i` is a slot's number in a graph, and so the slot's value in the trace.
inline bool names_slot(Op op, absl::Span<const int64_t> attributes, size_t i) {
  switch (info(op).slots) {
    case Slots::kNone:
      return false;
    case Slots::kFirst:
      return i == 0;
    case Slots::kAllButFirst:
      return i > 0;
    case Slots::kWindows:
      return i % WindowAxis::kCount == 0 && attributes[i] != kNoSlot;
  }
  support::unreachable();
}

// Calls visit(attribute) for each attribute that names a slot. It may change them.
template <class Attributes, class Visit>
void for_each_slot(Op op, Attributes& attributes, Visit visit) {
  for (size_t i = 0; i < attributes.size(); ++i) {
    if (names_slot(op, attributes, i)) visit(attributes[i]);
  }
}

}  // namespace braze::ir
