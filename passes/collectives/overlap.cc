#include "passes/collectives/overlap.h"

#include <algorithm>
#include <deque>

#include "ir/accesses.h"
#include "ir/library/collective.h"
#include "ir/views.h"

namespace braze::passes {
namespace {

using ir::NodeId;
using ir::Step;

// Above this, copying a value into a shared message costs more than a message of its own.
constexpr int64_t kSmallExchangeBytes = 256 << 10;
constexpr int64_t kMostSharedBytes = 4 << 20;
// An operand stays alive until its wait.
constexpr int64_t kMostBytesInFlight = 256 << 20;

int64_t exchanged_bytes(const ir::Graph& graph, const Step& step) {
  int64_t bytes = 0;
  for (const NodeId id : step.nodes)
    bytes += std::max(ir::bytes_given(graph, graph[id]), ir::bytes_taken(graph[id]));
  return bytes;
}

// Tokens only order the starts.
bool needs_result(const Step& step, const Step& start) {
  return std::ranges::any_of(start.nodes, [&](NodeId id) {
    return std::ranges::count(step.inputs, ir::exchanged_value(id)) > 0;
  });
}

// A start moves down to the next one, if nothing between them needs it.
std::vector<Step> share_starts(const ir::Graph& graph, std::vector<Step> steps) {
  const auto group_of = [&](const Step& step) {
    return ir::Exchange::of(graph[step.nodes[0]]).collective.group;
  };
  std::vector<Step> shared;
  std::optional<size_t> open;
  for (Step& step : steps) {
    if (open && (step.kind == Step::Kind::kLoop || needs_result(step, shared[*open]))) open.reset();
    if (graph[step.nodes[0]].op == ir::Op::kExchange) {
      step.kind = Step::Kind::kExchange;
      const bool is_small = exchanged_bytes(graph, step) <= kSmallExchangeBytes;
      if (open && is_small && group_of(step) == group_of(shared[*open])) {
        const Step& earlier = shared[*open];
        std::erase_if(step.inputs,
                      [&](NodeId id) { return std::ranges::count(earlier.outputs, id) > 0; });
        for (const auto list : {&Step::nodes, &Step::inputs, &Step::outputs})
          (step.*list).insert((step.*list).begin(), (earlier.*list).begin(), (earlier.*list).end());
        ir::sort_unique(step.inputs);
        shared.erase(shared.begin() + static_cast<ptrdiff_t>(*open));
      }
      open = shared.size();
      if (!is_small || exchanged_bytes(graph, step) > kMostSharedBytes) open.reset();
    }
    shared.push_back(std::move(step));
  }
  return shared;
}

Step wait_for(const ir::Graph& graph, const Step& start) {
  Step wait{.kind = Step::Kind::kWait, .nodes = start.nodes};
  for (const NodeId id : start.nodes) {
    wait.inputs.push_back(ir::behind_reshapes(graph, graph[id].operands[0]));
    if (ir::bytes_taken(graph[id]) > 0) wait.inputs.push_back(ir::exchanged_value(id));
  }
  ir::sort_unique(wait.inputs);
  return wait;
}

}  // namespace

void overlap_exchanges(ir::Plan& plan) {
  const ir::Graph& graph = plan.graph;
  if (std::ranges::count(graph.nodes, ir::Op::kExchange, &ir::Node::op) == 0) return;
  std::deque<Step> waits;
  int64_t in_flight = 0;
  const auto wait_while = [&](auto must) {
    for (; !waits.empty() && must(); waits.pop_front()) {
      in_flight -= exchanged_bytes(graph, waits.front());
      plan.steps.push_back(std::move(waits.front()));
    }
  };
  for (Step& step : share_starts(graph, std::exchange(plan.steps, {}))) {
    const bool starts = step.kind == Step::Kind::kExchange;
    wait_while([&] {
      return (starts && in_flight > kMostBytesInFlight) ||
             std::ranges::any_of(waits, [&](const Step& wait) { return needs_result(step, wait); });
    });
    if (starts) {
      waits.push_back(wait_for(graph, step));
      in_flight += exchanged_bytes(graph, step);
    }
    plan.steps.push_back(std::move(step));
  }
  wait_while([] { return true; });
}

}  // namespace braze::passes
