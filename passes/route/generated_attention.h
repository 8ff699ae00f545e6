// Writes attention as a kFusedAttention, with the table of the tiles that its mask hides.
#pragma once

#include <string_view>

#include "ir/contraction.h"
#include "ir/target.h"
#include "passes/route/logits.h"

namespace braze::passes {

// All are nodes of the new graph, with the same batch axes, and a row for each query or key.
struct AttentionOperands {
  ir::NodeId queries;
  ir::NodeId keys;
  ir::NodeId values;
};

// With all the batch axes as one.
ir::Dims three_axes(const ir::Dims& shape);
// The rows and the keys of a tile on a CPU, in a kernel with so many matrices of scores.
std::pair<int64_t, int64_t> lane_tile(int64_t rows, int64_t head, int scores,
                                      const ir::Target& target);

// Why no kernel can be generated, as a sentence for explain(), or nothing.
std::string_view obstacle_to_generating(const ir::Graph& graph, const AttentionOperands& operands,
                                        const ir::Target& target);

// `masking` counts if the logits have a mask. `has_key` is the mask of Masking::kAdded, or no node.
ir::NodeId generate_attention(Replacement& out, const AttentionOperands& operands,
                              const Logits& logits, ir::FusedAttention::Masking masking,
                              ir::NodeId has_key, const ir::Target& target);

// Where the heads of a result are next moved behind its rows, the kernel writes them there.
ir::Graph fold_head_permutations(const ir::Graph& graph);

}  // namespace braze::passes
