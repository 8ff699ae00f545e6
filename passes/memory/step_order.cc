#include "passes/memory/step_order.h"

#include <algorithm>
#include <queue>
#include <tuple>

#include "ir/views.h"

namespace braze::passes {

using ir::NodeId;
using ir::Step;

void order_steps(ir::Plan& plan) {
  const ir::Graph& graph = plan.graph;
  std::vector<Step>& steps = plan.steps;
  std::vector<std::vector<int>> readers(graph.size());
  std::vector<int> readers_left(graph.size());
  std::vector<int> inputs_left(steps.size());
  using Entry = std::tuple<bool, NodeId, int>;  // has waited, last node, step
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
  const auto release = [&](int step) { ready.emplace(false, steps[step].nodes.back(), step); };
  for (int step = 0; step < std::ssize(steps); ++step) {
    for (const NodeId input : steps[step].inputs) {
      readers[input].push_back(step);
      ++readers_left[input];
      if (graph[input].op != ir::Op::kParameter) ++inputs_left[step];
    }
    if (inputs_left[step] == 0) release(step);
  }

  std::vector<Step> ordered;
  while (!ready.empty()) {
    const auto [has_waited, last_node, index] = ready.top();
    ready.pop();
    Step& step = steps[index];
    const bool would_copy = std::ranges::any_of(step.parts, [&](const ir::Part& part) {
      const ir::Member& member = part.group.members[0];
      return member.writes_in_place &&
             readers_left[ir::behind_reshapes(graph, graph[member.node].operands[0])] > 1;
    });
    if (would_copy && !has_waited) {
      ready.emplace(true, last_node, index);
      continue;
    }
    for (const NodeId input : step.inputs) --readers_left[input];
    for (const NodeId output : step.outputs) {
      for (const int reader : readers[output]) {
        if (--inputs_left[reader] == 0) release(reader);
      }
    }
    ordered.push_back(std::move(step));
  }
  steps = std::move(ordered);
}

}  // namespace braze::passes
