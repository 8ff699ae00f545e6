// The tiles of keys that a block of attention visits: those of its split that the mask does not
// wholly hide. One warp lists them in shared memory.
#pragma once

#include "codegen/matrix/block.h"

namespace braze::codegen {

class VisitedTiles {
 public:
  struct Entry {
    Expr exists;
    Expr first_key;
    Expr is_partial;  // some of its keys are hidden, or lie past the end
  };

  // The list goes behind all else in dynamic shared memory. A barrier ends this.
  VisitedTiles(MatrixBlock& block, NodeId table);

  [[nodiscard]] Expr count() const { return count_; }
  Entry operator[](Expr number);

 private:
  MatrixBlock& block_;
  Memory list_;
  Expr start_;
  Expr count_;
};

}  // namespace braze::codegen
