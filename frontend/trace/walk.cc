#include "frontend/trace/walk.h"

#include <algorithm>
#include <condition_variable>

namespace braze::frontend {
namespace {

struct Shared {
  std::mutex mutex;
  std::condition_variable claim_ended;
  uint64_t walks = 0;
};

// Never destroyed: the destructors of globals may still evaluate.
Shared& shared() {
  static auto* const state = new Shared;
  return *state;
}

// If the node's operation has run, the node becomes its stored result.
void take_stored_result(Node& node) {
  const Tensors* results = Access::pointer(node.operands[0])->results.get();
  if (results == nullptr) return;
  const Node& stored = *Access::pointer((*results)[node.attributes[0]]);
  node.op = ir::Op::kParameter;
  node.value = stored.value;
  node.depth.store(0, std::memory_order_relaxed);
  node.pressure.store(stored.pressure.load(std::memory_order_relaxed), std::memory_order_relaxed);
  node.operands.clear();
}

}  // namespace

TraceLock::TraceLock() : lock_(shared().mutex) {}

// NOLINTNEXTLINE(bugprone-spuriously-wake-up-functions): the caller walks again, in a loop.
void TraceLock::wait_for_claims() { shared().claim_ended.wait(lock_); }

void TraceLock::announce_ended_claims() { shared().claim_ended.notify_all(); }

void Walk::start(absl::Span<const Tensor> roots, TraceLock& lock) {
  while (!try_start(roots)) lock.wait_for_claims();
  for (Visit& visit : visits_) {
    visit.held = visit.node->references.load(std::memory_order_acquire) > visit.uses;
  }
}

bool Walk::try_start(absl::Span<const Tensor> roots) {
  const uint64_t walk = ++shared().walks;
  visits_.clear();
  stack_.clear();
  for (const Tensor& root : roots) {
    if (Access::pointer(root)->walk != walk) stack_.push_back({Access::pointer(root), 0});
    while (!stack_.empty()) {
      auto& [node, next_operand] = stack_.back();
      if (node->op == ir::Op::kResult) take_stored_result(*node);
      const absl::Span<const Tensor> operands = node->operands;
      while (next_operand < operands.size() &&
             Access::pointer(operands[next_operand])->walk == walk)
        ++next_operand;
      if (next_operand < operands.size()) {
        stack_.push_back({Access::pointer(operands[next_operand++]), 0});
        continue;
      }
      if (node->claimed) return false;
      for (const Tensor& operand : operands) ++visit(operand).uses;
      node->walk = walk;
      node->position = static_cast<int32_t>(visits_.size());
      visits_.push_back({node});
      stack_.pop_back();
    }
  }
  return true;
}

void Walk::cut(absl::FunctionRef<int(const Visit&)> weight, int limit) {
  // A broadcast is kept by keeping its operand, which is smaller.
  for (auto later = visits_.rbegin(); later != visits_.rend(); ++later) {
    if (later->held && later->node->op == ir::Op::kBroadcast) {
      visit(later->node->operands[0]).held = true;
    }
  }
  for (Visit& current : visits_) {
    const Node& node = *current.node;
    int32_t level = 0;
    for (const Tensor& operand : node.operands) level = std::max(level, visit(operand).level);
    level += weight(current);
    if (level >= limit && current.held && !node.is_stored() && node.op != ir::Op::kBroadcast &&
        !node.has_several_results()) {
      current.output = true;
    }
    current.level = current.output ? 0 : level;
  }
}

}  // namespace braze::frontend
