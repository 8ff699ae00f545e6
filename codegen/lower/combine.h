// Merges the states of the threads, and then of the blocks, that share a row. The order is fixed,
// and every thread ends with the same bits.
#pragma once

#include <array>
#include <vector>

#include "codegen/lower/reducer.h"
#include "codegen/lower/tiling.h"

namespace braze::codegen {

struct Partial {
  const Reducer* reducer;
  State state;
};

// Whether this block is the last to get here of the Schedule::splits that share `tile`. It then
// sees what the others have written to coherent memory.
Value arrives_last(Context& context, Value tile);

class Combiner {
 public:
  Combiner(Context& context, Tiling& tiling);

  void across_threads(std::vector<Partial>& partials);
  // The same, and then across blocks. Only the last to arrive gets the results, and runs `then`; or
  // else the second Context::Round does.
  void across_blocks(std::vector<Partial>& partials, absl::FunctionRef<void()> then);

 private:
  using Arrays = absl::InlinedVector<Memory, 3>;
  struct Published {
    Partial* partial;
    Arrays arrays;
  };

  void across_lanes(Partial& partial, int lanes);
  Arrays publish(const State& state);
  void collect(const std::vector<Published>& published);
  State load(const Arrays& arrays, Value slot, int64_t offset, Value mask = kNoValue);
  std::vector<Arrays> scratch_for(const std::vector<Partial>& partials);
  void hand_in(const std::vector<Partial>& partials, const std::vector<Arrays>& scratch);
  [[nodiscard]] int splits_at_once(const std::vector<Partial>& partials) const;
  void merge_splits(const std::vector<Partial>& partials, const std::vector<Arrays>& scratch,
                    const std::vector<StateVariable>& totals);

  Context& context_;
  Builder& b_;
  Addressing& addressing_;
  Tiling& tiling_;
  int row_threads_;
  int lanes_;  // of one warp that share a row
  int warps_;  // that share a row

  std::array<std::vector<Memory>, ir::kDTypeCount> arrays_;
  std::array<size_t, ir::kDTypeCount> arrays_in_use_ = {};
  int64_t bytes_in_use_ = 0;
};

}  // namespace braze::codegen
