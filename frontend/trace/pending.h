// Each thread's list of the operations that it has recorded and that are still pending. A tensor
// leads only to its own operands, so the bounds on all pending work need this to find the rest.
//
// A list holds no references. Its thread adds and removes nodes without a lock. Any other thread
// needs the trace's lock to remove one, and the list is read only by its thread, under that lock.
#pragma once

#include <cstdint>
#include <vector>

#include "frontend/trace/node.h"

namespace braze::frontend {

class PendingList {
 public:
  [[nodiscard]] bool has_room() const { return size_ < places_.size(); }
  [[nodiscard]] size_t size() const { return size_; }  // with the gaps
  void add(Node& node) {
    node.list.store(this, std::memory_order_relaxed);
    node.place = size_;
    places_[size_++] = &node;
  }
  static void remove(Node& node) {
    PendingList* list = node.list.load(std::memory_order_relaxed);
    if (list == nullptr) return;
    list->places_[node.place] = nullptr;
    node.list.store(nullptr, std::memory_order_release);
  }

  // These need the lock. Both close the gaps, and leave room for more.
  absl::Span<Node* const> nodes();
  void take_all(PendingList& other);

 private:
  std::vector<Node*> places_;
  uint32_t size_ = 0;
};

// More pending operations than this take long to plan at once.
inline constexpr size_t kMaxPendingOperations = 4096;

void list_in_full_list(Node& node);
inline void list_as_pending(Node& node, PendingWork& work) {
  PendingList* list = work.list;
  list != nullptr && list->has_room() ? list->add(node) : list_in_full_list(node);
}

// This thread's, and those of threads that have ended. Needs the lock.
absl::Span<Node* const> pending_operations();

// A survey takes about as long as copying this many bytes.
inline double survey_cost(const PendingWork& work) {
  constexpr double kBytesPerOperation = 1024;
  return work.list == nullptr ? 0 : static_cast<double>(work.list->size()) * kBytesPerOperation;
}

// The program is about to give up its last handle on a node that operations still use.
inline void note_dropped(Node& node, PendingWork& work) {
  // Pending work that another thread has handed over may keep any amount alive.
  const PendingList* list = node.list.load(std::memory_order_relaxed);
  const float share =
      list != nullptr && list != work.list ? 1 : node.share.load(std::memory_order_relaxed);
  if (share == 0) return;
  node.share.store(0, std::memory_order_relaxed);

  work.dropped += share;
  work.has_dropped_more = true;
  // Pinned memory that cannot be released must not cause a survey for each small tensor.
  constexpr float kLeastNews = 0.25;
  work.needs_survey |= work.dropped >= kLeastNews && work.pinned + work.dropped >= 1;
}

// Whether another thread can find the node without holding a reference to it: in its own list, or
// among the results of an operation.
inline bool is_exposed(const Node& node, const PendingWork& work) {
  const PendingList* list = node.list.load(std::memory_order_acquire);
  return node.is_result || (list != nullptr && list != work.list);
}

// Removes it from both. Needs the lock.
inline void unlist(Node& node) {
  PendingList::remove(node);
  if (node.op == ir::Op::kResult) std::erase(*node.operands[0]->results, &node);
}

// Turns a handle into a use by an operation.
inline Node* to_operand(Tensor& tensor, PendingWork& work) {
  Node* node = Access::release(tensor);
  const bool is_private = !is_exposed(*node, work);
  const uint64_t references = node->references.load(std::memory_order_acquire);
  if (references % Node::kUse == Node::kHandle) note_dropped(*node, work);
  if (references == Node::kHandle && is_private) {
    node->references.store(Node::kUse, std::memory_order_relaxed);
  } else {
    node->references.fetch_add(Node::kUse - Node::kHandle, std::memory_order_acq_rel);
  }
  return node;
}

}  // namespace braze::frontend
