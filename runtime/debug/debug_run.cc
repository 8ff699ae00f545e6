#include "runtime/debug/debug_run.h"

#include "absl/strings/str_cat.h"
#include "runtime/debug/describe.h"
#include "runtime/debug/dump.h"
#include "runtime/debug/modes.h"
#include "runtime/debug/plan_log.h"
#include "runtime/debug/profiling.h"
#include "runtime/debug/single_op.h"
#include "runtime/debug/unfused_run.h"
#include "runtime/execute/executable.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

absl::StatusOr<std::shared_ptr<const Executable>> executable_for(Backend& device,
                                                                 const RunRequest& request,
                                                                 const ir::Graph& graph) {
  support::Digest key = support::Digest::of_words(request.key);
  // A plan holds its kernels, and those with line information are other kernels.
  if ((thread_modes & kLineInfo) != 0 && device.target().is_gpu()) key.low = ~key.low;
  bool planned = false;
  auto executable = find_or_plan(device, request, key, [&] {
    planned = true;
    return graph;
  });
  if (!planned && (thread_modes & kLogReuse) != 0) log_reused_plan(device, graph);
  return executable;
}

absl::Status run_and_wait(Backend& device, const Executable& executable, size_t step,
                          const ir::Graph& graph, QueueWork work) {
  const ir::Plan& plan = executable.plan();
  const std::string lines = to_string(lines_of(plan.graph, step_nodes(plan.steps[step]), graph));
  absl::Status status;
  if ((thread_modes & kProfile) != 0) {
    status = profile_step(device, executable, step, lines, work);
  } else {
    status = device.submit(work);
    status.Update(device.synchronize());
  }
  if (status.ok()) return status;
  return {status.code(),
          absl::StrCat("step ", step + 1, " (", executable.step_name(step),
                       lines.empty() ? "" : " at ", lines, ") failed: ", status.message())};
}

absl::Status run_plan(Backend& device, const RunRequest& request, const ir::Graph& graph,
                      RunResult& result) {
  BRAZE_ASSIGN_OR_RETURN(const auto executable, executable_for(device, request, graph));
  if ((thread_modes & (kWaitEachStep | kProfile)) == 0) {
    return executable->run(request.parameters, request.scalars, result);
  }
  const auto each = [&](size_t step, QueueWork work) {
    return run_and_wait(device, *executable, step, graph, work);
  };
  return executable->run(request.parameters, request.scalars, result, Executable::StepRunner(each));
}

absl::StatusOr<ir::Graph> build_and_dump(Backend& device,
                                         absl::FunctionRef<ir::Graph()> build_graph) {
  ir::Graph graph = build_graph();
  if ((thread_modes & kDump) != 0) BRAZE_RETURN_IF_ERROR(dump_once(graph, device.target()));
  return graph;
}

}  // namespace

absl::Status run_watched(Backend& device, const RunRequest& request,
                         absl::FunctionRef<ir::Graph()> build_graph, RunResult& result) {
  BRAZE_RETURN_IF_ERROR(read_modes());
  if (thread_modes == 0) return run(device, request, build_graph, result);
  BRAZE_ASSIGN_OR_RETURN(const ir::Graph graph, build_and_dump(device, build_graph));
  if ((thread_modes & (kUnfused | kCheckNans)) != 0) {
    return run_unfused(device, graph, request.parameters, result);
  }
  return run_plan(device, request, graph, result);
}

absl::StatusOr<std::shared_ptr<const Executable>> find_watched(
    Backend& device, const RunRequest& request, absl::FunctionRef<ir::Graph()> build_graph) {
  BRAZE_RETURN_IF_ERROR(read_modes());
  if (thread_modes == 0) return find_executable(device, request, build_graph);
  BRAZE_ASSIGN_OR_RETURN(const ir::Graph graph, build_and_dump(device, build_graph));
  return executable_for(device, request, graph);
}

absl::StatusOr<RunResult> run_graph(Backend& device, const ir::Graph& graph,
                                    absl::Span<const Buffer* const> parameters) {
  const std::vector<uint64_t> key = key_of(graph);
  RunResult result;
  BRAZE_RETURN_IF_ERROR(run_plan(
      device, {.key = key, .parameters = parameters, .scalars = graph.scalars}, graph, result));
  return result;
}

}  // namespace braze::runtime
