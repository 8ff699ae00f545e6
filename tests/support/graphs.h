// Graphs written as text, for tests of the IR and of passes.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "ir/text/graph_text.h"
#include "ir/verify.h"
#include "passes/rewrite/dead_code.h"

namespace braze::test {

inline ir::Graph graph_of(std::string_view text) {
  absl::StatusOr<ir::Graph> graph = ir::parse_graph(text);
  if (!graph.ok()) throw std::invalid_argument(graph.status().ToString());
  return *std::move(graph);
}

// The live nodes as text, or what is wrong with the graph.
inline std::string listing(const ir::Graph& graph) {
  const absl::Status status = ir::verify(graph);
  return status.ok() ? ir::to_string(passes::remove_dead_nodes(graph)) : status.ToString();
}

// The same for a graph given as text, so that tests can name values and indent freely.
inline std::string listing(std::string_view text) { return listing(graph_of(text)); }

}  // namespace braze::test
