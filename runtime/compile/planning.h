// Plans and kernels for any target, with no device. This is where passes meet code generation.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "ir/plan.h"

namespace braze::runtime {

absl::StatusOr<ir::Plan> make_plan(ir::Graph graph, const ir::Target& target);

// What the target's compiler is given: CUDA C++, or optimised LLVM IR.
absl::StatusOr<std::string> kernel_source(const ir::Kernel& kernel, const ir::Target& target);

// From the compiler that BRAZE_CUDA_COMPILER chooses for this kernel.
absl::StatusOr<std::string> kernel_ptx(const ir::Kernel& kernel, const ir::Target& target);

// A cubin or an object file, through the disk cache. A GPU target needs NVRTC but no driver, and is
// kUnavailable without it.
absl::StatusOr<std::string> kernel_binary(const ir::Kernel& kernel, const ir::Target& target);

}  // namespace braze::runtime
