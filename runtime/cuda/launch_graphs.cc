#include "runtime/cuda/launch_graphs.h"

#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "runtime/cuda/driver.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

// Building a graph costs about as much as making its launches this many times.
constexpr int kSightingsBeforeGraph = 8;

// Adds each launch after the last.
class Chain final : public Launcher {
 public:
  explicit Chain(CUgraph graph) : graph_(graph) {}

  absl::Status launch(const Launch& launch, absl::Span<uint64_t> words) override {
    CUDA_KERNEL_NODE_PARAMS node{};
    node.func = function_of(launch);
    std::tie(node.gridDimX, node.gridDimY, node.gridDimZ) = std::tuple_cat(launch.grid);
    std::tie(node.blockDimX, node.blockDimY, node.blockDimZ) = std::tuple_cat(launch.block);
    node.sharedMemBytes = launch.dynamic_shared_bytes;
    node.kernelParams = parameters_.of(launch, words);
    CUgraphNode before = last_;
    return BRAZE_CU(cuGraphAddKernelNode, &last_, graph_, before == nullptr ? nullptr : &before,
                    before == nullptr ? 0 : 1, &node);
  }

 private:
  CUgraph graph_;
  CUgraphNode last_ = nullptr;
  KernelParameters parameters_;
};

absl::StatusOr<CUgraphExec> build(absl::FunctionRef<absl::Status(Launcher&)> launches) {
  CUgraph graph = nullptr;
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuGraphCreate, &graph, 0));
  const absl::Cleanup destroy = [graph] { BRAZE_CU(cuGraphDestroy, graph).IgnoreError(); };
  Chain chain(graph);
  BRAZE_RETURN_IF_ERROR(launches(chain));
  CUgraphExec ready = nullptr;
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuGraphInstantiateWithFlags, &ready, graph, 0));
  return ready;
}

}  // namespace

// The driver lets a launch that is still queued finish first.
void LaunchGraphs::Destroy::operator()(CUgraphExec graph) const {
  BRAZE_CU(cuGraphExecDestroy, graph).IgnoreError();
}

absl::StatusOr<CUgraphExec> LaunchGraphs::find(
    const support::Digest& identity, absl::FunctionRef<absl::Status(Launcher&)> launches) {
  Sequence* sequence = sequences_.find(identity);
  if (sequence == nullptr) {
    sequences_.put(identity, {}, 1);
    return nullptr;
  }
  if (sequence->sightings <= kSightingsBeforeGraph) ++sequence->sightings;
  if (sequence->sightings == kSightingsBeforeGraph) {
    const absl::StatusOr<CUgraphExec> graph = build(launches);
    if (absl::IsResourceExhausted(graph.status())) return nullptr;  // plain launches need no memory
    BRAZE_RETURN_IF_ERROR(graph.status());
    sequence->graph.reset(*graph);
  }
  return sequence->graph.get();
}

}  // namespace braze::runtime::cuda
