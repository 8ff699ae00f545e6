// Tensors on the application's memory.
#pragma once

#include "braze/tensor.h"

namespace braze::frontend {

// The size of that memory. Throws at the current call unless kernels can read it.
int64_t borrowed_bytes(const void* data, DType dtype, const Shape& shape, Device device);

}  // namespace braze::frontend
