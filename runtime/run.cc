#include "runtime/run.h"

#include "ir/status.h"
#include "runtime/executable.h"
#include "runtime/planning.h"

namespace braze::runtime {

absl::StatusOr<std::shared_ptr<const Executable>> find_executable(
    Device& device, const RunRequest& request, absl::FunctionRef<ir::Graph()> build_graph) {
  Backend& backend = Backend::of(device);
  PlanCache& plans = request.plans == nullptr ? backend.plans() : *request.plans;
  const Digest key = Digest::of_words(request.key);
  if (auto known = plans.find(key, request.scalars)) return known;

  BRAZE_ASSIGN_OR_RETURN(ir::Plan plan, make_plan(build_graph(), backend.target()));
  if (plan.graph.scalars.size() != request.scalars.size()) {
    return absl::InternalError("planning changed the number of scalars");
  }
  BRAZE_ASSIGN_OR_RETURN(auto executable, Executable::prepare(backend, std::move(plan)));
  plans.add(key, executable);
  backend.count_plan();
  return executable;
}

absl::Status run(Device& device, const RunRequest& request,
                 absl::FunctionRef<ir::Graph()> build_graph, RunResult& result) {
  result.outputs.clear();
  result.checks.clear();
  BRAZE_ASSIGN_OR_RETURN(const auto executable, find_executable(device, request, build_graph));
  return executable->run(request.parameters, request.scalars, result);
}

}  // namespace braze::runtime
