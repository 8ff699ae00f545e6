// Between tensors and memory.
#pragma once

#include "absl/types/span.h"
#include "braze/tensor.h"
#include "frontend/trace/pending_faults.h"
#include "runtime/device/buffer.h"

namespace braze::frontend {

// Queues the work that stores the tensors, in one plan for each device. Throws at the current call,
// and then changes no value.
void evaluate(absl::Span<const Tensor> tensors);

// A value starts at its buffer's start. The buffer may be longer, and shared.
struct Stored {
  runtime::Buffer buffer;
  Checks checks;
};

Stored stored(const Tensor& tensor);  // evaluates it
Tensor stored_tensor(Stored value, DType dtype, const Shape& shape, Device device);
// For a caller that makes many, and has looked up the device's limit.
Tensor stored_tensor(Stored value, DType dtype, const Shape& shape, Device device,
                     int64_t memory_limit);

// A parameter that has a type but no value. What depends on it can be traced and flattened, is
// never flushed, and throws when evaluated.
Tensor placeholder(DType dtype, const Shape& shape, Device device);

}  // namespace braze::frontend
