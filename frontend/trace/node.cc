#include "frontend/trace/node.h"

#include <new>

#include "absl/base/config.h"
#include "frontend/device/host_memory.h"
#include "frontend/trace/pending.h"
#include "frontend/trace/reuse.h"

namespace braze {
namespace {

using frontend::Node;
using frontend::node_of;
using frontend::NodePool;
using frontend::PendingList;
using frontend::PendingWork;
using frontend::this_thread;

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr int kPoolCapacity = 0;  // a pool would hide a use after free
#else
constexpr int kPoolCapacity = 4096;
#endif

struct PoolCloser {
  ~PoolCloser() {
    NodePool& pool = this_thread().pool;
    while (pool.first != nullptr) ::operator delete(std::exchange(pool.first, pool.first->next));
    pool.room = 0;
  }
};

void open_pool(NodePool& pool) {
  static thread_local const PoolCloser closer;
  pool.opened = true;
  pool.room = kPoolCapacity;
}

inline void delete_node(Node* node, NodePool& pool) noexcept {
  node->~Node();
  if (!pool.opened) open_pool(pool);
  if (pool.room == 0) return ::operator delete(node);
  --pool.room;
  pool.first = new (node) NodePool::Spare{pool.first};
}

// Another thread may be taking a handle on it, under the lock.
bool drop_exposed_reference(Node& node, int64_t reference, PendingWork& work) {
  int64_t references = node.references.load(std::memory_order_relaxed);
  if (references != reference && references % Node::kUse == reference)
    frontend::note_dropped(node, work);
  while (references != reference) {
    if (node.references.compare_exchange_weak(references, references - reference,
                                              std::memory_order_acq_rel))
      return false;
  }
  const frontend::TraceLock lock;
  if (node.references.fetch_sub(reference, std::memory_order_acq_rel) != reference) return false;
  frontend::unlist(node);
  return true;
}

// Whether that was the last reference. Nobody can copy the only one, so it needs no atomic write.
[[gnu::always_inline]] inline bool drop_reference(Node& node, int64_t reference,
                                                  PendingWork& work) {
  if (frontend::is_exposed(node, work)) [[unlikely]]
    return drop_exposed_reference(node, reference, work);
  const int64_t references = node.references.load(std::memory_order_acquire);
  if (references != reference) {
    if (references % Node::kUse == reference) frontend::note_dropped(node, work);
    if (node.references.fetch_sub(reference, std::memory_order_acq_rel) != reference) return false;
  }
  PendingList::remove(node);
  return true;
}

}  // namespace

void* frontend::allocate_node(NodePool& pool) {
  check_host_memory();
  if (!pool.opened) open_pool(pool);  // which allocates, and a deletion may come when nothing fits
  return ::operator new(sizeof(Node));
}

Tensor::Tensor(const Tensor& other) noexcept : node_(other.node_) {
  if (node_ != nullptr) node_->references.fetch_add(Node::kHandle, std::memory_order_relaxed);
}

Tensor& Tensor::operator=(Tensor&& other) & noexcept {
  Tensor taken(std::move(other));
  std::swap(node_, taken.node_);
  return *this;
}

Tensor& Tensor::operator=(const Tensor& other) & {
  if (this != &other) *this = Tensor(other);
  return *this;
}

void frontend::release(Node& node, int64_t reference) noexcept {
  ThreadState& thread = this_thread();
  Node* doomed = drop_reference(node, reference, thread.work) ? &node : nullptr;
  while (doomed != nullptr) {
    Node* dead = std::exchange(doomed, doomed->next_to_delete);
    for (Node* operand : absl::MakeSpan(dead->operands)) {
      if (drop_reference(*operand, Node::kUse, thread.work))
        operand->next_to_delete = std::exchange(doomed, operand);
    }
    if (dead->predicted) note_wrong_prediction(*dead);
    delete_node(dead, thread.pool);
  }
}

void Tensor::release() noexcept { frontend::release(*node_, Node::kHandle); }

const Shape& Tensor::shape() const& { return node_of(*this).shape; }
Shape Tensor::shape() const&& { return node_of(*this).shape; }
int64_t Tensor::size() const { return node_of(*this).size; }
int Tensor::ndim() const { return static_cast<int>(node_of(*this).shape.size()); }
DType Tensor::dtype() const { return node_of(*this).dtype; }
Device Tensor::device() const { return node_of(*this).device; }

}  // namespace braze
