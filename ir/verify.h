// Checks a graph against the rules of ir/op.h.
#pragma once

#include "absl/status/status.h"
#include "ir/graph.h"

namespace braze::ir {

// Takes any graph, however malformed, and names the first node that breaks a rule. With its own
// scalars, a graph that passes reads and writes nothing out of bounds.
absl::Status verify(const Graph& graph);

}  // namespace braze::ir
