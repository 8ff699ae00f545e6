#include "runtime/cuda/graph_recorder.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "ir/custom.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

// The argument of condition_kernel(). Unused addresses are null.
struct ConditionTest {
  uint64_t handle = 0;
  uint64_t flag = 0;
  std::array<uint64_t, Condition::kMaxRecordedFaults> faults{};
};

// Adds each piece of work after the last.
class Chain final : public Launcher {
 public:
  Chain(CUgraph graph, const RecordingTools& tools) : graph_(graph), tools_(tools) {}

  absl::Status launch(const Launch& launch, absl::Span<uint64_t> words) override {
    CUDA_KERNEL_NODE_PARAMS node{};
    node.func = function_of(launch);
    std::tie(node.gridDimX, node.gridDimY, node.gridDimZ) = std::tuple_cat(launch.grid);
    std::tie(node.blockDimX, node.blockDimY, node.blockDimZ) = std::tuple_cat(launch.block);
    node.sharedMemBytes = launch.dynamic_shared_bytes;
    BRAZE_ASSIGN_OR_RETURN(node.kernelParams, parameters_.of(launch, words));
    const auto [before, count] = follow();
    return BRAZE_CU(cuGraphAddKernelNode, &last_, graph_, before, count, &node);
  }

  absl::Status copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    CUDA_MEMCPY3D node{};
    node.srcMemoryType = node.dstMemoryType =
        CU_MEMORYTYPE_UNIFIED;  // borrowed memory may be the host's
    node.srcDevice = word_of(from);
    node.dstDevice = word_of(to);
    node.WidthInBytes = bytes;
    node.Height = node.Depth = 1;
    const auto [before, count] = follow();
    return BRAZE_CU(cuGraphAddMemcpyNode, &last_, graph_, before, count, &node, tools_.context);
  }

  absl::Status zero(std::byte* data, int64_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    const CUDA_MEMSET_NODE_PARAMS node{
        .dst = word_of(data), .elementSize = 1, .width = static_cast<size_t>(bytes), .height = 1};
    const auto [before, count] = follow();
    return BRAZE_CU(cuGraphAddMemsetNode, &last_, graph_, before, count, &node, tools_.context);
  }

  absl::Status call(QueueWork work) override {
    BRAZE_ASSIGN_OR_RETURN(CUgraph child, tools_.capture(work));
    const absl::Cleanup destroy = [child] { BRAZE_CU(cuGraphDestroy, child).IgnoreError(); };
    const auto [before, count] = follow();
    return BRAZE_CU(cuGraphAddChildGraphNode, &last_, graph_, before, count, child);
  }

  absl::Status branch(const Condition& condition, LaunchWork then,
                      const LaunchWork* otherwise) override {
    BRAZE_ASSIGN_OR_RETURN(const Conditional node, add_conditional(condition, /*repeats=*/false,
                                                                   otherwise == nullptr ? 1 : 2));
    Chain taken(node.bodies[0], tools_);
    BRAZE_RETURN_IF_ERROR(then(taken));
    if (otherwise == nullptr) return absl::OkStatus();
    Chain other(node.bodies[1], tools_);
    return (*otherwise)(other);
  }

  absl::Status loop(const Condition& condition, LaunchWork body) override {
    BRAZE_ASSIGN_OR_RETURN(const Conditional node, add_conditional(condition, /*repeats=*/true, 1));
    Chain inner(node.bodies[0], tools_);
    BRAZE_RETURN_IF_ERROR(body(inner));
    return inner.add_test(node.handle, condition);
  }

 private:
  struct Conditional {
    uint64_t handle;
    const CUgraph* bodies;
  };

  // The dependencies of the next node.
  std::pair<const CUgraphNode*, size_t> follow() {
    before_ = last_;
    return {before_ == nullptr ? nullptr : &before_, before_ == nullptr ? 0 : 1};
  }

  absl::Status add_test(uint64_t handle, const Condition& condition) {
    ConditionTest argument{.handle = handle, .flag = word_of(condition.flag)};
    std::ranges::copy(condition.faults, argument.faults.begin());
    void* pointer = &argument;
    CUDA_KERNEL_NODE_PARAMS node{};
    node.func = tools_.condition_test->function;
    node.gridDimX = node.gridDimY = node.gridDimZ = node.blockDimX = node.blockDimY =
        node.blockDimZ = 1;
    node.kernelParams = &pointer;
    const auto [before, count] = follow();
    return BRAZE_CU(cuGraphAddKernelNode, &last_, graph_, before, count, &node);
  }

  absl::StatusOr<Conditional> add_conditional([[maybe_unused]] const Condition& condition,
                                              [[maybe_unused]] bool repeats,
                                              [[maybe_unused]] unsigned bodies) {
#if BRAZE_HAS_CONDITIONAL_NODES
    CUgraphConditionalHandle handle = 0;
    BRAZE_RETURN_IF_ERROR(check(driver().create_condition(&handle, graph_, tools_.context, 0, 0),
                                "cuGraphConditionalHandleCreate"));
    BRAZE_RETURN_IF_ERROR(add_test(handle, condition));
    CUgraphNodeParams node{.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
    node.conditional = {.handle = handle,
                        .type = repeats ? CU_GRAPH_COND_TYPE_WHILE : CU_GRAPH_COND_TYPE_IF,
                        .size = bodies,
                        .ctx = tools_.context};
    const auto [before, count] = follow();
    BRAZE_RETURN_IF_ERROR(check(
        driver().add_graph_node(&last_, graph_, before, nullptr, count, &node), "cuGraphAddNode"));
    return Conditional{handle, node.conditional.phGraph_out};
#else
    return absl::InternalError("this build of Braze has no conditional nodes");
#endif
  }

  CUgraph graph_;
  const RecordingTools& tools_;
  CUgraphNode last_ = nullptr;
  CUgraphNode before_ = nullptr;
  KernelParameters parameters_;
};

}  // namespace

