// Reading a tensor's elements on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "braze/tensor.h"

namespace braze::frontend {

// Copies `count` elements, from the row-major position `first` on, as they lie in memory. Evaluates
// and waits, and throws if the value depends on a check that has failed.
void download(const Tensor& tensor, int64_t first, int64_t count, void* host);

// The same for all of them.
std::vector<std::byte> read_bytes(const Tensor& tensor);

}  // namespace braze::frontend
