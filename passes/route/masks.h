// Recognises the masks that attention applies to its scores.
#pragma once

#include <optional>

#include "passes/route/match.h"

namespace braze::passes {

// select(condition, kept, fill), or the same the other way round, with a very negative fill.
struct Mask {
  ir::NodeId kept = ir::kNoNode;
  ir::NodeId condition = ir::kNoNode;
  bool keeps_where_true = true;
  double fill = 0;
};

// Each adds guards on the scalars that it read, if it succeeds.
std::optional<Mask> match_mask(const ir::Graph& graph, ir::NodeId id, Guards& guards);
// Whether the mask keeps column j of row i exactly where j <= i, by a comparison of positions.
bool is_causal(const ir::Graph& graph, const Mask& mask, Guards& guards);
// Whether the node is a view or a cast of floats that leaves each matrix as it is, and so a mask
// causal.
bool keeps_matrices(const ir::Graph& graph, ir::NodeId id);

// Whether adding `id` is such a mask: it is 0 where j <= i, and very negative elsewhere.
bool is_causal_bias(const ir::Graph& graph, ir::NodeId id, Guards& guards);

}  // namespace braze::passes
