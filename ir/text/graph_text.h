// Between graphs and their text, which syntax.h describes. Origins and source lines are left out.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/graph.h"
#include "ir/text/syntax.h"

namespace braze::ir {

// A few lines of nested calls could stand for any number of nodes. This many are more than fit in
// kMaxGraphTextBytes without calls.
inline constexpr int64_t kMaxInlinedNodes = int64_t{1} << 22;

GraphSyntax to_syntax(const Graph& graph);
std::string to_string(const Graph& graph);
std::string to_string(const Graph& graph, NodeId id);  // one node's line, without a line break

// Both verify the graph. Errors start with "line N: ".
absl::StatusOr<Graph> to_graph(const GraphSyntax& syntax);
absl::StatusOr<Graph> parse_graph(std::string_view text);

}  // namespace braze::ir
