#include "runtime/debug/debug_run.h"

#include "absl/strings/str_cat.h"
#include "ir/source_lines.h"
#include "ir/steps.h"
#include "runtime/debug/dump.h"
#include "runtime/debug/profiling.h"
#include "runtime/debug/unfused_run.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

absl::StatusOr<CompileOptions> options_for_modes(const Device& device) {
  return compiler_for(device.target()).options({.line_info = is_on(kLineInfo)});
}

absl::Status dump_if_asked(const Device& device, const Request& request) {
  return is_on(kDump) ? dump_once(graph_of(request), device.target()) : absl::OkStatus();
}

absl::StatusOr<ExecutableHandle> find_logged(Device& device, const Request& request) {
  BRAZE_ASSIGN_OR_RETURN(const CompileOptions options, options_for_modes(device));
  BRAZE_ASSIGN_OR_RETURN(FoundPlan found, find_or_plan(device, request, options));
  if (!found.is_new && is_on(kLogReuse)) log_reused_plan(device, request.computation.graph());
  return std::move(found.executable);
}

// Waits for each step, and names the one that fails.
struct WaitingRunner {
  const Executable& whole;
  const Request& request;

  [[nodiscard]] std::optional<StepRunner> if_asked() const {
    if (!is_on(kWaitEachStep | kProfile)) return std::nullopt;
    return StepRunner(*this);
  }

  absl::Status operator()(const Executable* running, size_t step, QueueWork work) const {
    const Executable& executable = *running;
    const ir::Plan& plan = executable.plan();
    const absl::Span<const ir::NodeId> nodes = ir::step_nodes(plan.steps[step]);
    // The body of a loop has lines of its own.
    const ir::Graph& traced = running == &whole ? request.computation.graph() : plan.graph;
    const std::string lines = ir::to_string(ir::lines_of(plan.graph, nodes, traced));
    const std::vector<std::string_view> scopes = ir::scopes_of(plan.graph, nodes, traced);
    absl::Status status;
    if (is_on(kProfile)) {
      status = profile_step(executable, step, lines, scopes, work);
    } else {
      status = executable.device().submit(work);
      status.Update(executable.device().synchronize());
    }
    if (status.ok()) return status;
    const std::string place =
        absl::StrCat(executable.step_name(step), lines.empty() ? "" : " at ", lines);
    return {status.code(), absl::StrCat("step ", step + 1, " (", ir::in_scopes(place, scopes),
                                        ") failed: ", status.message())};
  }
};

absl::Status run_as_one_plan(Device& device, const Request& request, Values& outputs) {
  BRAZE_ASSIGN_OR_RETURN(const ExecutableHandle executable, find_logged(device, request));
  const WaitingRunner runner{*executable, request};
  return run(*executable, request, outputs, runner.if_asked());
}

}  // namespace

absl::Status run_with_modes(Device& device, const Request& request, Values& outputs) {
  BRAZE_RETURN_IF_ERROR(dump_if_asked(device, request));
  if (is_on(kUnfused | kCheckNans)) return run_unfused(device, request, outputs);
  return run_as_one_plan(device, request, outputs);
}

absl::StatusOr<ExecutableHandle> find_with_modes(Device& device, const Request& request) {
  BRAZE_RETURN_IF_ERROR(dump_if_asked(device, request));
  return find_logged(device, request);
}

absl::StatusOr<bool> suits_modes(const Executable& executable) {
  BRAZE_ASSIGN_OR_RETURN(const CompileOptions options, options_for_modes(executable.device()));
  return !is_on(kUnfused | kCheckNans) && (!options.line_info || executable.options().line_info);
}

absl::Status run_with_modes(const Executable& executable, const Request& request, Frame& frame) {
  const WaitingRunner runner{executable, request};
  return executable.run(frame, runner.if_asked());
}

absl::StatusOr<Values> run_graph(Device& device, const ir::Graph& graph,
                                 absl::Span<const Argument> arguments) {
  const WholeGraph computation(graph);
  Values outputs;
  BRAZE_RETURN_IF_ERROR(run_as_one_plan(device, {computation, arguments, graph.scalars}, outputs));
  return outputs;
}

}  // namespace braze::runtime
