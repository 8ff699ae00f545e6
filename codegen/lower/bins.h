// A block's own copy of a scatter's result, such as a histogram, in shared memory. Its threads then
// contend only with each other, and each bin takes one global atomic for each block.
#pragma once

#include "codegen/lower/tiling.h"

namespace braze::codegen {

class Bins {
 public:
  // Clears them. Every thread of the block has to reach this, and finish().
  Bins(Context& context, const Tiling& tiling);

  [[nodiscard]] const Memory& memory() const { return bins_; }
  [[nodiscard]] Value bin_of(Value element) const { return context_.b.difference(element, first_); }
  // Combines them with the result.
  void finish();

 private:
  void for_each_bin(absl::FunctionRef<void(Value)> body);

  Context& context_;
  NodeId scatter_;
  Op op_;
  Memory bins_;
  Value empty_;
  Value count_;
  Value first_;  // the element of the result that the first bin is for
};

}  // namespace braze::codegen
