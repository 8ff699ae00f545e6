#include "runtime/cpu/calls.h"

#include "runtime/cpu/blas_resources.h"
#include "runtime/cpu/onednn.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

// LAPACK runs on the BLAS's buffers and threads.
class ProvidedSolver final : public LibraryCall {
 public:
  explicit ProvidedSolver(std::unique_ptr<LibraryCall> solver) : solver_(std::move(solver)) {}

  [[nodiscard]] int64_t workspace_bytes() const override { return solver_->workspace_bytes(); }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    const support::ForkGuard guard;
    BRAZE_RETURN_IF_ERROR(provide_for_blas(BlasThreads::kMaybeSeveral, guard));
    const BlasBuffer buffer;
    return solver_->run(frame);
  }

 private:
  std::unique_ptr<LibraryCall> solver_;
};

// A run may have overwritten its donated inputs by the time it reaches the solver, and could then
// not be tried again. So the buffer is mapped here, once and for good.
PreparedCall prepare_solver(const CallSetup& setup) {
  BRAZE_RETURN_IF_ERROR(provide_for_blas(BlasThreads::kOnlyTheCaller, support::ForkGuard()));
  BRAZE_ASSIGN_OR_RETURN(std::unique_ptr<LibraryCall> solver,
                         prepare_lapack_call(setup.plan, setup.step));
  return std::make_unique<ProvidedSolver>(std::move(solver));
}

}  // namespace

PreparedCall prepare_cpu_call(const CallSetup& setup) {
  switch (ir::as_library(setup.first_node().op)) {
    case ir::LibraryOp::kGemm:
      if (setup.plan.graph[setup.first_node().operands[0]].type.dtype == ir::DType::kBF16)
        return prepare_onednn_product(setup.plan, setup.step);
      return prepare_blas_call(setup.plan, setup.step);
    case ir::LibraryOp::kConvolution:
      return prepare_onednn_convolution(setup.plan, setup.step);
    case ir::LibraryOp::kSolver:
      return prepare_solver(setup);
    case ir::LibraryOp::kSort:
      return prepare_cpu_sort(setup.plan, setup.step);
    case ir::LibraryOp::kReplaced:
    case ir::LibraryOp::kAttention:
    case ir::LibraryOp::kFft:
    case ir::LibraryOp::kCustomKernel:
    case ir::LibraryOp::kExchange:
    case ir::LibraryOp::kLoop:
      break;
  }
  return absl::InvalidArgumentError("the CPU has no library for " +
                                    std::string(ir::name(setup.first_node().op)));
}

}  // namespace braze::runtime
