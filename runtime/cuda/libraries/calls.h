// The library steps of a GPU. Each library is loaded by the first step that needs it.
#pragma once

#include <memory>
#include <string_view>

#include "runtime/calls/library_call.h"

namespace braze::runtime::cuda {

PreparedCall prepare_cuda_call(const CallSetup& setup);

PreparedCall prepare_gemm(const CallSetup& setup);
PreparedCall prepare_attention(const CallSetup& setup);
PreparedCall prepare_convolution(const CallSetup& setup);
PreparedCall prepare_fft(const CallSetup& setup);
PreparedCall prepare_solver(const CallSetup& setup);

// Why the library cannot be used, or nothing.
std::string_view cudnn_obstacle(const ir::Target& target);
std::string_view cufft_obstacle();

}  // namespace braze::runtime::cuda
