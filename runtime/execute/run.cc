#include "runtime/execute/run.h"

#include <cstring>

#include <algorithm>
#include "absl/container/fixed_array.h"
#include "absl/strings/str_cat.h"
#include "ir/library/descriptor.h"
#include "ir/loop_plan.h"
#include "runtime/compile/features.h"
#include "runtime/compile/planning.h"
#include "runtime/debug/debug_run.h"
#include "runtime/execute/output_checks.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace braze::runtime {
namespace {

// All that a plan depends on but its guards and its device: the graph, the options, whether memory
// is limited, and what each argument's buffer allows.
support::Digest plan_key(const Device& device, const Request& request, CompileOptions options) {
  constexpr size_t kInlineBytes = 1024;
  const support::Digest graph = request.computation.key();
  absl::FixedArray<char, kInlineBytes> bytes(sizeof(graph) + sizeof(options) +
                                             request.arguments.size() + 1);
  std::memcpy(bytes.data(), &graph, sizeof(graph));
  std::memcpy(bytes.data() + sizeof(graph), &options, sizeof(options));
  char* next = bytes.data() + sizeof(graph) + sizeof(options);
  for (const auto [value, donated] : request.arguments) {
    *next++ = static_cast<char>(value->buffer.alignment() * 2 + (donated ? 1 : 0));
  }
  *next = static_cast<char>(device.is_memory_limited());
  return support::Digest::of({bytes.data(), bytes.size()});
}

PlanCache& plans_for(Device& device, const Request& request) {
  return request.plans == nullptr ? device.plans() : *request.plans;
}

// Whether generated kernels could do the work of one of its calls.
bool has_optional_call(const ir::Plan& plan) {
  const auto is_optional = [](ir::Op op) {
    return kind(op) == ir::OpKind::kLibrary && ir::descriptor(op).optional_call.has_value();
  };
  return std::ranges::any_of(plan.graph.nodes, is_optional, &ir::Node::op) ||
         std::ranges::any_of(plan.loops,
                             [](const auto& loop) { return has_optional_call(loop->body); });
}

// Without the kind of call that `failure` blames, or else without any.
Machine without_optional_calls(Machine machine, const absl::Status& failure) {
  if (is_logging())
    log_line(absl::StrCat("generated kernels replace a library: ", failure.message()));
  machine.has_library = [had = machine.has_library,
                         blamed = blamed_call(failure)](ir::OptionalCall call) {
    return blamed && call != *blamed && had(call);
  };
  return machine;
}

absl::StatusOr<ExecutableHandle> make_executable(Device& device, const Request& request,
                                                 CompileOptions options, Machine machine) {
  const support::Stopwatch stopwatch;
  PlanCache& plans = plans_for(device, request);
  const support::Digest key = plan_key(device, request, options);
  // Scalars that have failed a guard vary, and each pattern of equal ones would need a plan.
  machine.shares_equal_scalars = !plans.contains(key);
  BRAZE_ASSIGN_OR_RETURN(ir::Plan plan, make_plan(graph_of(request), machine));
  if (is_logging()) log_new_plan(device, graph_of(request), plan, stopwatch.seconds());
  if (plan.graph.scalars.size() != request.scalars.size()) {
    return absl::InternalError("planning changed the number of scalars");
  }
  BRAZE_RETURN_IF_ERROR(check_features(
      plan, device, [&](ir::NodeId origin) { return request.computation.line(origin); }));
  const bool has_other_plan = has_optional_call(plan);
  absl::StatusOr<ExecutableHandle> executable =
      Executable::prepare(device, std::move(plan), options);
  if (executable.ok()) {
    plans.add(key, *executable);
    device.count_plan();
  } else if (has_other_plan && !absl::IsResourceExhausted(executable.status())) {
    return make_executable(device, request, options,
                           without_optional_calls(machine, executable.status()));
  }
  return executable;
}

// Whether a step may have overwritten an argument before a library call or an exchange failed.
bool may_have_overwritten(const ir::Plan& plan) {
  bool overwrites = false;
  for (const ir::Step& step : plan.steps) {
    if (overwrites && step.kind != ir::Step::Kind::kKernel && step.kind != ir::Step::Kind::kCopy)
      return true;
    overwrites |= std::ranges::any_of(step.outputs, [&](ir::NodeId id) {
      return plan.places[id].buffer >= 0 && plan.buffers[plan.places[id].buffer].parameter >= 0;
    });
    if (overwrites && step.kind == ir::Step::Kind::kLoop) return true;
  }
  return false;
}

// The run had all its memory, so a library has failed. The tensors that were to be computed stay
// pending, and must not be computed again from what is left of their inputs.
absl::Status recover(const Executable& failed, const Request& request, const absl::Status& failure,
                     Values& outputs) {
  const bool is_spoilt = may_have_overwritten(failed.plan());
  for (const auto [value, donated] : request.arguments) {
    if (is_spoilt && donated) spoil(const_cast<Value&>(*value));
  }
  if (!has_optional_call(failed.plan()) || absl::IsResourceExhausted(failure) ||
      absl::IsCancelled(failure))
    return failure;
  Device& device = failed.device();
  BRAZE_ASSIGN_OR_RETURN(const ExecutableHandle other,
                         make_executable(device, request, failed.options(),
                                         without_optional_calls(machine_of(device), failure)));
  outputs.clear();
  return is_spoilt ? failure : run(*other, request, outputs);
}

absl::StatusOr<ExecutableHandle> find_usual(Device& device, const Request& request) {
  const support::Digest key =
      plan_key(device, request, device.usual_options.load(std::memory_order_relaxed));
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
  const support::Digest key = plan_key(device, request, options);
  if (ExecutableHandle known = plans.find(key, request.scalars)) return FoundPlan{std::move(known)};

  BRAZE_ASSIGN_OR_RETURN(ExecutableHandle executable,
                         make_executable(device, request, options, machine_of(device)));
  return FoundPlan{.executable = std::move(executable), .is_new = true};
}

absl::StatusOr<ExecutableHandle> find_executable(Device& device, const Request& request) {
  BRAZE_RETURN_IF_ERROR(read_modes());
  return thread_modes == 0 ? find_usual(device, request) : find_with_modes(device, request);
}

absl::Status run(const Executable& executable, const Request& request, Values& outputs,
                 std::optional<StepRunner> one_at_a_time) {
  Frame frame(executable.layout(), request);
  BRAZE_RETURN_IF_ERROR(executable.allocate(frame, outputs));
  if (const absl::Status status = executable.run(frame, one_at_a_time); !status.ok()) [[unlikely]] {
    // Work is refused before it starts while the caller's stream is being captured.
    return executable.device().is_being_captured() ? status
                                                   : recover(executable, request, status, outputs);
  }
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
