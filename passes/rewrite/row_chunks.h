#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// A product such as a language model's logits is far larger than anything that is kept of it. Where
// all the work on it goes row by row, or sums over the rows, as a cross-entropy and its gradients
// do, that work is done for one chunk of rows after another. `graph` has no dead nodes.
ir::Graph work_in_row_chunks(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
