// Which of some nodes each output depends on. A fault spoils exactly those outputs.
#pragma once

#include <vector>

#include "absl/types/span.h"
#include "ir/graph.h"

namespace braze::ir {

// For each output, the ascending positions in `sources` of the nodes that it is or reads, however
// indirectly. `sources` ascends, and may repeat a node.
std::vector<std::vector<int>> sources_of_outputs(const Graph& graph,
                                                 absl::Span<const NodeId> sources);

// About what fraction of an operand's elements is needed. `before` is what its other readers need,
// and `needed` the fraction of this reader, which has `size` elements.
float needed_of_operand(float before, Op op, float needed, int64_t size, int64_t operand_size);

}  // namespace braze::ir
