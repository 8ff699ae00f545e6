#include "frontend/trace/walk.h"

#include <algorithm>
#include <condition_variable>
#include "frontend/trace/pending.h"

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

}  // namespace

TraceLock::TraceLock() : lock_(shared().mutex) {}

// NOLINTNEXTLINE(bugprone-spuriously-wake-up-functions): the caller walks again, in a loop.
void TraceLock::wait_for_claims() { shared().claim_ended.wait(lock_); }

void TraceLock::announce_ended_claims() { shared().claim_ended.notify_all(); }

void Walk::start(absl::Span<const Tensor> roots, TraceLock& lock, Siblings siblings) {
  while (true) {
    number_ = ++shared().walks;
    for (const Tensor& root : roots) add_root(*Access::pointer(root));
    if (finish(siblings)) return;
    lock.wait_for_claims();
  }
}

void Walk::survey(absl::Span<Node* const> roots) {
  number_ = ++shared().walks;
  for (Node* root : roots) add_root(*root);
  finish(Siblings::kLeftOut);
}

// Operations are marked when they are found, and leaves when they get their place.
inline void Walk::reach(Node& node) {
  if (node.operands.empty() || node.walk == number_ || stops_at(node)) return;
  node.walk = number_;
  operations_.push_back(&node);
}

void Walk::add_root(Node& node) {
  reach(node);
  if (node.operands.empty() || stops_at(node)) leaf_roots_.push_back(&node);
}

// Nearly always the operations are most of a recent stretch of one thread's, and each can go
// straight to its place.
void Walk::sort_operations(uint64_t first, uint64_t last) {
  constexpr size_t kMostGaps = 8;
  if (last - first < kMostGaps * operations_.size()) {
    by_order_.assign(last - first + 1, nullptr);
    for (Node* node : operations_) by_order_[node->order - first] = node;
    std::erase(by_order_, nullptr);
    if (by_order_.size() == operations_.size()) return operations_.swap(by_order_);
  }
  std::ranges::stable_sort(operations_, {}, &Node::order);
}

bool Walk::finish(Siblings siblings) {
  uint64_t first = UINT64_MAX;
  uint64_t last = 0;
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (size_t i = 0; i < operations_.size(); ++i) {
    const Node& node = *operations_[i];
    first = std::min(first, node.order);
    last = std::max(last, node.order);
    for (Node* operand : absl::MakeConstSpan(node.operands)) reach(*operand);
    if (node.results == nullptr || siblings == Siblings::kLeftOut) continue;
    for (Node* result : *node.results) reach(*result);
  }
  if (operations_.size() > 1) sort_operations(first, last);

  visits_.clear();
  const auto place = [this](Node* node) {
    node->walk = number_;
    node->position = static_cast<int32_t>(visits_.size());
    visits_.push_back({node});
  };
  for (Node* node : operations_) {
    for (Node* operand : absl::MakeConstSpan(node->operands)) {
      if (operand->walk != number_) place(operand);
      ++visit(operand).uses;
    }
    place(node);
  }
  for (Node* node : leaf_roots_) {
    if (node->walk != number_) place(node);
  }
  operations_.clear();
  leaf_roots_.clear();

  bool is_claimed = false;
  for (Visit& visit : visits_) {
    const uint64_t references = visit.node->references.load(std::memory_order_acquire);
    visit.has_handle = references % Node::kUse != 0;
    visit.is_used_outside = references / Node::kUse > static_cast<uint64_t>(visit.uses);
    is_claimed |= visit.node->claimed;
  }
  return !is_claimed;
}

std::vector<bool> Walk::readers_of_borrowed_memory(Borrowed which) const {
  std::vector<bool> reads(visits_.size());
  const auto is_reader = [&reads](const Node* node) -> bool { return reads[node->position]; };
  for (const Visit& visit : visits_) {
    const Node& node = *visit.node;
    const runtime::Buffer& buffer = node.value.buffer;
    const bool counts =
        which == Borrowed::kAny ? buffer.is_borrowed() : buffer.may_dangle() && !visit.has_handle;
    reads[node.position] =
        counts || (!stops_at(node) && std::ranges::any_of(node.operands, is_reader));
  }
  return reads;
}

void store(Node& node, runtime::Value&& value, float share, std::vector<Node*>& operands) {
  for (Node* operand : node.operands) operands.push_back(operand);
  unlist(node);
  node.operands.clear();
  node.op = ir::Op::kParameter;
  node.value = std::move(value);
  node.depth.store(0, std::memory_order_relaxed);
  node.share.store(share, std::memory_order_relaxed);
}

}  // namespace braze::frontend
