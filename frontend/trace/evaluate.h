// Between tensors and memory.
#pragma once

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "braze/tensor.h"
#include "runtime/device/faults.h"

namespace braze::frontend {

// Queues the work that stores the tensors, in one plan for each device unless memory is short.
// Throws at the current call, and then changes no value.
void evaluate(absl::Span<const Tensor> tensors);
// The same for pending tensors of one device, without first looking at other pending work.
absl::Status evaluate_in_parts(absl::Span<const Tensor> tensors);

runtime::Value stored(const Tensor& tensor);  // evaluates it
Tensor stored_tensor(runtime::Value value, DType dtype, const Shape& shape, Device device);
// For a caller that makes many, and has looked up the device's limit.
Tensor stored_tensor(runtime::Value value, DType dtype, const Shape& shape, Device device,
                     int64_t memory_limit);

// These throw at the line of the operation whose check has failed. The device has finished the
// work.
void throw_if_failed(const runtime::Checks& checks);
[[noreturn]] void throw_failure(const runtime::Check& check);

}  // namespace braze::frontend
