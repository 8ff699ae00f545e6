#include "passes/loops/idle_steps.h"

#include <algorithm>

#include "ir/attributes.h"
#include "ir/rewriter.h"
#include "ir/traffic.h"

namespace braze::passes {
namespace {

double seconds_of_step(const ir::Plan& body) {
  const ir::LoopTuning& tuning = body.target.tuning->loops;
  const double sms = body.target.sm_count;
  double seconds = 0;
  for (const ir::Step& step : body.steps) {
    double work = 0;
    for (const ir::Part& part : step.parts)
      work += static_cast<double>(part.group.domain.size()) * static_cast<double>(part.group.work);
    const auto bytes = static_cast<double>(ir::traffic_of(body, step).total());
    seconds += tuning.launch_seconds +
               std::max(bytes / (tuning.bytes_per_second_per_sm * tuning.cache_gain * sms),
                        work / (tuning.instructions_per_second_per_sm * sms));
  }
  return seconds;
}

}  // namespace

int64_t steps_for_each_test(const ir::Plan& body) {
  const ir::LoopTuning& tuning = body.target.tuning->loops;
  const auto is_fused = [](const ir::Step& step) { return !step.parts.empty(); };
  if (body.steps.empty() || !body.checks.empty() || !std::ranges::all_of(body.steps, is_fused))
    return 1;
  const auto affordable =
      static_cast<int64_t>(tuning.seconds_between_tests / seconds_of_step(body));
  return std::clamp<int64_t>(affordable, 1, tuning.max_steps_between_tests);
}

// The step's own readers of an output take the masked value too, so that only one is stored.
ir::Graph mask_body(const ir::Graph& body) {
  using ir::NodeId;
  ir::Rewriter rewriter(body);
  std::vector<NodeId> states;
  for (const NodeId output : body.outputs) {
    const ir::ParameterInfo info{.number = static_cast<int>(states.size()), .donated = true};
    states.push_back(rewriter.add(output, ir::parameter(body[output].type, info)));
  }
  std::vector<NodeId> outputs(states.size());
  for (NodeId id = 0; id < body.size(); ++id) {
    const ir::Node& node = body[id];
    const bool is_parameter = node.op == ir::Op::kParameter;
    const size_t number = is_parameter ? ir::parameter_info(node).number : states.size();
    const NodeId value =
        number < states.size() ? rewriter.replace(id, states[number]) : rewriter.copy(id);
    for (size_t state = 0; state < states.size(); ++state) {
      if (body.outputs[state] != id) continue;
      outputs[state] = value;
      if (state == number) continue;
      const NodeId goes_on =
          rewriter.add(id, {ir::Op::kBroadcast, {ir::DType::kBool, node.type.shape}, {states[0]}});
      outputs[state] =
          rewriter.add(id, {ir::Op::kSelect, node.type, {goes_on, value, states[state]}});
      if (!is_parameter) rewriter.replace(id, outputs[state]);
    }
  }
  ir::Graph masked = std::move(rewriter).finish();
  masked.outputs = std::move(outputs);
  return masked;
}

bool costs_no_more(const ir::Plan& masked, const ir::Plan& body) {
  return masked.steps.size() <= body.steps.size() &&
         seconds_of_step(masked) <=
             seconds_of_step(body) + body.target.tuning->loops.launch_seconds;
}

}  // namespace braze::passes
