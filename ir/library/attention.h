// Fused attention, as a library takes it.
#pragma once

#include <string>

#include "ir/library/layout.h"

namespace braze::ir {

// softmax(scale * q @ k.T) @ v, of type [batch, heads, queries, value size].
struct Attention {
  int64_t keys = 0;
  int64_t head_size = 0;
  Layout q;  // [batch, heads, queries, head size]
  Layout k;  // [batch, heads, keys, head size]
  Layout v;  // [batch, heads, keys, value size]
  Factor scale;
  bool causal = false;  // query i sees the keys up to i

  static Attention of(const Node& node);
  [[nodiscard]] Dims attributes() const;
};

// For the descriptor.
absl::Status verify_attention(const Graph& graph, const Node& node);
std::string describe_attention(const Graph& graph, const Node& node);

}  // namespace braze::ir
