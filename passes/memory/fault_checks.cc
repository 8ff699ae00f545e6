#include "passes/memory/fault_checks.h"

#include <algorithm>

#include "passes/route/route.h"

namespace braze::passes {
namespace {

bool can_fault(const ir::Node& node) {
  if (kind(node.op) == ir::OpKind::kLibrary) return raises_fault(node);
  return (node.op == ir::Op::kGather || kind(node.op) == ir::OpKind::kScatter) &&
         std::ranges::count(node.attributes, ir::kIndexed) > 0;
}

// A set of checks. Nodes share the sets of their operands, so the usual graph has few.
struct CheckSet {
  int check = -1;
  absl::InlinedVector<int, 2> subsets;
  int last_visitor = -1;
};

}  // namespace

void collect_checks(ir::Plan& plan) {
  const ir::Graph& graph = plan.graph;
  std::vector<CheckSet> sets(1);
  std::vector<int> set_of(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    CheckSet set;
    for (const ir::NodeId operand : graph[id].operands) {
      const int subset = set_of[operand];
      if (subset != 0 && (set.subsets.empty() || set.subsets.back() != subset)) {
        set.subsets.push_back(subset);
      }
    }
    if (can_fault(graph[id])) {
      set.check = static_cast<int>(plan.checks.size());
      plan.checks.push_back(id);
    } else if (set.subsets.size() <= 1) {
      set_of[id] = set.subsets.empty() ? 0 : set.subsets[0];
      continue;
    }
    set_of[id] = static_cast<int>(sets.size());
    sets.push_back(std::move(set));
  }

  for (int output = 0; output < std::ssize(graph.outputs); ++output) {
    std::vector<int>& checks = plan.output_checks.emplace_back();
    std::vector<int> pending = {set_of[graph.outputs[output]]};
    while (!pending.empty()) {
      CheckSet& set = sets[pending.back()];
      pending.pop_back();
      if (std::exchange(set.last_visitor, output) == output) continue;
      if (set.check >= 0) checks.push_back(set.check);
      pending.insert(pending.end(), set.subsets.begin(), set.subsets.end());
    }
    std::ranges::sort(checks);
  }
}

}  // namespace braze::passes
