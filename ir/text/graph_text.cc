#include "ir/text/graph_text.h"

#include <charconv>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "ir/attributes.h"
#include "ir/custom.h"
#include "ir/function.h"
#include "ir/source_lines.h"
#include "ir/verify.h"
#include "support/status.h"

namespace braze::ir {
namespace {

NodeSyntax syntax_of(const Node& node) {
  const absl::Span<const Type> types = node.result_types();
  return {.types = {types.begin(), types.end()},
          .op = std::string(name(node.op)),
          .operands = node.operands,
          .attributes = node.attributes};
}

// The text has one table of functions and one of sources, where each graph has its own.
class SyntaxWriter {
 public:
  GraphSyntax write(const Graph& graph) && {
    syntax_.main = body_of(graph);
    return std::move(syntax_);
  }

 private:
  BodySyntax body_of(const Graph& graph) {
    BodySyntax body{.scalars = graph.scalars, .guards = graph.guards, .outputs = graph.outputs};
    for (const Node& node : graph.nodes) {
      Dims& attributes = body.nodes.emplace_back(syntax_of(node)).attributes;
      if (attributes.empty()) continue;
      int64_t& number = attributes[kTableAttribute];
      if (has_function(node.op) && number >= 0 && number < std::ssize(graph.functions)) {
        number = number_of(*graph.functions[number]);
      } else if (is_custom(node.op) && number >= 0 && number < std::ssize(graph.sources)) {
        number = number_in(syntax_.sources, graph.sources[number]);
      }
    }
    return body;
  }

  int64_t number_of(const Function& function) {
    if (const auto found = numbers_.find(function.digest); found != numbers_.end()) {
      return found->second;
    }
    syntax_.functions.push_back(body_of(function.body));
    syntax_.functions.back().name = function.name;
    for (const Node& node : function.body.nodes) {
      if (function.body.lines.empty()) break;
      syntax_.functions.back().lines.push_back(line_of(function.body, node.origin));
    }
    return numbers_[function.digest] = std::ssize(syntax_.functions) - 1;
  }

  GraphSyntax syntax_;
  absl::flat_hash_map<support::Digest, int64_t> numbers_;
};

// Gives a graph its own numbers for the entries of a table of the whole text.
template <class Handle>
class Renumbering {
 public:
  Renumbering(const std::vector<Handle>& all, std::vector<Handle>& own) : all_(all), own_(own) {}

  // False if the node names no entry.
  bool renumber(Node& node) {
    if (node.attributes.empty()) return false;
    int64_t& number = node.attributes[kTableAttribute];
    if (number < 0 || number >= std::ssize(all_)) return false;
    const auto [entry, is_new] = numbers_.try_emplace(number, std::ssize(own_));
    if (is_new) own_.push_back(all_[number]);
    number = entry->second;
    return true;
  }

 private:
  const std::vector<Handle>& all_;
  std::vector<Handle>& own_;
  absl::flat_hash_map<int64_t, int64_t> numbers_;
};

// Checks only what make_function() relies on.
absl::StatusOr<Graph> graph_of(const BodySyntax& body, const std::vector<SourceHandle>& all_sources,
                               const std::vector<FunctionHandle>& all_functions) {
  Graph graph{
      .outputs = body.outputs, .scalars = body.scalars, .guards = body.guards, .lines = body.lines};
  Renumbering sources(all_sources, graph.sources);
  Renumbering functions(all_functions, graph.functions);
  int64_t inlined = 0;
  for (const NodeSyntax& text : body.nodes) {
    const auto error = [&](const auto&... pieces) {
      return error_at_line(text.line, absl::StrCat(pieces...));
    };
    const std::optional<Op> op = parse_op(text.op);
    if (!op) return error("expected an operation, found '", text.op.substr(0, 40), "'");
    Node node{.op = *op, .operands = text.operands, .attributes = text.attributes};
    if (text.types.size() == 1) {
      node.type = text.types[0];
    } else {
      node.results = text.types;
    }
    if (*op == Op::kParameter && node.attributes.size() != ParameterInfo::kCount) {
      return error("parameter: the number of attributes is wrong");
    }
    if (is_custom(*op) && !sources.renumber(node))
      return error(text.op, ": there is no such source");
    if (has_function(*op)) {
      if (!functions.renumber(node)) return error(text.op, ": no earlier function has this number");
      const Function& function = *graph.functions[call_attributes(node).function];
      if (function.call_depth > kMaxCallDepth) {
        return error("calls nest more than ", kMaxCallDepth, " deep");
      }
      inlined += function.inlined_size;
      if (inlined > kMaxInlinedNodes) {
        return error("the calls stand for more than ", kMaxInlinedNodes, " nodes");
      }
    }
    graph.add(std::move(node));
  }
  return graph;
}

// Outputs and guards are checked as they are read, so the verifier can only name a node: "%N: ".
absl::Status locate(const absl::Status& status, const BodySyntax& body) {
  const std::string message(status.message());
  NodeId id = 0;
  std::from_chars(message.data() + 1, message.data() + message.size(), id);
  return error_at_line(body.nodes[id].line, message.substr(message.find(' ') + 1));
}

}  // namespace

GraphSyntax to_syntax(const Graph& graph) { return SyntaxWriter().write(graph); }

std::string to_string(const Graph& graph) { return to_string(to_syntax(graph)); }

std::string to_string(const Graph& graph, NodeId id) { return to_string(syntax_of(graph[id]), id); }

absl::StatusOr<Graph> to_graph(const GraphSyntax& syntax) {
  std::vector<FunctionHandle> functions;
  for (const BodySyntax& function : syntax.functions) {
    BRAZE_ASSIGN_OR_RETURN(Graph body, graph_of(function, syntax.sources, functions));
    functions.push_back(make_function(function.name, std::move(body)));
  }
  BRAZE_ASSIGN_OR_RETURN(Graph graph, graph_of(syntax.main, syntax.sources, functions));
  if (const absl::Status status = verify(graph); !status.ok()) return locate(status, syntax.main);
  return graph;
}

absl::StatusOr<Graph> parse_graph(std::string_view text) {
  BRAZE_ASSIGN_OR_RETURN(const GraphSyntax syntax, parse_syntax(text));
  return to_graph(syntax);
}

}  // namespace braze::ir
