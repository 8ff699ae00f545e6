#include "runtime/cuda/libraries/calls.h"

namespace braze::runtime::cuda {

PreparedCall prepare_cuda_call(const CallSetup& setup) {
  switch (ir::as_library(setup.first_node().op)) {
    case ir::LibraryOp::kGemm:
      return prepare_gemm(setup);
    case ir::LibraryOp::kAttention:
      return prepare_attention(setup);
    case ir::LibraryOp::kConvolution:
      return prepare_convolution(setup);
    case ir::LibraryOp::kFft:
      return prepare_fft(setup);
    case ir::LibraryOp::kSolver:
      return prepare_solver(setup);
    case ir::LibraryOp::kReplaced:
    case ir::LibraryOp::kSort:
    case ir::LibraryOp::kCustomKernel:
    case ir::LibraryOp::kExchange:
    case ir::LibraryOp::kLoop:
      break;  // planning has made kernels of these
  }
  support::unreachable();
}

}  // namespace braze::runtime::cuda
