#pragma once

#include "ir/graph.h"

namespace braze::passes {

// A program that wants only the gradients of written-out attention has no product of the weights
// and the values, by which attention is recognised. This adds one, with no reader, wherever the
// weights meet their cotangents in a sum. Only the attention's fusion can keep it alive.
ir::Graph add_missing_attention_results(ir::Graph graph);

}  // namespace braze::passes
