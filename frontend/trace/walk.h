// Part of the trace in program order, and who else needs it.
#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "frontend/trace/node.h"
#include "support/fork_gate.h"

namespace braze::frontend {

// Evaluation turns shared nodes into stored ones, so walks and those changes exclude each other.
// The lock is never held while planning, compiling or running, nor while a reference is released.
class TraceLock {
 public:
  TraceLock();

  void wait_for_claims();  // until some claim has ended
  static void announce_ended_claims();

 private:
  support::ForkGuard guard_;
  std::unique_lock<std::mutex> lock_;
};

// Valid while the lock is held.
class Walk {
 public:
  struct Visit {
    Node* node;
    int32_t uses = 0;  // as an operand, within the walk
    bool has_handle = false;
    bool is_used_outside = false;  // by an operation that is not in the walk
    bool is_chosen = false;        // by a survey, for a cut
    bool output = false;           // to be stored

    [[nodiscard]] bool is_held() const { return has_handle || is_used_outside; }
    // Only pending work keeps its buffer alive.
    [[nodiscard]] bool is_pinned() const { return node->is_stored() && !has_handle; }
  };

  // The other pending results of the operations that have several.
  enum class Siblings : uint8_t { kLeftOut, kIncluded };

  // Waits until no other evaluation has claimed any of the nodes. Every tensor has a node.
  void start(absl::Span<const Tensor> roots, TraceLock& lock,
             Siblings siblings = Siblings::kLeftOut);
  // A loop's body captures what was computed before it, so a walk of one goes no further than the
  // views of such values. `body` is its TraceScope::number().
  void stay_within(uint64_t body) { body_ = body; }
  [[nodiscard]] bool stops_at(const Node& node) const {
    return node.trace < body_ && !node.operands.empty() && !is_captured_through(node);
  }
  // Whether a function that uses the view captures its operand instead. A small slice should not
  // keep, or save, all that it was taken from.
  static bool is_captured_through(const Node& node) {
    return ir::is_read_in_place(node.op) &&
           !(node.op == ir::Op::kSlice && node.size * 2 < node.operands[0]->size);
  }

  // For a caller that only looks at the nodes.
  void survey(absl::Span<Node* const> roots);

  // The operations are in program order, and each stored value or source comes just before its
  // first use.
  [[nodiscard]] absl::Span<Visit> visits() { return absl::MakeSpan(visits_); }
  Visit& visit(const Node* node) { return visits_[node->position]; }
  Visit& visit(const Tensor& tensor) { return visit(Access::pointer(tensor)); }

  // By visit: whether it is, or depends on, the application's memory. kAbandoned counts only memory
  // that the program has no handle on, and may have freed.
  enum class Borrowed : uint8_t { kAny, kAbandoned };
  [[nodiscard]] std::vector<bool> readers_of_borrowed_memory(Borrowed which = Borrowed::kAny) const;

 private:
  void reach(Node& node);
  void add_root(Node& node);
  void sort_operations(uint64_t first, uint64_t last);
  bool finish(Siblings siblings);  // false if some node is claimed

  uint64_t number_ = 0;
  uint64_t body_ = 0;
  std::vector<Visit> visits_;
  std::vector<Node*> operations_;
  std::vector<Node*> leaf_roots_;
  std::vector<Node*> by_order_;
};

// Makes the node a stored value, and gives its operands to the caller, who releases their uses once
// it has left the lock.
void store(Node& node, runtime::Value&& value, float share, std::vector<Node*>& operands);

}  // namespace braze::frontend
