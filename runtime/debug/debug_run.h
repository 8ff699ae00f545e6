// All that runtime/execute knows of debugging: the thread's modes, the log, ranges, and what a run
// does while a mode is on.
#pragma once

#include <vector>

#include "runtime/debug/log.h"
#include "runtime/debug/modes.h"
#include "runtime/debug/plan_log.h"
#include "runtime/debug/ranges.h"
#include "runtime/execute/run.h"

namespace braze::runtime {

// As run() and find_executable(), after read_modes().
absl::Status run_with_modes(Device& device, const Request& request, Values& outputs);
absl::StatusOr<ExecutableHandle> find_with_modes(Device& device, const Request& request);

// Whether the thread's modes can run this very executable. If so, the second function does.
absl::StatusOr<bool> suits_modes(const Executable& executable);
absl::Status run_with_modes(const Executable& executable, const Request& request, Frame& frame);

// Runs a graph of the runtime's own as one plan. It is not dumped, but the other modes apply.
absl::StatusOr<Values> run_graph(Device& device, const ir::Graph& graph,
                                 absl::Span<const Argument> arguments);

}  // namespace braze::runtime
