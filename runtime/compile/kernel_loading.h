// Brings the kernels of one plan onto a device, compiling the new ones side by side.
#pragma once

#include <vector>

#include "runtime/device/backend.h"

namespace braze::runtime {

// Gives a handle for each kernel, which may be null or repeated. The compilers run on threads of
// their own, since the caller's stack may be too small for them. The caller does `meanwhile`.
absl::StatusOr<std::vector<KernelHandle>> load_kernels(Backend& device,
                                                       absl::Span<const ir::Kernel* const> kernels,
                                                       absl::FunctionRef<absl::Status()> meanwhile);

}  // namespace braze::runtime
