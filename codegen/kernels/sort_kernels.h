// The kernels of the radix sort. sort.cc says which of them a row takes.
#pragma once

#include "codegen/kernels/radix_tile.h"
#include "ir/target.h"

namespace braze::codegen {

struct SortTiles {
  int64_t threads = kDigits;
  int64_t items = 1;             // for each thread
  DType position = DType::kU32;  // of an element in a long row

  [[nodiscard]] int64_t size() const { return threads * items; }
};

// Each lists the kernel's arguments in its comment. `flip` is that of ir::SortProblem.
enum class SortKernel : uint8_t {
  kSortRows,     // in, out, length, flip
  kCountDigits,  // from, counts, length, tiles in a row, shift, flip
  kSumCounts,    // counts, totals, tiles in a row, shares, tiles in a share
  // from, to, counts, totals, length, tiles in a row, shift, flip; and for positions, those to
  // read, those to write, and out
  kMoveByDigit,
};

std::shared_ptr<const ir::Kernel> sort_kernel(SortKernel kernel, const ir::SortProblem& problem,
                                              const SortTiles& tiles, const ir::Target& target);

// The dynamic shared memory of kSortRows. Keys of eight bytes leave no room for their positions, so
// the two take turns in it.
inline int64_t sort_rows_dynamic_bytes(const ir::SortProblem& problem, const SortTiles& tiles) {
  return problem.gives_positions && problem.key_bytes == 8 ? tiles.size() * problem.key_bytes : 0;
}

}  // namespace braze::codegen
