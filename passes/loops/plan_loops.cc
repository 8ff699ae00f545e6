#include "passes/loops/plan_loops.h"

#include <algorithm>

#include "ir/custom.h"
#include "ir/dependencies.h"
#include "ir/library/loop.h"
#include "passes/checks.h"
#include "passes/loops/idle_steps.h"
#include "passes/loops/rotation.h"
#include "passes/loops/schedules.h"
#include "support/status.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Step;

void start_results(const Graph& graph, const Node& node, ir::Loop& loop) {
  for (int state = 0; state < ir::state_count(node); ++state) {
    if (graph[node.operands[state]].op != Op::kUndefined) loop.starts.push_back({state});
  }
}

// `body` is the graph of the loop's plan.
absl::Status share_tests(const Graph& body, const Machine& machine, const Lowering& lower,
                         ir::Loop& loop) {
  const int64_t steps = steps_for_each_test(loop.body);
  if (steps == 1) return absl::OkStatus();
  BRAZE_ASSIGN_OR_RETURN(ir::Plan masked, make_plan(mask_body(body), machine, lower));
  const int64_t runs = steps - steps % rotate_buffers(masked).period;
  if (runs > 1 && costs_no_more(masked, loop.body)) {
    loop.body = std::move(masked);
    loop.runs_per_test = runs;
  }
  return absl::OkStatus();
}

absl::Status plan_step_by_step(Graph& graph, Machine machine, const Lowering& lower,
                               ir::Loop& loop) {
  const Node& node = graph[loop.node];
  if (ir::callee(graph, node).is_rolled) return absl::AbortedError("a rolled loop has no kernel");
  machine.is_in_loop = true;
  Graph body = ir::body_of(graph, node);
  for (Node& each : body.nodes) {
    if (each.op != Op::kParameter) continue;
    ir::ParameterInfo info{.number = ir::parameter_info(each).number};
    info.donated = info.number < ir::state_count(node);
    if (!info.donated) info.alignment = ir::alignment_of(graph, node.operands[info.number]);
    each.attributes = info.attributes();
  }
  BRAZE_ASSIGN_OR_RETURN(loop.body, make_plan(body, machine, lower));
  if (node.op == Op::kWhile) BRAZE_RETURN_IF_ERROR(share_tests(body, machine, lower, loop));
  const absl::Span<const int64_t> slots = ir::call_attributes(node).slots;
  loop.slots.assign(slots.begin(), slots.end());
  for (ir::Guard guard : loop.body.graph.guards) {
    guard.slot = static_cast<int>(slots[guard.slot]);
    if (guard.other_slot >= 0) guard.other_slot = static_cast<int>(slots[guard.other_slot]);
    graph.guards.push_back(guard);
  }
  start_results(graph, node, loop);
  return absl::OkStatus();
}

// The body's plan with the kernel as its one step, and a node of its own for each result.
ir::Plan kernel_plan(const Node& node, StepGraph step, const ir::Target& target) {
  ir::Plan body{.target = target, .graph = std::move(step.graph)};
  Graph& graph = body.graph;
  Step kernel;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::kParameter) kernel.nodes.push_back(id);
  }
  find_uses_and_checks(body);
  graph.outputs.resize(ir::state_count(node));
  const auto add_result = [&](int result, NodeId value) {
    const Node source = graph[value];
    graph.outputs[result] = graph.add({Op::kReshape, source.type, {value}, {}, source.origin});
  };
  for (const auto& carried : step.kernel.carried) {
    if (carried.result >= 0) add_result(carried.result, carried.next);
  }
  for (const auto& stream : step.kernel.streams) add_result(stream.result, stream.update);
  body.output_checks = ir::sources_of_outputs(graph, body.checks);
  kernel.outputs = graph.outputs;
  if (kernel.nodes.empty()) kernel.nodes = kernel.outputs;
  kernel.loop_kernel = std::make_shared<const ir::LoopKernel>(std::move(step.kernel));
  body.steps.push_back(std::move(kernel));
  return body;
}

