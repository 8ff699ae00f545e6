// The reductions that a thread has under way during one pass along its rows.
#pragma once

#include <deque>
#include <vector>

#include "codegen/lower/combine.h"

namespace braze::codegen {

class RowReductions {
 public:
  // Starts those that belong to this pass.
  RowReductions(Context& context, Tiling& tiling, Values& values, int pass);

  // Whether a result is a position, so that the row must be walked forward.
  [[nodiscard]] bool has_search() const;
  // The states after these vectors, which count once they are passed to keep().
  std::vector<State> accumulate(absl::Span<const Vector> vectors);
  void keep(const std::vector<State>& states);

  // What this thread has seen.
  [[nodiscard]] std::vector<Partial> partials() const;
  // Makes the merged partial results the values of the reductions.
  void provide_results(const std::vector<Partial>& partials);

 private:
  // One reduction of one of the thread's rows.
  struct Running {
    const ir::Member* member;
    const Row* row;
    const Reducer* reducer;
    StateVariable state;
  };

  State accumulate(const Running& running, absl::Span<const Vector> vectors);

  Context& context_;
  Tiling& tiling_;
  Values& values_;
  std::deque<Reducer> reducers_;
  std::vector<Running> running_;
};

}  // namespace braze::codegen
