// A stable merge sort of rows that fit a block's shared memory. Each thread sorts a few neighbours
// in its registers. Runs are then merged in pairs: a thread finds its share of the two by
// bisection, as in "merge path", and merges that share alone.
#pragma once

#include "codegen/kernels/sort_keys.h"

namespace braze::codegen {

struct MergeTiles {
  int64_t threads;
  int64_t items;  // for each thread; odd, so that neighbouring threads start in different banks

  // The last merge looks at one key past the end.
  [[nodiscard]] int64_t slots() const { return threads * items + 1; }
  [[nodiscard]] int64_t shared_bytes(const ir::SortProblem& problem) const {
    return slots() * (byte_size(SortKeys::register_type(problem)) + byte_size(DType::kU16));
  }
};

// Its arguments are in, out, the size of the whole, the length of a row, the levels of merging,
// 2^31 / length rounded up, and flip. Each row has 2^levels threads.
ir::Kernel merge_sort_kernel(const ir::SortProblem& problem, const MergeTiles& tiles);

}  // namespace braze::codegen
