// Reading a tensor's elements on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "braze/tensor.h"
#include "ir/dtype.h"

namespace braze::frontend {

// Copies `count` elements, from the row-major position `first` on, as they lie in memory. Evaluates
// and waits, and throws if the value depends on a check that has failed.
void download(const Tensor& tensor, int64_t first, int64_t count, void* host);

// The same for all of them.
std::vector<std::byte> read_bytes(const Tensor& tensor);

// The real and the imaginary part of an element on the host. The second is 0 unless it is complex.
std::array<ir::Bits, 2> parts_at(const std::byte* element, ir::DType dtype);

}  // namespace braze::frontend
