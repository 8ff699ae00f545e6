#include "passes/checks.h"

#include "ir/dependencies.h"
#include "ir/library/descriptor.h"
#include "ir/loop_plan.h"

namespace braze::passes {

void find_uses_and_checks(ir::Plan& plan) {
  const ir::Graph& graph = plan.graph;
  std::vector<int> uses(graph.size());
  for (const ir::NodeId output : graph.outputs) ++uses[output];
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    for (const ir::NodeId operand : graph[id].operands) ++uses[operand];
    if (ir::is_loop(graph[id].op)) {
      plan.checks.insert(plan.checks.end(), ir::loop_of(plan, id).body.checks.size(), id);
    } else if (!ir::fault_text(graph[id]).empty()) {
      plan.checks.push_back(id);
    }
  }
  plan.has_one_use.resize(uses.size());
  for (size_t id = 0; id < uses.size(); ++id) plan.has_one_use[id] = uses[id] == 1;
  plan.output_checks = ir::sources_of_outputs(graph, plan.checks);
}

}  // namespace braze::passes
