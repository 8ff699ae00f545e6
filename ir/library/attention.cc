#include "ir/library/attention.h"

#include "absl/strings/str_cat.h"
#include "ir/library/attributes.h"
#include "support/status.h"

namespace braze::ir {

Attention Attention::of(const Node& node) { return *read_attributes<Attention>(node); }
Dims Attention::attributes() const { return write_attributes(*this); }

absl::Status verify_attention(const Graph& graph, const Node& node) {
  const std::optional<Attention> attention = read_attributes<Attention>(node);
  BRAZE_RETURN_IF_ERROR(require(
      attention && is_library_extent(attention->keys) && is_library_extent(attention->head_size),
      "the attributes describe no attention"));
  BRAZE_RETURN_IF_ERROR(
      require(node.type.rank() == 4 && is_half(node.type.dtype) && node.operands.size() == 3,
              "the type or the number of operands is wrong"));
  const auto& [dtype, shape] = node.type;
  BRAZE_RETURN_IF_ERROR(verify_view(graph, node.operands[0], dtype, attention->q,
                                    with_matrix(shape, shape[2], attention->head_size)));
  BRAZE_RETURN_IF_ERROR(verify_view(graph, node.operands[1], dtype, attention->k,
                                    with_matrix(shape, attention->keys, attention->head_size)));
  BRAZE_RETURN_IF_ERROR(verify_view(graph, node.operands[2], dtype, attention->v,
                                    with_matrix(shape, attention->keys, shape[3])));
  return verify_factor(graph, attention->scale);
}

std::string describe_attention(const Graph& /*graph*/, const Node& node) {
  const Attention attention = Attention::of(node);
  return absl::StrCat(node.type.shape[2], " queries, ", attention.keys, " keys, head size ",
                      attention.head_size, attention.causal ? ", causal" : "");
}

}  // namespace braze::ir
