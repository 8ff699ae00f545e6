// The nodes of the trace, which tensors are handles on.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <new>
#include "absl/container/inlined_vector.h"
#include "braze/tensor.h"
#include "frontend/trace/access.h"
#include "frontend/trace/trace.h"
#include "ir/function.h"
#include "runtime/device/faults.h"

namespace braze::frontend {

struct Deferral;  // see deferred.h

// What some operations have besides their operands and attributes. Nodes share one.
struct Callee {
  ir::FunctionHandle function;         // of a call or a loop
  ir::SourceHandle source;             // of a kCustom or a kCustomKernel
  std::vector<ir::Type> results;       // if there are several
  std::shared_ptr<Deferral> deferral;  // while the node is deferred
};
using CalleeHandle = std::shared_ptr<const Callee>;

}  // namespace braze::frontend

namespace braze::detail {

// A value: first an operation on other nodes, and once evaluated a kParameter with a buffer.
//
// An operation with several results is a node too, but no user holds it: only its kResult nodes do.
// An evaluation of one of them stores the others too, so that all come from one run.
struct Node {
  Node(ir::Op operation, DType element_type, const Shape& extents, Device home,
       const frontend::ThreadState& thread)
      : dtype(element_type),
        device(home),
        shape(extents),
        size(ir::product(frontend::extents(extents))),
        site(frontend::Call::site(thread)),
        is_result(operation == ir::Op::kResult),
        op(operation) {}

  [[nodiscard]] int64_t bytes() const { return size * ir::byte_size(frontend::to_ir(dtype)); }
  [[nodiscard]] bool is_stored() const { return op == ir::Op::kParameter; }

  [[nodiscard]] bool is_tracer() const { return trace != 0; }
  [[nodiscard]] bool has_several_results() const {
    return callee != nullptr && !callee->results.empty();
  }
  // The longest chain of primitives that it stands for.
  [[nodiscard]] int32_t length() const {
    return op == ir::Op::kCall ? callee->function->longest_path : 1;
  }

  // Handles count in the low half, and uses as an operand in the high half.
  static constexpr int64_t kHandle = 1;
  static constexpr int64_t kUse = int64_t{1} << 32;
  std::atomic<int64_t> references = kHandle;

  // Fixed before anyone else sees the node.
  DType dtype;
  Device device;
  Shape shape;
  int64_t size;
  frontend::Site site;
  frontend::CalleeHandle callee;
  // The innermost TraceScope whose placeholders it is or depends on, or 0.
  uint64_t trace = 0;
  // Program order: above that of its operands, and of its thread's earlier operations.
  uint64_t order = 0;
  bool is_result;  // it was recorded as a kResult
  // While it is set, the fields above are not yet fixed. node_of() settles them.
  std::atomic<bool> is_deferred = false;

  // Where a pending operation is listed. See pending.h.
  std::atomic<frontend::PendingList*> list = nullptr;
  uint32_t place = 0;
  // The longest chain of pending operations behind it, or more if some have been stored since.
  std::atomic<int32_t> depth = 0;
  // Of a stored node that still has a handle: its share of the memory that pending work may pin.
  std::atomic<float> share = 0;

  // The rest needs the trace's lock (walk.h), but `value` never changes once it is set.
  ir::Op op;
  // An evaluation is about to overwrite the buffer, or to run an operation with several results.
  bool claimed = false;
  bool outlived = false;  // it is stored and has no handle, and an evaluation has left it alive
  // What evaluations have done with it. See reuse.h.
  bool reused = false;
  bool predicted = false;
  float computed = 0;    // how many times over, without storing it
  int32_t position = 0;  // in the walk numbered `walk`
  uint64_t walk = 0;
  static constexpr size_t kInlineOperands = 3;
  absl::InlinedVector<Node*, kInlineOperands> operands;  // each holds a kUse
  absl::InlinedVector<int64_t, 9> attributes;            // enough for a window of three axes
  runtime::Value value;
  std::unique_ptr<std::vector<Node*>> results;  // its pending kResult nodes; no references

  Node* next_to_delete = nullptr;
};

}  // namespace braze::detail

namespace braze::frontend {

using detail::Node;

[[gnu::cold]] void settle(Node& deferred);

[[gnu::always_inline]] inline Node& node_of(const Tensor& tensor) {
  Node* node = Access::pointer(tensor);
  if (node == nullptr) fail("the tensor is empty: it was default-constructed or moved from");
  if (node->is_deferred.load(std::memory_order_acquire)) settle(*node);
  return *node;
}

// A new handle on a node that something else keeps alive.
inline Tensor handle_on(Node& node) {
  node.references.fetch_add(Node::kHandle, std::memory_order_relaxed);
  return Access::adopt(&node);
}

[[gnu::noinline]] void* allocate_node(NodePool& pool);  // which is empty

// The parts of a complex tensor take an axis of their own.
void check_largest_rank(DType dtype);

inline Tensor new_node(ir::Op op, DType dtype, const Shape& shape, Device device,
                       ThreadState& thread = this_thread()) {
  if (shape.size() == ir::kMaxRank) [[unlikely]]
    check_largest_rank(dtype);
  NodePool& pool = thread.pool;
  void* memory = pool.first;
  if (memory == nullptr) {
    memory = allocate_node(pool);
  } else {
    pool.first = pool.first->next;
    ++pool.room;
    // A long trace has left the spares in a far cache, and the next atomic would wait for the
    // stores.
    constexpr size_t kCacheLine = 64;
    const auto next = reinterpret_cast<uintptr_t>(pool.first);
#pragma GCC unroll 8
    for (size_t offset = 0; offset < sizeof(Node); offset += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(next + offset), 1);
  }
  return Access::adopt(new (memory) Node(op, dtype, shape, device, thread));
}

// Gives up a Node::kHandle or a Node::kUse, and deletes what nothing refers to any more.
void release(Node& node, int64_t reference) noexcept;

// trace() without its checks. It moves from the operands.
Tensor record(ir::Op op, DType dtype, const Shape& shape, Device device,
              absl::Span<Tensor> operands, Extents attributes = {},
              const CalleeHandle& callee = nullptr);

// An operation that may have several results, with a tensor for each. Its operands are on `device`.
// `callee` has no results yet.
Tensors record_results(ir::Op op, std::vector<ir::Type> results, Device device, Tensors operands,
                       Extents attributes = {}, Callee callee = {});

}  // namespace braze::frontend
