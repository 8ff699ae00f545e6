#include "frontend/trace/auto_eval.h"

#include "frontend/device/devices.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/walk.h"

namespace braze::frontend {
namespace {

using Visit = Walk::Visit;

constexpr int64_t kMaxPinnedBytes = int64_t{128} << 20;
constexpr int64_t kPinnedSharesOfLimit = 16;
// An expression whose two inputs were dropped is not yet a loop, and should still fuse.
constexpr int64_t kMinFreedPerStored = 3;

int64_t pinned_allowance(int64_t memory_limit) {
  return std::clamp<int64_t>(memory_limit / kPinnedSharesOfLimit, 1, kMaxPinnedBytes);
}

bool is_pinned(const Visit& visit) { return visit.node->is_stored() && !visit.held; }

// The first deep values that the program holds are its loop's state, wherever in the loop's body
// the limit was reached. Each flush thus covers whole steps, and the plan repeats.
void cut_at_loop_state(Walk& walk) {
  walk.cut(
      [](const Visit& visit) { return visit.node->operands.empty() ? 0 : visit.node->length(); },
      kFlushDepth / 2);
  for (const Visit& visit : walk.visits()) {
    visit.node->depth.store(visit.level, std::memory_order_relaxed);
  }
}

// Whether the cut frees enough to be worth making.
bool cut_after_pinned_inputs(Walk& walk, int64_t allowance) {
  walk.cut(is_pinned, 1);
  // Sums of sizes that are not yet allocated can pass the range of an integer.
  double freed = 0;
  double stored = 0;
  for (const Visit& visit : walk.visits()) {
    if (is_pinned(visit)) freed += static_cast<double>(visit.node->bytes());
    if (visit.output) stored += static_cast<double>(visit.node->bytes());
    if (!visit.node->is_stored()) visit.node->pressure.store(0, std::memory_order_relaxed);
  }
  return freed >= static_cast<double>(allowance) && freed >= kMinFreedPerStored * stored;
}

}  // namespace

float pressure_of(const Node& stored, int64_t memory_limit) {
  return static_cast<float>(stored.bytes()) / static_cast<float>(pinned_allowance(memory_limit));
}

void flush(const Tensor& tensor) {
  const Node& node = node_of(tensor);
  const int64_t allowance = pinned_allowance(open(node.device).memory_limit());
  Tensors state;
  {
    TraceLock lock;
    Walk walk;
    walk.start({&tensor, 1}, lock);
    if (node.depth.load(std::memory_order_relaxed) > kFlushDepth) {
      cut_at_loop_state(walk);
    } else if (!cut_after_pinned_inputs(walk, allowance)) {
      return;
    }
    for (const Visit& visit : walk.visits()) {
      if (visit.output) state.push_back(handle_on(*visit.node));
    }
  }
  evaluate(state);
}

}  // namespace braze::frontend
