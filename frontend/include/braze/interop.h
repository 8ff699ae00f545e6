// Sharing memory and a CUDA stream with the application and with other libraries.
#pragma once

#include "braze/tensor.h"

struct CUstream_st;  // NOLINT(readability-identifier-naming): what cudaStream_t points to.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace braze {

// A tensor whose row-major elements are the caller's memory on `device`; nothing is copied. The
// memory is read when work that depends on it runs, so it must stay alive and unchanged until
// then. Only eval_into and a BoundProgram write to it, and only through a pointer to non-const.
[[nodiscard]] Tensor borrow(void* data, DType dtype, const Shape& shape, Device device,
                            Location location = Location::current());
[[nodiscard]] Tensor borrow(const void* data, DType dtype, const Shape& shape, Device device,
                            Location location = Location::current());
template <detail::AnyNumber V>
[[nodiscard]] Tensor borrow(V* data, const Shape& shape, Device device,
                            Location location = Location::current()) {
  using Element = std::remove_const_t<V>;
  static_assert(sizeof(Element) == sizeof(detail::Element<Element>), "no dtype has this size");
  return borrow(data, detail::dtype_of<Element>(), shape, device, location);
}

// Queues the work that computes each value in its destination: a writable borrowed tensor of the
// same shape and dtype. The values may depend on the destinations, which are read first. Waits
// only if it has to report an index out of range or a singular matrix.
void eval_into(const Tensors& destinations, const Tensors& values,
               Location location = Location::current());

// Until the end of the scope, this thread's work on the GPU is queued on `stream`, after all of
// Braze's earlier work there. Scopes nest.
class ScopedStream {
 public:
  [[nodiscard]] explicit ScopedStream(CUstream_st* stream, Device device = default_device(),
                                      Location location = Location::current());
  ScopedStream(const ScopedStream&) = delete;
  ScopedStream& operator=(const ScopedStream&) = delete;
  ~ScopedStream();

 private:
  Device device_;
  void* outer_stream_;
  uint64_t outer_scope_;
};

namespace detail {
Tensor from_versioned_dlpack(DLManagedTensorVersioned* managed, Location location);
}  // namespace detail

// Takes ownership, unless it throws, and copies nothing. The producer's work must have finished,
// or be on the stream of the ScopedStream in which the tensor is used.
[[nodiscard]] Tensor from_dlpack(DLManagedTensor* managed, Location location = Location::current());
// The same for DLPack 1. Memory that is flagged read-only is never written. Being a
// template keeps from_dlpack(nullptr) from being ambiguous.
template <class = void>
[[nodiscard]] Tensor from_dlpack(DLManagedTensorVersioned* managed,
                                 Location location = Location::current()) {
  return detail::from_versioned_dlpack(managed, location);
}

// Evaluates, and shares the memory until the consumer calls the deleter. Waits, except within a
// ScopedStream, where the elements are ready in that stream's order. Read-only memory is flagged.
[[nodiscard]] DLManagedTensorVersioned* to_dlpack_versioned(
    const Tensor& tensor, Location location = Location::current());
// The same in the older structure, which has no flags, so read-only memory is copied.
[[nodiscard]] DLManagedTensor* to_dlpack(const Tensor& tensor,
                                         Location location = Location::current());

}  // namespace braze
