#include "runtime/cuda/launch_graphs.h"

#include "absl/strings/str_cat.h"
#include "runtime/cuda/driver.h"
#include "runtime/debug/log.h"

namespace braze::runtime::cuda {
namespace {

// Building a graph costs about as much as making its launches this many times.
constexpr int kSightingsBeforeGraph = 8;

}  // namespace

// The driver lets a launch that is still queued finish first.
void LaunchGraphs::Destroy::operator()(CUgraphExec graph) const {
  BRAZE_CU(cuGraphExecDestroy, graph).IgnoreError();
}

CUgraphExec LaunchGraphs::find(const support::Digest& identity, Record when,
                               absl::FunctionRef<absl::StatusOr<CUgraphExec>()> build) {
  Sequence* sequence = sequences_.find(identity);
  if (sequence == nullptr) {
    sequences_.put(identity, {}, 1);
    if (when == Record::kOnceFrequent) return nullptr;
    sequence = sequences_.find(identity);
    sequence->sightings = kSightingsBeforeGraph - 1;
  }
  if (sequence->sightings <= kSightingsBeforeGraph) ++sequence->sightings;
  if (sequence->sightings == kSightingsBeforeGraph) {
    const absl::StatusOr<CUgraphExec> graph = build();
    // Plain launches need no memory, and suit any library.
    sequence->graph.reset(graph.value_or(nullptr));
    if (!graph.ok() && is_logging())
      log_line(absl::StrCat("no CUDA graph: ", graph.status().message()));
  }
  return sequence->graph.get();
}

}  // namespace braze::runtime::cuda
