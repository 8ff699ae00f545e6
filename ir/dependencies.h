// Which of some nodes each output depends on. A fault spoils exactly those outputs.
#pragma once

#include <vector>

#include "absl/types/span.h"
#include "ir/graph.h"

namespace braze::ir {

// For each output, the ascending positions in `sources` of the nodes that it is or reads, however
// indirectly. `sources` ascends.
std::vector<std::vector<int>> sources_of_outputs(const Graph& graph,
                                                 absl::Span<const NodeId> sources);

}  // namespace braze::ir
