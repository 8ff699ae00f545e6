// Finds attention, and makes one operation of it that stores no scores.
#pragma once

#include "ir/graph.h"
#include "passes/machine.h"

namespace braze::passes {

// Inlines every call. Those of nn::attention are fused instead where a kernel can be generated,
// since their bodies take whole passes to keep hidden keys out, which the kernel does for nothing.
ir::Graph inline_or_fuse_calls(ir::Graph graph, const Machine& machine);

// For attention that is written out. Where it cannot be fused, a note says why.
ir::Graph fuse_attention(const ir::Graph& graph, const Machine& machine);

}  // namespace braze::passes
