// The graph of a saved program. Its format is versioned apart from the IR: it is the grammar of
// ir/text/syntax.h with only the ops that are marked kSaved, no guards, and nothing about buffers.
//
// To change what a saved op means, raise kFormatVersion, add a step from the last version to
// upgrades.cc, and add fixtures of the new version.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/graph.h"

namespace braze::frontend {

inline constexpr int kFormatVersion = 2;

// For each function of the text, a line for each node or none at all.
using FunctionLines = std::vector<std::vector<ir::SourceLine>>;

// Fails if the graph is too large to be loaded again.
absl::StatusOr<std::string> saved_text(const ir::Graph& graph, FunctionLines* lines = nullptr);

// Upgrades and verifies a graph of any version up to kFormatVersion. Each node's origin is the
// position in the text of the node that it comes from.
absl::StatusOr<ir::Graph> load_graph(std::string_view text, int version,
                                     const FunctionLines& lines = {});

}  // namespace braze::frontend
