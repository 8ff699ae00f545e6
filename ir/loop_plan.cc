#include "ir/loop_plan.h"

#include <algorithm>

#include "ir/library/loop.h"

namespace braze::ir {

const Loop& loop_of(const Plan& plan, NodeId node) {
  return **std::ranges::lower_bound(plan.loops, node, {}, &Loop::node);
}

const Loop* loop_of(const Plan& plan, const Step& step) {
  const bool has_loop = !step.nodes.empty() && is_loop(plan.graph[step.nodes[0]].op);
  return has_loop ? &loop_of(plan, step.nodes[0]) : nullptr;
}

int first_check(const Plan& plan, NodeId node) {
  return static_cast<int>(std::ranges::lower_bound(plan.checks, node) - plan.checks.begin());
}

CheckedNode checked_node(const Plan& plan, int check) {
  const NodeId id = plan.checks[check];
  const Node& node = plan.graph[id];
  if (!is_loop(node.op)) return {&node, nullptr};
  const Plan& body = loop_of(plan, id).body;
  CheckedNode inner = checked_node(body, check - first_check(plan, id));
  if (inner.lines == nullptr && !callee(plan.graph, node).is_rolled) inner.lines = &body.graph;
  return inner;
}

}  // namespace braze::ir
