// A block's tiles of Schedule::transposed in shared memory. They are filled along one axis and read
// along the other, so that both the loads and the stores of a transpose are coalesced.
#pragma once

#include "codegen/lower/tiling.h"

namespace braze::codegen {

class TransposedTiles {
 public:
  // Fills them. Every thread of the block has to reach this.
  TransposedTiles(Context& context, Tiling& tiling, Values& values);

  // Provides their values at the thread's points.
  void read(absl::Span<const Vector> vectors);

 private:
  // Of the element at these distances from the tile's corner.
  [[nodiscard]] Value slot_of(Value across, Value along) const;

  Context& context_;
  Tiling& tiling_;
  Values& values_;
  Value first_across_;
  Value first_along_;
  std::vector<Memory> tiles_;
};

}  // namespace braze::codegen
