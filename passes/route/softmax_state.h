// Serves other readers of a fused attention's weights, such as its gradients. The kernel leaves two
// numbers for each row, from which the weights are an elementwise function of the scores.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "passes/route/attention_pattern.h"
#include "passes/route/generated_attention.h"

namespace braze::passes {

// The weights are exponentials / total. All are f32, with the axes of the scores.
struct RecomputedSoftmax {
  ir::NodeId scores;  // a kMatmul
  ir::NodeId exponentials;
  ir::NodeId total;
};

// `result` is what generate_attention() has made of the other arguments.
RecomputedSoftmax recompute_softmax(Replacement& out, const AttentionOperands& operands,
                                    const Logits& logits, ir::NodeId has_key, ir::NodeId result);

// The same for attention that is written out, while a graph is being rewritten.
class SharedSoftmaxes {
 public:
  SharedSoftmaxes(const ir::Graph& graph, const Readers& readers, ir::Rewriter& rewriter)
      : graph_(graph), readers_(readers), rewriter_(rewriter) {}

  // Whether another product than the pattern's result, `root`, is made from its steps too.
  [[nodiscard]] bool feeds_other_product(const AttentionPattern& pattern, ir::NodeId root) const;
  [[nodiscard]] bool has(const AttentionPattern& pattern) const {
    return shared_.contains(pattern.exponentials);
  }
  // Readers of the pattern's steps now read those of `softmax`, also the ones before `root`.
  void add(const AttentionPattern& pattern, ir::NodeId root, const RecomputedSoftmax& softmax,
           ir::NodeId result);

  // The sum over the keys of weights * (g @ values.T) is that over the head of result * g. Replaces
  // the node if it is such a sum.
  void shorten_sum(ir::NodeId id);

 private:
  struct Shared {
    ir::NodeId values;  // of the old graph
    ir::NodeId total;
    ir::NodeId result;
  };
  // Of each term of a sum, in the old graph.
  struct Factors {
    std::vector<ir::NodeId> exponentials;
    std::vector<ir::NodeId> products;
    std::vector<std::pair<ir::Op, ir::NodeId>> of_rows;  // which multiply or divide
    bool is_negated = false;
  };

  bool find_factors(ir::NodeId id, int64_t keys, int depth, Factors& factors) const;

  const ir::Graph& graph_;
  const Readers& readers_;
  ir::Rewriter& rewriter_;
  absl::flat_hash_map<ir::NodeId, Shared> shared_;  // by the old exponentials
};

}  // namespace braze::passes
