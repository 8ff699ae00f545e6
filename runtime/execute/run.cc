#include "runtime/execute/run.h"

#include <cstring>

#include "absl/container/fixed_array.h"
#include "runtime/compile/planning.h"
#include "runtime/debug/debug_run.h"
#include "runtime/execute/output_checks.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace braze::runtime {
namespace {

// All that a plan depends on but its guards and its device: the graph, the options, and what each
// argument's buffer allows.
support::Digest plan_key(const Request& request, CompileOptions options) {
  constexpr size_t kInlineBytes = 1024;
  const support::Digest graph = request.computation.key();
  absl::FixedArray<char, kInlineBytes> bytes(sizeof(graph) + sizeof(options) +
                                             request.arguments.size());
  std::memcpy(bytes.data(), &graph, sizeof(graph));
  std::memcpy(bytes.data() + sizeof(graph), &options, sizeof(options));
  char* next = bytes.data() + sizeof(graph) + sizeof(options);
  for (const auto [value, donated] : request.arguments) {
    *next++ = static_cast<char>(value->buffer.alignment() * 2 + (donated ? 1 : 0));
  }
  return support::Digest::of({bytes.data(), bytes.size()});
}

PlanCache& plans_for(Device& device, const Request& request) {
  return request.plans == nullptr ? device.plans() : *request.plans;
}

absl::StatusOr<ExecutableHandle> find_usual(Device& device, const Request& request) {
  const support::Digest key =
      plan_key(request, device.usual_options.load(std::memory_order_relaxed));
  if (ExecutableHandle known = plans_for(device, request).find(key, request.scalars)) return known;
  BRAZE_ASSIGN_OR_RETURN(const CompileOptions options, compiler_for(device.target()).options({}));
  device.usual_options = options;
  BRAZE_ASSIGN_OR_RETURN(FoundPlan found, find_or_plan(device, request, options));
  return std::move(found.executable);
}

}  // namespace

absl::StatusOr<FoundPlan> find_or_plan(Device& device, const Request& request,
                                       CompileOptions options) {
  PlanCache& plans = plans_for(device, request);
  const support::Digest key = plan_key(request, options);
  if (ExecutableHandle known = plans.find(key, request.scalars)) return FoundPlan{std::move(known)};

  const support::Stopwatch stopwatch;
  BRAZE_ASSIGN_OR_RETURN(ir::Plan plan, make_plan(graph_of(request), machine_of(device)));
  if (is_logging()) log_new_plan(device, graph_of(request), plan, stopwatch.seconds());
  if (plan.graph.scalars.size() != request.scalars.size()) {
    return absl::InternalError("planning changed the number of scalars");
  }
  BRAZE_ASSIGN_OR_RETURN(ExecutableHandle executable,
                         Executable::prepare(device, std::move(plan), options));
  plans.add(key, executable);
  device.count_plan();
  return FoundPlan{.executable = std::move(executable), .is_new = true};
}

absl::StatusOr<ExecutableHandle> find_executable(Device& device, const Request& request) {
  BRAZE_RETURN_IF_ERROR(read_modes());
  return thread_modes == 0 ? find_usual(device, request) : find_with_modes(device, request);
}

absl::Status run(const Executable& executable, const Request& request, Values& outputs,
                 std::optional<Executable::StepRunner> one_at_a_time) {
  Frame frame(executable.layout(), request.arguments, request.scalars);
  BRAZE_RETURN_IF_ERROR(executable.allocate(frame, outputs));
  BRAZE_RETURN_IF_ERROR(executable.run(frame, one_at_a_time));
  attach_checks(executable, request, frame, absl::MakeSpan(outputs));
  return absl::OkStatus();
}

absl::Status run(Device& device, const Request& request, Values& outputs) {
  outputs.resize(0);
  if (thread_modes != 0) [[unlikely]] {
    BRAZE_RETURN_IF_ERROR(read_modes());
    if (thread_modes != 0) return run_with_modes(device, request, outputs);
  }
  BRAZE_ASSIGN_OR_RETURN(const ExecutableHandle executable, find_usual(device, request));
  return run(*executable, request, outputs);
}

}  // namespace braze::runtime
