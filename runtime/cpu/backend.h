// The CPU: LLVM compiles its kernels, and their blocks run on a pool of threads.
#pragma once

#include "runtime/device/backend.h"

namespace braze::runtime {

const Backend& cpu_backend();

absl::StatusOr<std::unique_ptr<Device>> open_cpu();

}  // namespace braze::runtime
