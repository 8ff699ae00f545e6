// Recognises softmax(logits) @ values, where the logits are any elementwise function of another
// product, the scores. The division by the softmax's sum may come before or after the product.
#pragma once

#include <optional>
#include <vector>

#include "passes/route/match.h"

namespace braze::passes {

struct AttentionPattern {
  ir::NodeId scores = ir::kNoNode;        // the first product
  ir::NodeId product = ir::kNoNode;       // the second
  ir::NodeId exponentials = ir::kNoNode;  // of the softmax, and their sum
  ir::NodeId total = ir::kNoNode;
  ir::NodeId sinks = ir::kNoNode;  // a column that joins the softmax, and is then dropped
  // What depends on the scores, in order, from those up to the softmax's input.
  std::vector<ir::NodeId> logits;
  std::vector<ir::NodeId> between;  // all from the scores to the result, which is not among them
  Guards guards;
};

// `id` is the result. The softmax subtracts the row's maximum, and may be computed in a wider type.
std::optional<AttentionPattern> match_attention(const ir::Graph& graph, ir::NodeId id);

}  // namespace braze::passes
