#include "frontend/transforms/dataflow.h"

#include "frontend/transforms/rules.h"
#include "frontend/transforms/softmax_shifts.h"
#include "ir/library/loop.h"

namespace braze::frontend {
namespace {

using ir::NodeId;
using ir::Op;

bool can_carry(const ir::Type& type, Through through) {
  return through == Through::kValues || (ir::is_inexact(type.dtype) && type.size() > 0);
}

bool stops_derivatives(const ir::Graph& graph, const ir::Node& node) {
  return rules_of(graph, node).derivative == Derivative::kZero;
}

Marks dependent_results(const ir::Graph& graph, const ir::Node& node, Marks operands,
                        Through through) {
  const size_t count = node.result_types().size();
  if (!(any_marked(operands) || involves_other_ranks(graph, node, through)) ||
      (through == Through::kDerivatives && stops_derivatives(graph, node)))
    return Marks(count, false);
  if (!ir::is_loop(node.op)) return Marks(count, true);
  operands = dependent_parameters(ir::callee(graph, node).body, std::move(operands), through);
  // All the state depends on the number of steps.
  if (node.op == Op::kRepeat ? operands.back() : operands.front()) return Marks(count, true);
  operands.resize(count);
  return operands;
}

}  // namespace

bool involves_other_ranks(const ir::Graph& graph, const ir::Node& node, Through through) {
  if (node.op != Op::kCollective) return ir::has_effects(graph, node);
  return through == Through::kValues || ir::is_inexact(node.results[0].dtype);
}

bool is_parameter_in(const ir::Node& node, size_t first, size_t end) {
  if (node.op != Op::kParameter) return false;
  const auto number = static_cast<size_t>(ir::parameter_info(node).number);
  return number >= first && number < end;
}

ResultMarks::ResultMarks(const ir::Graph& graph) : firsts_(1) {
  for (const ir::Node& node : graph.nodes)
    firsts_.push_back(firsts_.back() + static_cast<int>(node.result_types().size()));
  marks_.resize(firsts_.back());
}

ResultMarks dependents(const ir::Graph& graph, const Marks& parameters, Through through) {
  ResultMarks marks(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.op == Op::kParameter) {
      if (parameters[ir::parameter_info(node).number]) marks.mark(id);
    } else if (node.op == Op::kResult) {
      if (marks(node.operands[0], ir::result_index(node))) marks.mark(id);
    } else {
      Marks operands;
      for (const NodeId operand : node.operands) operands.push_back(marks(operand));
      const Marks results = dependent_results(graph, node, std::move(operands), through);
      for (int i = 0; i < std::ssize(results); ++i) {
        if (results[i] && can_carry(node.result_types()[i], through)) marks.mark(id, i);
      }
    }
  }
  return marks;
}

Marks dependent_parameters(const ir::Graph& body, Marks parameters, Through through) {
  // Stopping once nothing is left to mark spares nested loops a second pass at each level.
  const auto could_grow = [&] {
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      if (!parameters[i] && can_carry(body[body.outputs[i]].type, through)) return true;
    }
    return false;
  };
  for (Marks before; parameters != before && could_grow();) {
    before = parameters;
    const ResultMarks marks = dependents(body, before, through);
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      if (marks(body.outputs[i])) parameters[i] = true;
    }
  }
  return parameters;
}

ResultMarks influences(const ir::Graph& graph, absl::Span<const NodeId> nodes) {
  ResultMarks marks(graph);
  const auto mark = [&](NodeId id) {
    if (can_carry(graph[id].type, Through::kDerivatives)) marks.mark(id);
  };
  std::ranges::for_each(nodes, mark);
  const Marks shifts = find_softmax_shifts(graph, nodes);
  for (NodeId id = graph.size(); id-- > 0;) {
    const ir::Node& node = graph[id];
    const Marks results = marks.of(id);
    if (!(any_marked(results) || involves_other_ranks(graph, node)) ||
        stops_derivatives(graph, node))
      continue;
    if (node.op == Op::kResult) {
      marks.mark(node.operands[0], ir::result_index(node));
      continue;
    }
    const size_t count = shifts[id] ? 1 : node.operands.size();
    const Marks operands =
        ir::is_loop(node.op) ? influencing_parameters(ir::callee(graph, node).body, results, count)
                             : Marks(count, true);
    for (size_t i = 0; i < count; ++i) {
      if (operands[i]) mark(node.operands[i]);
    }
  }
  return marks;
}

Marks influencing_parameters(const ir::Graph& body, Marks results, size_t count) {
  results.resize(count);
  std::optional<std::vector<NodeId>> outputs;
  while (outputs != marked_outputs(body, results)) {
    outputs = marked_outputs(body, results);
    const ResultMarks marks = influences(body, *outputs);
    for (NodeId id = 0; id < body.size(); ++id) {
      if (body[id].op == Op::kParameter && marks(id))
        results[ir::parameter_info(body[id]).number] = true;
    }
  }
  return results;
}

Marks ancestors(const ir::Graph& graph, absl::Span<const NodeId> nodes) {
  Marks marks(graph.size());
  for (const NodeId id : nodes) marks[id] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!marks[id]) continue;
    for (const NodeId operand : graph[id].operands) marks[operand] = true;
  }
  return marks;
}

std::vector<NodeId> marked_outputs(const ir::Graph& graph, const Marks& marks) {
  std::vector<NodeId> outputs;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    if (marks[i]) outputs.push_back(graph.outputs[i]);
  }
  return outputs;
}

}  // namespace braze::frontend
