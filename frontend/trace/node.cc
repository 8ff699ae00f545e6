#include "frontend/trace/node.h"

#include <new>

#include "absl/base/config.h"

namespace braze {
namespace {

using frontend::Access;
using frontend::Node;
using frontend::node_of;

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr int kPoolCapacity = 0;  // a pool would hide a use after free
#else
constexpr int kPoolCapacity = 4096;
#endif

// A thread's spare node memory. It has no destructor, because global and thread-local tensors may
// be dropped after the thread's destructors have run.
struct Pool {
  struct Spare {
    Spare* next;
  };
  Spare* first = nullptr;
  int room = 0;
  bool opened = false;
};
constinit thread_local Pool pool;

struct PoolCloser {
  ~PoolCloser() {
    while (pool.first != nullptr) ::operator delete(std::exchange(pool.first, pool.first->next));
    pool.room = 0;
  }
};

void open_pool() {
  static thread_local const PoolCloser closer;
  pool.opened = true;
  pool.room = kPoolCapacity;
}

// Whether that was the last reference. Nobody can copy the only one, so it needs no atomic write.
bool drop_reference(Node& node) {
  return node.references.load(std::memory_order_acquire) == 1 ||
         node.references.fetch_sub(1, std::memory_order_acq_rel) == 1;
}

}  // namespace

void* Node::operator new(size_t bytes) {
  Pool& spares = pool;
  if (spares.first == nullptr) return ::operator new(bytes);
  ++spares.room;
  return std::exchange(spares.first, spares.first->next);
}

void Node::operator delete(void* memory) noexcept {
  Pool& spares = pool;
  if (!spares.opened) open_pool();
  if (spares.room == 0) return ::operator delete(memory);
  --spares.room;
  spares.first = new (memory) Pool::Spare{spares.first};
}

Tensor::Tensor(const Tensor& other) noexcept : node_(other.node_) {
  if (node_ != nullptr) node_->references.fetch_add(1, std::memory_order_relaxed);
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

void Tensor::release() noexcept {
  Node* doomed = drop_reference(*node_) ? node_ : nullptr;
  while (doomed != nullptr) {
    Node* node = std::exchange(doomed, doomed->next_to_delete);
    for (Tensor& handle : absl::MakeSpan(node->operands)) {
      Node* operand = Access::release(handle);
      if (drop_reference(*operand)) operand->next_to_delete = std::exchange(doomed, operand);
    }
    delete node;
  }
}

const Shape& Tensor::shape() const& { return node_of(*this).shape; }
Shape Tensor::shape() const&& { return node_of(*this).shape; }
int64_t Tensor::size() const { return node_of(*this).size; }
int Tensor::ndim() const { return static_cast<int>(node_of(*this).shape.size()); }
DType Tensor::dtype() const { return node_of(*this).dtype; }
Device Tensor::device() const { return node_of(*this).device; }

}  // namespace braze
