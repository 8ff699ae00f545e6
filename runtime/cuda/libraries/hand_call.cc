// Runs the launches of a sort or of a user's kernel.
#include <limits>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/libraries/calls.h"
#include "runtime/sources/hand_launch.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

constexpr size_t kInlineArguments = 16;

uint64_t word_for(const HandLaunch::Argument& argument, const CallFrame& frame) {
  using enum HandLaunch::Argument::Kind;
  if (argument.kind == kLiteral) return argument.value;
  if (argument.kind == kScalar) return frame.scalars[argument.value];
  const std::byte* start = argument.kind == kNode ? frame.address(argument.node) : frame.workspace;
  return reinterpret_cast<uint64_t>(start) + argument.value;
}

// Past 48 KiB a kernel has to opt in. Plans share it, so it opts in to all that there is.
absl::Status allow_shared_memory(CUfunction function, const ir::Target& target) {
  int declared = 0;
  BRAZE_RETURN_IF_ERROR(
      BRAZE_CU(cuFuncGetAttribute, &declared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
  return BRAZE_CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  target.shared_bytes_per_block - declared);
}

class LoadedCall final : public LibraryCall {
 public:
  LoadedCall(ir::NodeId id, HandCall call) : id_(id), call_(std::move(call)) {}

  absl::Status load(int gpu, const ir::Target& target) {
    for (HandLaunch& launch : call_.launches) {
      if (launch.grid[0] > std::numeric_limits<int32_t>::max()) {
        return absl::InvalidArgumentError("the work is too large: it needs 2^31 blocks or more");
      }
      BRAZE_ASSIGN_OR_RETURN(functions_.emplace_back(),
                             load_helper_kernel(gpu, launch.source, launch.entry));
      if (launch.shared_bytes > 0) {
        BRAZE_RETURN_IF_ERROR(allow_shared_memory(functions_.back(), target));
      }
      launch.source = std::string();
    }
    return absl::OkStatus();
  }

  [[nodiscard]] int64_t workspace_bytes() const override { return call_.workspace_bytes; }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    auto* const stream = static_cast<CUstream>(frame.stream);
    if (call_.zero_result) {
      BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuMemsetD8Async,
                                     reinterpret_cast<CUdeviceptr>(frame.address(id_)), 0,
                                     frame.plan.graph[id_].type.bytes(), stream));
    }
    for (size_t i = 0; i < functions_.size(); ++i) {
      const HandLaunch& launch = call_.launches[i];
      absl::InlinedVector<uint64_t, kInlineArguments> words;
      absl::InlinedVector<void*, kInlineArguments> pointers;
      for (const auto& argument : launch.arguments) words.push_back(word_for(argument, frame));
      for (uint64_t& word : words) pointers.push_back(&word);
      BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuLaunchKernel, functions_[i], launch.grid[0], launch.grid[1],
                                     launch.grid[2], launch.block[0], launch.block[1],
                                     launch.block[2], launch.shared_bytes, stream, pointers.data(),
                                     nullptr));
    }
    return absl::OkStatus();
  }

 private:
  ir::NodeId id_;
  HandCall call_;
  std::vector<CUfunction> functions_;  // one for each launch
};

}  // namespace

PreparedCall prepare_hand_call(const ir::Plan& plan, const ir::Step& step, int gpu) {
  const ir::NodeId id = step.nodes.front();
  const bool is_custom = plan.graph[id].op == ir::Op::kCustomKernel;
  auto call = std::make_unique<LoadedCall>(
      id, (is_custom ? custom_kernel_call : sort_call)(plan.graph, id));
  BRAZE_RETURN_IF_ERROR(call->load(gpu, plan.target));
  return call;
}

}  // namespace braze::runtime::cuda
