// Recognises matmul(softmax(scores), v), where the scores come from another product.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "passes/route/masks.h"

namespace braze::passes {

struct AttentionPattern {
  ir::NodeId scores = ir::kNoNode;  // the first product
  std::vector<ir::NodeId> between;  // from there to the second, which is not among them
  ir::Factor scale;
  bool causal = false;
  // At most one of these two.
  std::optional<Mask> mask;
  ir::NodeId bias = ir::kNoNode;
  std::string_view obstacle;  // why the steps on the scores have no fused form, or empty
  Guards guards;
};

// `id` is a kMatmul. The softmax subtracts the row's maximum, and may be computed in a wider type.
std::optional<AttentionPattern> match_attention(const ir::Graph& graph, ir::NodeId id);

}  // namespace braze::passes
