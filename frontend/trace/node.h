// The nodes of the trace, which tensors are handles on.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "braze/tensor.h"
#include "frontend/trace/pending_faults.h"
#include "frontend/trace/trace.h"
#include "runtime/device/buffer.h"

namespace braze::detail {

// A value: first an operation on other nodes, and once evaluated a kParameter with a buffer.
struct Node {
  Node(ir::Op operation, DType element_type, const Shape& extents, Device home)
      : dtype(element_type),
        device(home),
        shape(extents),
        size(ir::product(frontend::extents(extents))),
        site(frontend::Call::site()),
        op(operation) {}

  static void* operator new(size_t bytes);
  static void operator delete(void* memory) noexcept;

  [[nodiscard]] int64_t bytes() const { return size * ir::byte_size(frontend::to_ir(dtype)); }
  [[nodiscard]] bool is_stored() const { return op == ir::Op::kParameter; }

  std::atomic<int64_t> references = 1;  // handles, and nodes that have this one as an operand

  // Fixed before anyone else sees the node.
  DType dtype;
  Device device;
  Shape shape;
  int64_t size;
  frontend::Site site;
  bool is_tracer = false;  // is, or depends on, a placeholder

  // Estimates of the pending work behind this node. See flush.h.
  std::atomic<int32_t> depth = 0;
  std::atomic<float> pressure = 0;

  // The rest needs the trace's lock (walk.h), but a buffer never changes once it is set.
  ir::Op op;
  bool reached = false;  // an evaluation has computed it without storing it
  bool claimed = false;  // an evaluation is about to overwrite the buffer
  int32_t position = 0;  // in the walk numbered `walk`
  uint64_t walk = 0;
  absl::InlinedVector<Tensor, 3> operands;
  ir::Dims attributes;
  runtime::Buffer buffer;
  frontend::Checks checks;

  Node* next_to_delete = nullptr;
};

struct Access {
  static Node* pointer(const Tensor& tensor) { return tensor.node_; }
  static Node* release(Tensor& tensor) { return std::exchange(tensor.node_, nullptr); }
  static Tensor adopt(Node* node) {
    Tensor tensor;
    tensor.node_ = node;
    return tensor;
  }

  static Device device(int index) { return Device(Device::Id{index}); }
  static int index(Device device) { return static_cast<int>(device.id_); }
  static int64_t* allocate(Shape& shape, size_t rank) { return shape.allocate(rank); }
  static const Shape* listed(const Axes& axes) { return axes.every_ ? nullptr : &axes.listed_; }

  // Arguments are passed by value, so their handles can be moved from.
  static Tensor& tensor(Input& input) { return input.tensor_; }
  static Tensor& tensor(Operand& operand) { return operand.tensor_; }
  static const Tensor& tensor(const Operand& operand) { return operand.tensor_; }
  static Location location(const Operand& operand) { return operand.location_; }
  static std::optional<DType> scalar_dtype(const Operand& operand) { return operand.scalar_dtype_; }
  static ir::Bits bits(const Operand& operand) { return operand.bits_; }

  using IndexKind = Index::Kind;
  static IndexKind kind(const Index& index) { return index.kind_; }
  static const Slice& slice(const Index& index) { return index.slice_; }
  static const Tensor& tensor(const Index& index) { return index.tensor_; }
  static Location location(const Index& index) { return index.location_; }

  // For the private parts of types that only one file looks into.
  template <class T>
  static auto& contents(T& object) {
    return object.contents_;
  }
};

}  // namespace braze::detail

namespace braze::frontend {

using detail::Access;
using detail::Node;

inline Node& node_of(const Tensor& tensor) {
  Node* node = Access::pointer(tensor);
  if (node == nullptr) fail("the tensor is empty: it was default-constructed or moved from");
  return *node;
}

// A new handle on a node that something else keeps alive.
inline Tensor handle_on(Node& node) {
  node.references.fetch_add(1, std::memory_order_relaxed);
  return Access::adopt(&node);
}

// trace() without its checks. It moves from the operands.
Tensor record(ir::Op op, DType dtype, const Shape& shape, Device device,
              absl::Span<Tensor> operands, Extents attributes = {});

}  // namespace braze::frontend
