#include "runtime/execute/request.h"

#include "ir/attributes.h"
#include "ir/graph_key.h"
#include "ir/source_lines.h"

namespace braze::runtime {

WholeGraph::WholeGraph(const ir::Graph& graph) : graph_(graph), key_(ir::key_of(graph)) {}

ir::SourceLine WholeGraph::line(ir::NodeId origin) const { return ir::line_of(graph_, origin); }

std::vector<Argument> kept_arguments(absl::Span<const Value> values) {
  std::vector<Argument> arguments;
  arguments.reserve(values.size());
  for (const Value& value : values) arguments.push_back({.value = &value});
  return arguments;
}

ir::Graph graph_of(const Request& request) {
  ir::Graph graph = request.computation.graph();
  graph.scalars.assign(request.scalars.begin(), request.scalars.end());
  for (ir::Node& node : graph.nodes) {
    if (node.op != ir::Op::kParameter) continue;
    ir::ParameterInfo info = ir::parameter_info(node);
    const Argument& argument = request.arguments[info.number];
    info.alignment = argument.value->buffer.alignment();
    info.donated = argument.donated;
    node.attributes = info.attributes();
  }
  return graph;
}

}  // namespace braze::runtime