bool has_conditional_nodes() {
#if BRAZE_HAS_CONDITIONAL_NODES
  if (absl::NullSafeStringView(std::getenv("BRAZE_CONDITIONAL_NODES")) == "0") return false;
  int version = 0;
  return driver().create_condition != nullptr && driver().add_graph_node != nullptr &&
         BRAZE_CU(cuDriverGetVersion, &version).ok() && version >= BRAZE_CONDITIONAL_NODES_VERSION;
#else
  return false;
#endif
}

// Only a graph has this function, so it is CUDA source rather than kernel IR.
ir::Kernel condition_kernel() {
  const std::string source = absl::StrCat(
      "extern \"C\" __device__ void cudaGraphSetConditional(unsigned long long, unsigned);\n"
      "constexpr int kFaults = ",
      Condition::kMaxRecordedFaults,
      ";\n"
      "struct Test { unsigned long long handle; const bool* flag; const volatile int* "
      "faults[kFaults]; };\n"
      "extern \"C\" __global__ void ",
      ir::kCustomEntry,
      "(Test test) {\n"
      "  bool holds = *test.flag;\n"
      "#pragma unroll\n"
      "  for (int i = 0; i < kFaults; ++i) holds &= test.faults[i] == nullptr || *test.faults[i] "
      "== 0;\n"
      "  cudaGraphSetConditional(test.handle, holds);\n"
      "}\n");
  return {.name = "test_condition",
          .threads = 1,
          .sources = {ir::make_source("test_condition", source)}};
}

absl::StatusOr<CUgraphExec> record_graph(const RecordingTools& tools, LaunchWork work) {
  CUgraph graph = nullptr;
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuGraphCreate, &graph, 0));
  const absl::Cleanup destroy = [graph] { BRAZE_CU(cuGraphDestroy, graph).IgnoreError(); };
  Chain chain(graph, tools);
  BRAZE_RETURN_IF_ERROR(work(chain));
  CUgraphExec ready = nullptr;
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuGraphInstantiateWithFlags, &ready, graph, 0));
  return ready;
}

}  // namespace braze::runtime::cuda
