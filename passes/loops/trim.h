#pragma once

#include "ir/graph.h"

namespace braze::passes {

// Takes from each loop the state that nothing needs, such as a counter that the body ignores, and
// the captures that it does not read. State that never changes becomes a capture. Each would
// otherwise cost a kernel or a copy in every step.
ir::Graph trim_loops(ir::Graph graph);

}  // namespace braze::passes
