#include "frontend/transforms/rules.h"

#include "frontend/transforms/rules/families.h"

namespace braze::frontend {

const Rules* find_rules(ir::Op op) {
  static const auto* const kTable = [] {
    auto* table = new std::vector<const Rules*>(ir::kOps.size());
    for (const absl::Span<const Rules> family :
         {elementwise_rules(), view_rules(), indexing_rules(), reduction_rules(), linalg_rules(),
          signal_rules(), collective_rules(), other_rules()}) {
      for (const Rules& row : family) (*table)[static_cast<size_t>(row.op)] = &row;
    }
    return table;
  }();
  return (*kTable)[static_cast<size_t>(op)];
}

const Rules& rules_of(const ir::Graph& graph, const ir::Node& node) {
  const Rules* rules = nullptr;
  if (node.op == ir::Op::kCall) {
    rules = find_composite_rules(graph, node);
    if (rules == nullptr) rules = find_complex_rules(graph, node);
    if (rules == nullptr) rules = find_wrapper_rules(graph, node);
  }
  return rules != nullptr ? *rules : *find_rules(node.op);
}

}  // namespace braze::frontend
