#include "passes/memory/step_order.h"

#include <algorithm>
#include <queue>
#include <tuple>

#include "ir/steps.h"
#include "ir/views.h"
#include "passes/memory/stretches.h"

namespace braze::passes {

using ir::NodeId;
using ir::Step;

namespace {

// A step that adds more than this to the live temporaries waits for its first reader.
constexpr int64_t kLargeGrowth = 1 << 20;

// The node at which each step is due. Steps are in an order that can run.
std::vector<NodeId> due_nodes(const ir::Plan& plan) {
  const ir::Graph& graph = plan.graph;
  std::vector<NodeId> first_readers(graph.size(), graph.size());
  std::vector<NodeId> due(plan.steps.size());
  for (size_t index = due.size(); index-- > 0;) {
    const Step& step = plan.steps[index];
    int64_t growth = 0;
    NodeId first_reader = graph.size();
    for (const NodeId output : step.outputs) {
      growth += graph[output].op == ir::Op::kPiece ? 0 : graph[output].type.bytes();
      first_reader = std::min(first_reader, first_readers[output]);
    }
    for (const NodeId input : step.inputs) {
      if (graph[input].op != ir::Op::kParameter) growth -= graph[input].type.bytes();
    }
    const bool can_wait = growth > kLargeGrowth && first_reader < graph.size();
    // A piece need not wait for the others, and may be all that keeps a large tensor alive.
    const ir::Node& last = graph[step.nodes.back()];
    const bool is_excerpt = last.op == ir::Op::kPiece && growth < -kLargeGrowth;
    due[index] = can_wait     ? first_reader
                 : is_excerpt ? ir::behind_reshapes(graph, last.operands[0])
                              : step.nodes.back();
    for (const NodeId input : step.inputs)
      first_readers[input] = std::min(first_readers[input], due[index]);
  }
  return due;
}

// Other work should stand between the start of an exchange and the first use of its result.
enum class Urgency : uint8_t { kEarly, kInTurn, kLate };

std::vector<Urgency> urgencies(const ir::Plan& plan) {
  const ir::Graph& graph = plan.graph;
  std::vector<Urgency> result(plan.steps.size(), Urgency::kInTurn);
  std::vector<bool> is_sent(graph.size());
  const auto has_arrived = [&](NodeId id) {
    return id > 0 && graph[id - 1].op == ir::Op::kExchange;
  };
  for (size_t index = result.size(); index-- > 0;) {
    const Step& step = plan.steps[index];
    const bool sends = graph[step.nodes[0]].op == ir::Op::kExchange;
    if (sends) is_sent[ir::behind_reshapes(graph, graph[step.nodes[0]].operands[0])] = true;
    if (sends || std::ranges::any_of(step.outputs, [&](NodeId id) { return is_sent[id]; }))
      result[index] = Urgency::kEarly;
    if (std::ranges::any_of(step.inputs, has_arrived)) result[index] = Urgency::kLate;
  }
  return result;
}

}  // namespace

void order_steps(ir::Plan& plan) {
  const std::vector<NodeId> due = due_nodes(plan);
  const std::vector<int> stretches = stretches_of(plan.graph);
  const std::vector<Urgency> urgency = urgencies(plan);
  const ir::Graph& graph = plan.graph;
  std::vector<Step>& steps = plan.steps;
  std::vector<std::vector<int>> readers(graph.size());
  std::vector<int> readers_left(graph.size());
  std::vector<int> inputs_left(steps.size());
  using Entry = std::tuple<int, Urgency, NodeId, int>;  // stretch, urgency, due node, step
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
  const auto release = [&](int step) {
    ready.emplace(stretches[due[step]], urgency[step], due[step], step);
  };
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
    const auto [stretch, how_urgent, due_node, index] = ready.top();
    ready.pop();
    Step& step = steps[index];
    const bool would_copy = std::ranges::any_of(
        ir::changed_in_place(graph, step), [&](NodeId base) { return readers_left[base] > 1; });
    if (would_copy && how_urgent != Urgency::kLate) {
      ready.emplace(stretch, Urgency::kLate, due_node, index);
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
