// Prints legalised kernel IR as CUDA C++ that includes no header.
#pragma once

#include <array>
#include <string>

#include "ir/kernel.h"

namespace braze::codegen {

// The printed source computes the right bits only under these NVRTC options.
inline constexpr std::array kCudaOptions = {"--std=c++17", "--fmad=false", "--prec-div=true",
                                            "--prec-sqrt=true", "--ftz=false"};

// The source of one extern "C" kernel called cuda_entry_name(kernel), or a user's own. Without
// a batch it has one parameter for each argument, of the argument's own size, so a pointer to the
// argument's eight bytes serves in cuLaunchKernel. Equal kernels give equal text.
std::string print_cuda(const ir::Kernel& kernel);

// Kernel::name with a prefix, which keeps it apart from CUDA's own functions, or ir::kCustomEntry.
std::string cuda_entry_name(const ir::Kernel& kernel);

}  // namespace braze::codegen
