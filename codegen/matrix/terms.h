// Computes the terms of a kScoreProduct from its scores.
#pragma once

#include "codegen/matrix/block.h"

namespace braze::codegen {

class Terms {
 public:
  // `exp_of_product` gives exp(a * b), which need be no more exact than the forward pass's weights.
  using Exp = std::function<Expr(Expr a, Expr b)>;
  Terms(MatrixBlock& block, Exp exp_of_product);

  // One for each contraction of the block. `at` is a batch, a row and a key.
  Exprs at(const ir::Coordinates& at, const Exprs& scores, Value may_load);
  Expr is_seen(const ir::Coordinates& at, Value may_load);

  // The contraction with the most scores. Those of the other are its first.
  [[nodiscard]] const ir::Node& widest() const { return *widest_; }

 private:
  Expr value(NodeId id, ir::Coordinates at, Value may_load);

  MatrixBlock& block_;
  const ir::Graph& graph_;
  Exp exp_of_product_;
  const ir::Node* widest_;
  std::vector<NodeId> exponentials_;  // of the scores, in order
};

}  // namespace braze::codegen
