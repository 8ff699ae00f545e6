#include "braze/interop.h"
#include "frontend/device/devices.h"
#include "frontend/program/destinations.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/linear_trace.h"
#include "runtime/execute/bound_run.h"
#include "support/status.h"

namespace braze {

using namespace frontend;

namespace {

// eval_into stores nothing, so two kinds of value are evaluated first. One is a held value that
// later evaluations are likely to need: a loop would otherwise recompute its state from step 0. The
// other is an output of a user's kernel that has several, which must all come from one launch.
void store_what_must_last(const Tensors& values) {
  for (const Tensor& value : values) check_same_device(values[0], value);
  Tensors lasting;
  {
    TraceLock lock;
    Walk walk;
    walk.start(values, lock);
    ReusedValues reuse;
    reuse.choose(walk, values);
    reuse.commit(walk);
    for (const Walk::Visit& visit : walk.visits()) {
      Node& node = *visit.node;
      const bool is_shared =
          node.op == ir::Op::kResult && node.operands[0]->op == ir::Op::kCustomKernel;
      if (visit.output || is_shared) lasting.push_back(handle_on(node));
    }
  }
  evaluate(lasting);
}

absl::Status compute_into(const Tensors& destinations, const Tensors& values) {
  const LinearTrace linear = linearize(values, LinearTrace::Outputs::kAsGiven);
  const Device device = values.empty() ? Device::cpu() : values[0].device();
  std::vector<runtime::Buffer> buffers = destination_buffers(destinations, linear.graph(), device);
  if (values.empty()) return absl::OkStatus();
  const std::vector<runtime::Value> parameters = sound_values(linear.parameters);
  const std::vector<runtime::Argument> arguments = runtime::kept_arguments(parameters);
  BRAZE_ASSIGN_OR_RETURN(
      const auto run,
      runtime::BoundRun::bind(open(device), {linear, arguments, linear.request().scalars},
                              std::move(buffers)));
  check(run->run());
  if (const std::optional<runtime::Check> failure = checked(run->take_failure()))
    throw_failure(*failure);
  return absl::OkStatus();
}

}  // namespace

void eval_into(const Tensors& destinations, const Tensors& values, Location location) {
  const Call call("eval_into", location);
  store_what_must_last(values);
  const absl::Status status = compute_into(destinations, values);
  if (!absl::IsResourceExhausted(status)) return check(status);
  evaluate(values);  // which can take several plans
  check(compute_into(destinations, values));
}

}  // namespace braze
