#include "runtime/execute/run.h"

#include "runtime/compile/planning.h"
#include "runtime/debug/debug_run.h"
#include "runtime/debug/modes.h"
#include "runtime/debug/plan_log.h"
#include "runtime/execute/executable.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace braze::runtime {
namespace {

absl::StatusOr<ir::Plan> make_logged_plan(const Backend& device, ir::Graph graph) {
  if (!is_logging()) return make_plan(std::move(graph), device.target());
  const support::Stopwatch stopwatch;
  BRAZE_ASSIGN_OR_RETURN(ir::Plan plan, make_plan(graph, device.target()));
  log_new_plan(device, graph, plan, stopwatch.seconds());
  return plan;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Executable>> find_or_plan(
    Device& device, const RunRequest& request, const support::Digest& key,
    absl::FunctionRef<ir::Graph()> build_graph) {
  Backend& backend = Backend::of(device);
  PlanCache& plans = request.plans == nullptr ? backend.plans() : *request.plans;
  if (auto known = plans.find(key, request.scalars)) return known;

  BRAZE_ASSIGN_OR_RETURN(ir::Plan plan, make_logged_plan(backend, build_graph()));
  if (plan.graph.scalars.size() != request.scalars.size()) {
    return absl::InternalError("planning changed the number of scalars");
  }
  BRAZE_ASSIGN_OR_RETURN(auto executable, Executable::prepare(backend, std::move(plan)));
  plans.add(key, executable);
  backend.count_plan();
  return executable;
}

absl::StatusOr<std::shared_ptr<const Executable>> find_executable(
    Device& device, const RunRequest& request, absl::FunctionRef<ir::Graph()> build_graph) {
  if (thread_modes != 0) return find_watched(Backend::of(device), request, build_graph);
  return find_or_plan(device, request, support::Digest::of_words(request.key), build_graph);
}

absl::Status run(Device& device, const RunRequest& request,
                 absl::FunctionRef<ir::Graph()> build_graph, RunResult& result) {
  result.outputs.clear();
  result.checks.clear();
  if (thread_modes != 0) [[unlikely]] {
    return run_watched(Backend::of(device), request, build_graph, result);
  }
  BRAZE_ASSIGN_OR_RETURN(
      const auto executable,
      find_or_plan(device, request, support::Digest::of_words(request.key), build_graph));
  return executable->run(request.parameters, request.scalars, result);
}

}  // namespace braze::runtime
