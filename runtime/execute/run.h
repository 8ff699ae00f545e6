// Running a graph: the one path of evaluations, replays and bound runs.
#pragma once

#include <optional>
#include <vector>

#include "runtime/execute/executable.h"
#include "runtime/execute/request.h"

namespace braze::runtime {

// Queues the work, and replaces the contents of `outputs`, whose capacity a caller may reuse. Each
// output has the checks that it depends on: those of arguments, and those of this run.
// A failure to plan, compile or allocate leaves donated arguments as they were. One of
// kCancelled may follow collectives, so the run must not be tried again.
absl::Status run(Device& device, const Request& request, Values& outputs);

// The first half of run(), which plans and compiles. It reads no argument's memory.
absl::StatusOr<ExecutableHandle> find_executable(Device& device, const Request& request);

// The two halves, whatever the thread's debug modes.
struct FoundPlan {
  ExecutableHandle executable;
  bool is_new = false;
};
absl::StatusOr<FoundPlan> find_or_plan(Device& device, const Request& request,
                                       CompileOptions options);
absl::Status run(const Executable& executable, const Request& request, Values& outputs,
                 std::optional<StepRunner> one_at_a_time = {});

}  // namespace braze::runtime