void place_kernel_buffers(ir::Plan& body) {
  Step& step = body.steps[0];
  body.places.resize(body.graph.size());
  for (const ir::Binding& binding : step.launches[0].parts[0].bindings) {
    if (binding.kind != ir::Binding::Kind::kBuffer) continue;
    const Node& node = body.graph[static_cast<NodeId>(binding.value)];
    const bool is_input = node.op == Op::kParameter;
    if (is_input) step.inputs.push_back(static_cast<NodeId>(binding.value));
    body.places[binding.value].buffer = static_cast<int>(body.buffers.size());
    body.buffers.push_back({node.type.bytes(), is_input ? ir::parameter_info(node).number : -1});
  }
}

// Time tiles run many times, so the state comes from memory, and the count from a slot.
void take_state_from_memory(StepGraph& step, ir::Loop& loop) {
  for (ir::LoopKernel::Carried& carried : step.kernel.carried) {
    carried.initial = carried.value;
    step.graph.nodes[carried.value].attributes =
        ir::ParameterInfo{.number = carried.result, .donated = true}.attributes();
  }
  const auto add_number = [&](int64_t& slot, int64_t value) {
    slot = std::ssize(step.slots);
    step.slots.push_back(ir::kNoSlot);
    step.kernel.strides.push_back(0);
    step.graph.scalars.push_back(value);
    return step.graph.add({Op::kScalar, {ir::DType::kI64}, {}, {slot}});
  };
  step.kernel.count = add_number(loop.steps_slot, loop.steps_per_run);
  if (std::ranges::any_of(step.graph.nodes,
                          [&](const Node& node) { return step.advances(node); })) {
    step.kernel.first_step = add_number(loop.first_step_slot, 0);
  }
}

absl::Status plan_kernel(Graph& graph, LoopSchedule schedule, const ir::Target& target,
                         const Lowering& lower, ir::Loop& loop) {
  const Node& node = graph[loop.node];
  StepGraph& step = schedule.step;
  BRAZE_RETURN_IF_ERROR(ir::check_custom_nodes(step.graph, target));
  loop.is_one_kernel = schedule.steps_per_run == 0;
  start_results(graph, node, loop);
  if (loop.is_one_kernel) {
    std::erase_if(loop.starts, [&](const ir::Loop::Start& start) {
      return std::ranges::count(step.kernel.streams, start.state,
                                &ir::LoopKernel::Stream::result) == 0;
    });
    for (ir::Loop::Start& start : loop.starts) {
      start.may_overwrite = std::ranges::count(schedule.unshared_results, start.state) == 0;
    }
  } else {
    loop.steps_per_run = schedule.steps_per_run;
    take_state_from_memory(step, loop);
  }
  if (ir::callee(graph, node).is_rolled) step.graph.lines = graph.lines;
  loop.slots = step.slots;
  const std::vector<ir::Guard> guards = std::move(step.guards);
  loop.body = kernel_plan(node, std::move(step), target);
  BRAZE_RETURN_IF_ERROR(lower(loop.body, loop.body.steps[0]));
  place_kernel_buffers(loop.body);
  graph.guards.insert(graph.guards.end(), guards.begin(), guards.end());
  return absl::OkStatus();
}

absl::StatusOr<ir::Loop> plan_loop(Graph& graph, NodeId id, const Machine& machine,
                                   const Lowering& lower) {
  LoopSchedule schedule = schedule_loop(graph, graph[id], machine.target, WithBlockRows::kYes);
  Obstacle obstacle = schedule.obstacle;
  if (obstacle.empty()) {
    ir::Loop loop{.node = id};
    absl::Status status = plan_kernel(graph, std::move(schedule), machine.target, lower, loop);
    if (status.ok()) return loop;
    if (!absl::IsOutOfRange(status)) return status;
    obstacle = "the kernel would be too large";
  }
  ir::Loop loop{.node = id, .why_not_one_kernel = obstacle};
  BRAZE_RETURN_IF_ERROR(plan_step_by_step(graph, machine, lower, loop));
  return loop;
}

// The operands that the loop's step takes from memory.
std::vector<NodeId> read_operands(const ir::Plan& plan, const ir::Loop& loop) {
  const Node& node = plan.graph[loop.node];
  std::vector<NodeId> operands;
  operands.reserve(node.operands.size());
  for (const ir::Loop::Start& start : loop.starts) operands.push_back(node.operands[start.state]);
  for (const ir::Buffer& buffer : loop.body.buffers) {
    if (buffer.parameter >= (loop.is_one_kernel ? 0 : ir::state_count(node))) {
      operands.push_back(node.operands[buffer.parameter]);
    }
  }
  if (!loop.is_one_kernel && node.op == Op::kRepeat && !ir::has_known_count(plan.graph, node)) {
    operands.push_back(ir::count_operand(node));
  }
  for (NodeId& id : operands) id = ir::behind_reshapes(plan.graph, id);
  return operands;
}

