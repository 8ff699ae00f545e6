// The second route to a GPU: legalised kernel IR through LLVM's NVPTX back end.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/kernel.h"

namespace braze::codegen {

// PTX with the entry name and parameters that print_cuda gives the kernel. `libdevice` is the
// bitcode of CUDA's maths functions, which NVRTC uses too, so both routes compute the same bits.
absl::StatusOr<std::string> compile_to_ptx(const ir::Kernel& kernel, int compute_capability,
                                           std::string_view libdevice);

// Changes whenever the same kernel would compile to other PTX.
std::string_view nvptx_compiler_identity();

}  // namespace braze::codegen
