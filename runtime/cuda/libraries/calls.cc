#include "runtime/cuda/libraries/calls.h"

namespace braze::runtime {

absl::StatusOr<std::unique_ptr<LibraryCall>> prepare_cuda_call(const ir::Plan& plan,
                                                               const ir::Step& step, int gpu) {
  switch (plan.graph[step.nodes.front()].op) {
    case ir::Op::kGemm:
      return cuda::prepare_gemm(plan, step, gpu);
    case ir::Op::kAttention:
      return cuda::prepare_attention(plan, step, gpu);
    case ir::Op::kSort:
    case ir::Op::kArgSort:
    case ir::Op::kCustomKernel:
      return cuda::prepare_hand_call(plan, step, gpu);
    default:
      return cuda::prepare_solver(plan, step, gpu);
  }
}

}  // namespace braze::runtime
