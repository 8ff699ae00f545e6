#include "frontend/program/saved_graph.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "frontend/program/upgrades.h"
#include "ir/attributes.h"
#include "ir/function.h"
#include "ir/text/graph_text.h"
#include "support/status.h"

namespace braze::frontend {
namespace {

std::vector<ir::NodeSyntax*> all_nodes(ir::GraphSyntax& syntax) {
  std::vector<ir::NodeSyntax*> nodes;
  for (ir::BodySyntax& function : syntax.functions) {
    for (ir::NodeSyntax& node : function.nodes) nodes.push_back(&node);
  }
  for (ir::NodeSyntax& node : syntax.main.nodes) nodes.push_back(&node);
  return nodes;
}

// From the current format to the text of the IR.
absl::Status convert_to_ir(ir::GraphSyntax& syntax) {
  if (!syntax.main.guards.empty())
    return absl::InvalidArgumentError("a saved program cannot hold guards");
  for (ir::NodeSyntax* node : all_nodes(syntax)) {
    const std::optional<ir::Op> op = ir::parse_op(node->op);
    if (op && !ir::is_saved(*op))
      return ir::error_at_line(node->line, "a saved program cannot hold " + node->op);
    if (op != ir::Op::kParameter) continue;
    if (node->attributes.size() != 1)
      return ir::error_at_line(node->line, "parameter: the number of attributes is wrong");
    const int64_t number = node->attributes[0];
    node->attributes = ir::ParameterInfo().attributes();
    node->attributes[0] = number;  // the verifier checks its range
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> saved_text(const ir::Graph& graph, FunctionLines* lines) {
  if (ir::inlined_size(graph) > ir::kMaxInlinedNodes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the program is above the limit of ", ir::kMaxInlinedNodes, " operations"));
  }
  ir::GraphSyntax syntax = ir::to_syntax(graph);
  for (ir::NodeSyntax* node : all_nodes(syntax)) {
    const std::optional<ir::Op> op = ir::parse_op(node->op);
    if (!op || !ir::is_saved(*op))
      return absl::InvalidArgumentError("a saved program cannot hold " + node->op);
    if (op == ir::Op::kParameter) node->attributes.resize(1);
  }
  for (ir::BodySyntax& function : syntax.functions) {
    if (lines != nullptr) lines->push_back(std::move(function.lines));
  }
  std::string text = ir::to_string(syntax);
  if (text.size() > ir::kMaxGraphTextBytes) {
    return absl::InvalidArgumentError("the program's graph is above the limit of 64 MiB of text");
  }
  return text;
}

absl::StatusOr<ir::Graph> load_graph(std::string_view text, int version,
                                     const FunctionLines& lines) {
  BRAZE_ASSIGN_OR_RETURN(ir::GraphSyntax syntax, ir::parse_syntax(text));
  for (size_t i = 0; i < std::min(lines.size(), syntax.functions.size()); ++i)
    syntax.functions[i].lines = lines[i];
  std::vector<int> text_lines;
  text_lines.reserve(syntax.main.nodes.size());
  for (const ir::NodeSyntax& node : syntax.main.nodes) text_lines.push_back(node.line);
  for (; version < kFormatVersion; ++version) BRAZE_RETURN_IF_ERROR(upgrade(syntax, version));
  BRAZE_RETURN_IF_ERROR(convert_to_ir(syntax));
  BRAZE_ASSIGN_OR_RETURN(ir::Graph graph, ir::to_graph(syntax));
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    graph.nodes[id].origin = static_cast<ir::NodeId>(
        std::ranges::lower_bound(text_lines, syntax.main.nodes[id].line) - text_lines.begin());
  }
  return graph;
}

}  // namespace braze::frontend
