// Finds the stencils that read computed values, and makes their offsets known.
//
// A slice's offset is normally a run-time scalar, so that one plan serves a window that moves. But
// fusion can only see that two paths through a chain of stencils reach the same neighbour, and how
// wide a halo is, if it knows the offsets.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "ir/tuning.h"

namespace braze::passes {

inline bool is_window(const ir::Node& node) {
  return node.op == ir::Op::kSlice || node.op == ir::Op::kRoll;
}

// What a node is to a chain of stencils.
struct StencilRole {
  bool in_chain = false;
  // Of a pad or a concat that only adds a border: the operand that the border surrounds.
  ir::NodeId bordered = ir::kNoNode;
  // At how many positions the next stencil reads the node, and the same with the further reads that
  // mirrored borders add to the code.
  int taps = 0;
  int taps_with_borders = 0;
};

// Gives one role for each node. The offsets in each chain join Graph::fixed_slots, under guards.
std::vector<StencilRole> fix_stencil_offsets(ir::Graph& graph, const ir::StencilTuning& tuning);

}  // namespace braze::passes
