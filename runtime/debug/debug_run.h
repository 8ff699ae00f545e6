// What run() and find_executable() do while one of the thread's modes (modes.h) is on.
#pragma once

#include "runtime/device/backend.h"

namespace braze::runtime {

absl::Status run_watched(Backend& device, const RunRequest& request,
                         absl::FunctionRef<ir::Graph()> build_graph, RunResult& result);

absl::StatusOr<std::shared_ptr<const Executable>> find_watched(
    Backend& device, const RunRequest& request, absl::FunctionRef<ir::Graph()> build_graph);

// Runs a graph of the runtime's own as one plan. It is not dumped, but the other modes apply.
absl::StatusOr<RunResult> run_graph(Backend& device, const ir::Graph& graph,
                                    absl::Span<const Buffer* const> parameters);

}  // namespace braze::runtime
