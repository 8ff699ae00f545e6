#include "frontend/trace/pending.h"

#include <algorithm>

#include "frontend/trace/walk.h"

namespace braze::frontend {
namespace {

constexpr size_t kLeastPlaces = 1024;

// Never destroyed: globals may hold pending tensors.
PendingList& orphans() {
  static auto* const list = new PendingList;
  return *list;
}

struct ListCloser {
  ~ListCloser() {
    const TraceLock lock;
    orphans().take_all(*this_thread().work.list);
    delete std::exchange(this_thread().work.list, nullptr);
    this_thread().work.has_ended = true;
  }
};

// Null once the thread has ended. It is not itself thread-local, since a child of fork keeps the
// other threads' nodes and loses their storage.
PendingList* own_list() {
  if (this_thread().work.list == nullptr && !this_thread().work.has_ended) {
    this_thread().work.list = new PendingList;
    static thread_local const ListCloser closer;
  }
  return this_thread().work.list;
}

}  // namespace

absl::Span<Node* const> PendingList::nodes() {
  const uint32_t before = std::exchange(size_, 0);
  for (uint32_t place = 0; place < before; ++place) {
    if (places_[place] != nullptr) add(*places_[place]);
  }
  const size_t wanted = size_ + std::max<size_t>(kLeastPlaces, size_ / 4);
  places_.resize(wanted);
  return {places_.data(), size_};
}

void PendingList::take_all(PendingList& other) {
  if (other.size_ == 0) return;
  for (Node* node : other.nodes()) {
    if (!has_room()) nodes();
    add(*node);
  }
  other.size_ = 0;
}

absl::Span<Node* const> pending_operations() {
  PendingList* list = own_list();
  if (list == nullptr) return {};
  list->take_all(orphans());
  return list->nodes();
}

void list_in_full_list(Node& node) {
  const TraceLock lock;
  const size_t count = pending_operations().size();
  PendingWork& work = this_thread().work;
  if (work.list == nullptr) return;
  work.list->add(node);
  work.left_pending = std::min(work.left_pending, count);
  work.needs_survey |= count >= kMaxPendingOperations + 2 * work.left_pending;
}

}  // namespace braze::frontend
