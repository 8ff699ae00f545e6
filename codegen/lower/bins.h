// A block's own copy of a small scatter's result, such as a histogram, in shared memory. Its
// threads then contend only with each other, and each bin takes one global atomic for each block.
#pragma once

#include "codegen/lower/context.h"

namespace braze::codegen {

class Bins {
 public:
  // Clears them. Every thread of the block has to reach this, and finish().
  explicit Bins(Context& context);

  [[nodiscard]] const Memory& memory() const { return bins_; }
  // Adds them to the result.
  void finish();

 private:
  void for_each_bin(absl::FunctionRef<void(Value)> body);

  Context& context_;
  NodeId scatter_;
  Memory bins_;
  Value empty_;
};

}  // namespace braze::codegen
