// The CUDA source of the sort's kernels.
#pragma once

#include <cstdint>
#include <string>

#include "ir/library/sorting.h"

namespace braze::runtime {

inline constexpr int64_t kSortDigits = 256;

// What a kernel's text depends on, besides the problem's dtype and operation.
struct SortTile {
  int64_t threads = kSortDigits;
  int64_t items = 1;       // for each thread
  int position_bytes = 4;  // of a place in a row

  [[nodiscard]] int64_t size() const { return threads * items; }
};

// The first two sort whole rows. The other three are one pass over rows longer than a tile.
enum class SortKernel : uint8_t {
  kRankShortRows,
  kSortRows,
  kCountDigits,
  kSumCounts,
  kMoveByDigit
};

std::string sort_entry(SortKernel kernel);
std::string sort_source(SortKernel kernel, const ir::SortProblem& problem, const SortTile& tile);

}  // namespace braze::runtime