// From the numbers of the body's plan to those of the outer one.
ir::Binding outer_binding(const ir::Plan& plan, const ir::Loop& loop, ir::Binding binding) {
  using enum ir::Binding::Kind;
  const Graph& body = loop.body.graph;
  switch (binding.kind) {
    case kScalar:
      if (loop.slots[binding.value] != ir::kNoSlot) return {kScalar, loop.slots[binding.value]};
      return {kLiteral, static_cast<int64_t>(body.scalars[binding.value])};
    case kBuffer: {
      if (const Node& node = body[static_cast<NodeId>(binding.value)]; node.op == Op::kParameter) {
        const NodeId operand = plan.graph[loop.node].operands[ir::parameter_info(node).number];
        return {kBuffer, ir::behind_reshapes(plan.graph, operand)};
      }
      const auto result = std::ranges::find(body.outputs, binding.value) - body.outputs.begin();
      return {kBuffer, ir::result_node(plan.graph, loop.node, static_cast<int>(result))};
    }
    case kFault:
      return {kFault, ir::first_check(plan, loop.node) + binding.value};
    case kLiteral:
    case kScratch:
    case kArrivalCounters:
      return binding;
  }
  support::unreachable();
}

bool is_loop_step(const ir::Plan& plan, const Step& step) {
  return ir::is_loop(plan.graph[step.nodes.front()].op);
}

}  // namespace

absl::Status plan_loops(ir::Plan& plan, const Machine& machine, const Lowering& lower) {
  for (NodeId id = 0; id < plan.graph.size(); ++id) {
    if (!ir::is_loop(plan.graph[id].op)) continue;
    BRAZE_ASSIGN_OR_RETURN(ir::Loop loop, plan_loop(plan.graph, id, machine, lower));
    if (!loop.is_one_kernel) loop.rotation = rotate_buffers(loop.body);
    for (const ir::Note& note : loop.body.graph.notes) {
      plan.graph.notes.push_back({plan.graph[id].origin, note.text});
    }
    plan.loops.push_back(std::make_shared<const ir::Loop>(std::move(loop)));
  }
  return absl::OkStatus();
}

void drop_unread_operands(ir::Plan& plan) {
  if (plan.loops.empty()) return;
  std::vector<bool> is_read(plan.graph.size());
  for (const NodeId output : plan.graph.outputs)
    is_read[ir::behind_reshapes(plan.graph, output)] = true;
  std::vector<Step> kept;
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    if (is_loop_step(plan, *step)) {
      const std::vector<NodeId> read = read_operands(plan, ir::loop_of(plan, step->nodes.front()));
      std::erase_if(step->inputs, [&](NodeId id) { return std::ranges::count(read, id) == 0; });
    }
    if (step->inputs.empty() &&
        std::ranges::none_of(step->outputs, [&](NodeId id) { return is_read[id]; })) {
      continue;
    }
    for (const NodeId input : step->inputs) is_read[input] = true;
    kept.push_back(std::move(*step));
  }
  plan.steps.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  std::erase_if(plan.reasons, [&](const ir::StoreReason& reason) { return !is_read[reason.node]; });
}

void make_loop_steps(ir::Plan& plan) {
  for (Step& step : plan.steps) {
    if (!is_loop_step(plan, step)) continue;
    const ir::Loop& loop = ir::loop_of(plan, step.nodes.front());
    step.kind = loop.is_one_kernel ? Step::Kind::kKernel : Step::Kind::kLoop;
    step.scratch_bytes = loop.rotation.scratch_bytes;
    if (!loop.is_one_kernel) continue;
    step.loop_kernel = loop.body.steps[0].loop_kernel;
    step.launches = loop.body.steps[0].launches;
    for (ir::Binding& binding : step.launches[0].parts[0].bindings) {
      binding = outer_binding(plan, loop, binding);
    }
  }
}

}  // namespace braze::passes
