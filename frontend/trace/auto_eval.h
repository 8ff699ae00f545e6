// Keeps laziness safe in loops that never evaluate. Part of a thread's pending work is evaluated
// when
//
// - a chain of operations is deep, or there are very many operations;
// - it is all that keeps much memory alive;
// - it keeps a loop's old states from one evaluation to the next;
// - it would make a change in place copy its tensor; or
// - memory has run out, or is about to.
//
// Cheap estimates (pending.h) say when to look. A survey then walks all the pending operations, and
// chooses a cut (cuts.h).
#pragma once

#include <algorithm>
#include <cstdint>

#include "frontend/trace/pending.h"

namespace braze::frontend {

// Deeper than any one expression, and shallow enough to plan and compile in a moment.
inline constexpr int32_t kFlushDepth = 512;

// Old states below this size are not worth a launch.
inline constexpr double kMaxOutlivedBytes = 4 << 20;

// A stored node's Node::share.
float share_of(const Node& node, int64_t memory_limit);

// If `newest` is one of several results, all of them have to be recorded by now.
void flush_after(Node& newest);

// Called on each new operation that has operands.
inline void limit_pending_work(Node& node, PendingWork& work) {
  int32_t depth = 0;
  uint64_t order = work.clock;
  node.trace = work.body;
  for (const Node* operand : absl::MakeConstSpan(node.operands)) {
    node.trace = std::max(node.trace, operand->trace);
    order = std::max(order, operand->order);
    depth = std::max(depth, operand->depth.load(std::memory_order_relaxed));
  }
  node.order = work.clock = order + 1;
  if (node.is_tracer()) return;
  depth += node.length();
  node.depth.store(depth, std::memory_order_relaxed);
  work.largest = std::max(work.largest, node.size);
  list_as_pending(node, work);
  if (depth <= kFlushDepth && !work.needs_survey) return;
  if (!node.is_result && !node.has_several_results()) flush_after(node);
}

// Comes before the program takes more memory, so that earlier work runs in the room that it would
// have had in program order.
void flush_before_allocating(Device device);
// What that would store to free a loop's old states, for an evaluation to store with its own
// results. They then fuse with its work. Nothing under a memory limit, where fitting comes first.
Tensors take_old_states(Device device);
inline bool should_flush_before_allocating() {
  const PendingWork& work = this_thread().work;
  return (work.outlived >= kMaxOutlivedBytes && work.outlived >= survey_cost(work)) ||
         (work.has_dropped_more && work.pinned + work.dropped >= 1);
}

// Evaluates the pending work whose results are smaller than what it keeps alive, and says whether
// there was any.
bool release_pinned_memory(Device device);
// Evaluates the pending readers of these stored nodes, which need not exist any more. If there are
// none, it takes all that only pending work keeps alive.
void release_readers(Device device, absl::Span<const Node* const> stored);

// Under a memory limit, evaluates the pending work that fits now but would not after `bytes` more.
void run_while_there_is_room(Device device, int64_t bytes);

// For a new tensor's memory. `allocate` gives a StatusOr, and is tried again after releasing what
// pending work keeps alive.
template <class Allocate>
auto allocate_for_program(Device device, int64_t bytes, Allocate allocate) {
  flush_before_allocating(device);
  run_while_there_is_room(device, bytes);
  auto result = allocate();
  if (absl::IsResourceExhausted(result.status()) && release_pinned_memory(device))
    result = allocate();
  return checked(std::move(result));
}

}  // namespace braze::frontend
