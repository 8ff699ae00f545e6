#include "runtime/cpu/calls.h"

namespace braze::runtime {

PreparedCall prepare_cpu_call(const CallSetup& setup) {
  switch (ir::as_library(setup.first_node().op)) {
    case ir::LibraryOp::kGemm:
      return prepare_blas_call(setup.plan, setup.step);
    case ir::LibraryOp::kSolver:
      return prepare_lapack_call(setup.plan, setup.step);
    case ir::LibraryOp::kSort:
      return prepare_cpu_sort(setup.plan, setup.step);
    case ir::LibraryOp::kMatmul:
    case ir::LibraryOp::kAttention:
    case ir::LibraryOp::kCustomKernel:
      break;
  }
  return absl::InvalidArgumentError("the CPU has no library for " +
                                    std::string(ir::name(setup.first_node().op)));
}

}  // namespace braze::runtime
