// The graph that passes see: a flat vector of nodes in SSA form, operands first.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "ir/op.h"
#include "ir/type.h"

namespace braze::ir {

using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

// `file` lives as long as the process. Line 0 means that the place is unknown.
struct SourceLine {
  std::string_view file;
  int line = 0;
};

struct Node {
  Op op = Op::kParameter;
  Type type;
  absl::InlinedVector<NodeId, 4> operands;
  Dims attributes;
  // The node of the traced graph that this one stands for. A cached plan serves many source lines,
  // so it names nodes, and the caller finds the line.
  NodeId origin = kNoNode;
};

// What a rewrite found when it compared scalars[slot] with another slot or with a value. The plan
// serves only runs in which the comparison comes out the same.
struct Guard {
  int slot = 0;
  int other_slot = -1;  // negative: compare with `bits`
  Bits bits = 0;
  bool equal = true;
  Bits mask = ~Bits{0};  // the bits of scalars[slot] that count, such as a float's exponent

  [[nodiscard]] bool holds(absl::Span<const Bits> scalars) const {
    return ((scalars[slot] & mask) == (other_slot < 0 ? bits : scalars[other_slot])) == equal;
  }
};

// Something that a pass has to tell the user about one operation, for explain().
struct Note {
  NodeId origin = kNoNode;
  std::string_view text;  // static, and a whole sentence
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<NodeId> outputs;
  // The values of this run, by slot. They are no part of a plan's key, so a pass that acts on one
  // records a guard. Offsets of slices, updates and rolls are i64 slots.
  std::vector<Bits> scalars;
  std::vector<Guard> guards;
  std::vector<Note> notes;
  std::vector<SourceLine> lines;  // by Node::origin; may be empty

  const Node& operator[](NodeId id) const { return nodes[id]; }
  [[nodiscard]] NodeId size() const { return static_cast<NodeId>(nodes.size()); }

  // A node that names no origin is its own.
  NodeId add(Node node) {
    if (node.origin == kNoNode) node.origin = size();
    nodes.push_back(std::move(node));
    return size() - 1;
  }
};

// The widest access of any kernel. Our own buffers start on it and are padded to it.
inline constexpr int kMaxAlignment = 16;

struct ParameterInfo {
  int number;
  // A power of two up to kMaxAlignment that divides both the address and the readable length.
  int alignment;
  bool donated;  // nothing else refers to the buffer, so the plan may overwrite it
};
inline ParameterInfo parameter_info(const Node& node) {
  return {.number = static_cast<int>(node.attributes[0]),
          .alignment = static_cast<int>(node.attributes[1]),
          .donated = node.attributes[2] != 0};
}

// One axis of the window of a slice or an update: three attributes. The window's lowest position
// is scalars[slot], also when the step is negative and the window is walked down to it.
struct WindowAxis {
  int64_t slot;      // kNoSlot: position 0
  int64_t multiple;  // the position is a multiple of this in every run, which allows wide access
  int64_t step;
};
inline constexpr int64_t kNoSlot = -1;
inline constexpr int kWindowAttributes = 3;
inline WindowAxis window_axis(const Node& node, int axis) {
  const int64_t* first = &node.attributes[static_cast<size_t>(axis) * kWindowAttributes];
  return {.slot = first[0], .multiple = first[1], .step = first[2]};
}

}  // namespace braze::ir
