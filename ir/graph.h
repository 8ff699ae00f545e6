// The graph that passes see: a flat vector of nodes in SSA form, operands first.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "ir/op.h"
#include "ir/type.h"
#include "support/digest.h"

namespace braze::ir {

using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

// The texts live as long as the process. Line 0 means that the place is unknown.
struct SourceLine {
  std::string_view file;
  int line = 0;
  std::string_view function;  // the public function that was called there, if it is known
  std::string_view scope;     // the ScopedNames around it, such as "layer.3/attention", or nothing
};

struct Node {
  Op op = Op::kParameter;
  Type type;
  absl::InlinedVector<NodeId, 4> operands;
  Dims attributes;
  // The node of the traced graph that this one stands for. A cached plan serves many source lines,
  // so it names nodes, and the caller finds the line.
  NodeId origin = kNoNode;
  // The types of a node with several results, which kResult nodes then read. Such a node has no
  // value of its own, and `type` is left as it is.
  std::vector<Type> results;

  [[nodiscard]] bool has_several_results() const { return !results.empty(); }
  [[nodiscard]] absl::Span<const Type> result_types() const {
    return results.empty() ? absl::MakeConstSpan(&type, 1) : results;
  }
};

// What a rewrite found when it compared scalars[slot] with another slot or with a value. The plan
// serves only runs in which the comparison comes out the same.
struct Guard {
  int slot = 0;
  int other_slot = -1;  // compare with its value plus `bits`; if negative, with `bits` alone
  Bits bits = 0;
  bool equal = true;
  Bits mask = ~Bits{0};  // the bits of scalars[slot] that count, such as a float's exponent

  [[nodiscard]] bool holds(absl::Span<const Bits> scalars) const {
    return ((scalars[slot] & mask) == (other_slot < 0 ? 0 : scalars[other_slot]) + bits) == equal;
  }
};

// Something that a pass has to tell the user about one operation, for explain().
struct Note {
  NodeId origin = kNoNode;
  std::string_view text;  // static, and a whole sentence
};

// A user's CUDA source. See ir/custom.h.
struct CustomSource {
  std::string name;  // an identifier, for messages
  std::string text;
  support::Digest digest;  // of both
};
using SourceHandle = std::shared_ptr<const CustomSource>;

struct Function;  // see ir/function.h
using FunctionHandle = std::shared_ptr<const Function>;

// The position of a function or a source in its table, to which it is added unless an equal one is
// there.
template <class Handle>
int64_t number_in(std::vector<Handle>& table, const Handle& handle) {
  for (size_t i = table.size(); i-- > 0;) {
    if (table[i]->digest == handle->digest) return static_cast<int64_t>(i);
  }
  table.push_back(handle);
  return std::ssize(table) - 1;
}

struct Graph {
  std::vector<Node> nodes;
  std::vector<NodeId> outputs;
  // The values of this run, by slot. They are no part of a plan's key, so a pass that acts on one
  // records a guard. Offsets of slices, updates and rolls are i64 slots.
  std::vector<Bits> scalars;
  std::vector<Guard> guards;
  // By slot, or empty: the offsets that fusion takes as known. Each has a guard.
  std::vector<bool> fixed_slots;
  std::vector<Note> notes;
  std::vector<SourceLine> lines;  // by Node::origin; may be empty
  // What nodes name by number. Neither changes, so graphs share them.
  std::vector<FunctionHandle> functions;
  std::vector<SourceHandle> sources;
  // The origins at which a new stretch starts, ascending. No pass moves work from one stretch into
  // another. Nearly always there are none: see passes/memory/stretches.h.
  std::vector<NodeId> stretch_starts;

  const Node& operator[](NodeId id) const { return nodes[id]; }
  [[nodiscard]] NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  [[nodiscard]] bool is_fixed(int64_t slot) const {
    return slot >= 0 && slot < std::ssize(fixed_slots) && fixed_slots[slot];
  }

  // A node that names no origin is its own.
  NodeId add(Node node) {
    if (node.origin == kNoNode) node.origin = size();
    nodes.push_back(std::move(node));
    return size() - 1;
  }
};

// The widest access of any kernel. Our own buffers start on it and are padded to it.
inline constexpr int kMaxAlignment = 16;

}  // namespace braze::ir
