// Complex numbers end here, so that no later pass and no kernel knows of them.
#pragma once

#include "ir/graph.h"
#include "passes/machine.h"

namespace braze::passes {

// A stored complex value becomes a real one with a further last axis of two, which has the same
// bytes. Any other becomes its two parts. Also expands each kFft, in the bodies of loops too.
ir::Graph expand_complex(ir::Graph graph, const Machine& machine);

// Makes a kInterleave of each concat of pairs that has to be stored. Its kernel then computes both
// elements at one point, so they share their work, and no lane selects between them.
ir::Graph interleave_stored_pairs(ir::Graph graph);

}  // namespace braze::passes
