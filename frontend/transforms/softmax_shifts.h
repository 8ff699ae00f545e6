// A softmax that is written out subtracts each row's maximum, which has no effect on its result.
// Differentiating that would take several more passes over the rows, only to add up to 0.
#pragma once

#include "frontend/transforms/dataflow.h"

namespace braze::frontend {

// By node: whether it is such a subtraction. Besides their readers in the graph, `results` are read
// from outside.
Marks find_softmax_shifts(const ir::Graph& graph, absl::Span<const ir::NodeId> results);

}  // namespace braze::frontend
