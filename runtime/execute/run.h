// Running a graph. A graph that has run before is found by its key, and is not built again.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/graph.h"
#include "runtime/device/device.h"
#include "support/digest.h"

namespace braze::runtime {

class Executable;
class PlanCache;

// The outcome of one check in one run, such as whether a gather's indices were in range.
class Fault {
 public:
  enum class State : uint8_t { kPending, kClear, kRaised };

  virtual ~Fault() = default;
  // Cheap, and never waits. It is not kPending after a later download() or synchronize() on the
  // device, and it also settles by itself some hundreds of checks after the run has finished.
  [[nodiscard]] virtual State state() const = 0;
};

// An output is worthless if a check that it depends on is raised.
struct OutputCheck {
  int output;
  ir::NodeId origin;  // the node of the caller's graph that made the check
  std::shared_ptr<const Fault> fault;
};

struct RunResult {
  // One for each Graph::outputs, starting at its buffer's start. The buffer may be longer than the
  // value, and may be a parameter's or another output's too.
  std::vector<Buffer> outputs;
  std::vector<OutputCheck> checks;  // by ascending output, less those already known to be clear
};

struct RunRequest {
  // Equal keys mean equal graphs but for Graph::scalars and Graph::lines: the same nodes, types,
  // attributes (so alignment and donation too) and outputs. Each device has its own keys.
  absl::Span<const uint64_t> key;
  absl::Span<const Buffer* const> parameters;  // by ParameterInfo::number
  absl::Span<const ir::Bits> scalars;          // equal to Graph::scalars
  PlanCache* plans = nullptr;                  // the caller's own, or else the device's
};

// Queues the work, and replaces the contents of `result`, whose capacity a caller may reuse.
// `build_graph` is called at most once, on this thread, and only if no plan serves the request or
// one of the thread's modes (modes.h) is on.
// A failure to plan, compile or allocate leaves donated parameters as they were.
absl::Status run(Device& device, const RunRequest& request,
                 absl::FunctionRef<ir::Graph()> build_graph, RunResult& result);

// The first half of run(), which plans and compiles. It does not read the parameters.
absl::StatusOr<std::shared_ptr<const Executable>> find_executable(
    Device& device, const RunRequest& request, absl::FunctionRef<ir::Graph()> build_graph);

// The same under the given key, whatever the thread's modes.
absl::StatusOr<std::shared_ptr<const Executable>> find_or_plan(
    Device& device, const RunRequest& request, const support::Digest& key,
    absl::FunctionRef<ir::Graph()> build_graph);

}  // namespace braze::runtime
