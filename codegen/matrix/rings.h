// The rings of tiles through which the operands of a kernel's products pass. They lie at the start
// of dynamic shared memory, and products that share an operand share its ring.
#pragma once

#include "codegen/matrix/tiles.h"

namespace braze::codegen {

class Rings {
 public:
  struct Ring {
    size_t product;  // the first that reads it
    int side;
    NodeId operand;
    SharedTile first;
  };

  explicit Rings(MatrixBlock& block);

  [[nodiscard]] const std::vector<Ring>& all() const { return rings_; }

  // The stage that the step of this number takes.
  [[nodiscard]] Expr stage(Expr step) const;
  [[nodiscard]] ProductOperand operand(size_t product, int side, Expr stage) const;
  // The row and the column at which the ring's tile starts in its operand, as it lies in the tile.
  [[nodiscard]] std::pair<Expr, Expr> corner(const Ring& ring, Expr step) const;

 private:
  [[nodiscard]] const Ring* find(size_t product, int side) const;

  MatrixBlock& block_;
  std::vector<Ring> rings_;
};

}  // namespace braze::codegen
