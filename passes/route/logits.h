// Takes attention's logits apart, into what its kernels do for nothing and the rest.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "ir/library/layout.h"
#include "passes/route/match.h"

namespace braze::passes {

// where(mask and causal, rest * scale, -infinity). All are nodes of the new graph.
struct Logits {
  ir::NodeId scores = ir::kNoNode;  // a kScores
  ir::NodeId rest = ir::kNoNode;    // an f32 function of those
  ir::Factor scale;
  ir::NodeId mask = ir::kNoNode;  // of the scores' shape, if there is one
  bool is_causal = false;
  ir::NodeId sinks = ir::kNoNode;  // see ir::FusedAttention::kSinks

  [[nodiscard]] bool is_plain() const {
    return rest == scores && mask == ir::kNoNode && sinks == ir::kNoNode;
  }
};

// `chain` is what depends on the scores, in order, from the kScores up to the logits. Whatever its
// dtypes are, the rest is computed in f32.
Logits split_logits(Replacement& out, absl::Span<const ir::NodeId> chain);

// The last of such a chain in f32, with the shape of the kScores that `wide` has for its sources.
// It skips the roundings to half types, and divides by a number by multiplying.
ir::NodeId widen_chain(Replacement& out, absl::Span<const ir::NodeId> chain,
                       absl::flat_hash_map<ir::NodeId, ir::NodeId> wide, Guards& guards);

// `mask` and causal, or no node.
ir::NodeId whole_mask(Replacement& out, const Logits& logits);

// The f32[] that the factor is.
ir::NodeId value_of(Replacement& out, const ir::Factor& factor);

}  // namespace braze::passes
