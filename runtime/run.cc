#include "runtime/run.h"

#include "ir/status.h"
#include "runtime/executable.h"
#include "runtime/planning.h"

namespace braze::runtime {

absl::Status run(Device& device, const RunRequest& request,
                 absl::FunctionRef<ir::Graph()> build_graph, RunResult& result) {
  result.outputs.clear();
  result.checks.clear();
  Backend& backend = Backend::of(device);
  const Digest key = Digest::of(
      {reinterpret_cast<const char*>(request.key.data()), request.key.size() * sizeof(uint64_t)});

  std::shared_ptr<const Executable> executable = backend.plans().find(key, request.scalars);
  if (executable == nullptr) {
    BRAZE_ASSIGN_OR_RETURN(ir::Plan plan, make_plan(build_graph(), backend.target()));
    BRAZE_ASSIGN_OR_RETURN(executable, Executable::prepare(backend, std::move(plan)));
    backend.plans().add(key, executable);
    backend.count_plan();
  }
  return executable->run(request.parameters, request.scalars, result);
}

}  // namespace braze::runtime
