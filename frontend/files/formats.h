// Tells what a file is from its contents, whatever its name.
#pragma once

#include <cstdint>

#include "frontend/files/io.h"

namespace braze::frontend {

enum class Format : uint8_t { kNpy, kZip, kSafetensors, kJson, kUnknown };

// Every loader starts here. A file that is often mistaken for one of Braze's, such as a Git LFS
// pointer or a PyTorch checkpoint, is refused with what it is and what to do. The source stays at
// its first byte.
Format identify(const Source& source);

}  // namespace braze::frontend
