// What the schedules of all targets start from.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>

#include "ir/schedule.h"
#include "ir/target.h"
#include "passes/schedule/access_patterns.h"

namespace braze::passes {

struct Problem {
  const ir::Graph& graph;
  const ir::Group& group;
  const ir::Target& target;
  int64_t unrolled_work;
  AccessPatterns patterns;
  // Its kind is set. Each kept axis has a tile of one thread, and a short innermost one is
  // unrolled. Without reduced axes, `inner` is the innermost axis.
  ir::Schedule start;

  [[nodiscard]] const ir::SimtTuning& simt() const { return target.tuning->simt; }
  [[nodiscard]] const ir::LaneTuning& lanes() const { return target.tuning->lanes; }
  // Whether the accesses that are densest along `axis` weigh as much as the innermost axis's do.
  [[nodiscard]] bool is_dense_along(size_t axis) const {
    return patterns.axes[axis].traffic * patterns.tuning.light_access >
           patterns.axes.back().traffic;
  }
  // The tile of the kept axis `axis` of `patterns`.
  [[nodiscard]] size_t tile_of(int axis) const {
    return std::count_if(patterns.axes.begin(), patterns.axes.begin() + axis,
                         [](const AccessPatterns::Axis& other) { return !other.reduced; });
  }
  // Whether a point needs so few registers that a cap on them spills none.
  [[nodiscard]] bool is_light() const {
    return group.work <= patterns.tuning.light_work &&
           patterns.widest_vector() >= simt().wide_vector;
  }
  // Its member that combines updates with what is in memory, or null.
  [[nodiscard]] const ir::Node* combining_scatter() const;
  // Whether that updates runs of at least so many neighbours.
  [[nodiscard]] bool scatters_runs_of(int64_t length) const;
  // The most points that one thread should unroll.
  [[nodiscard]] int max_items() const;
  // For a thread that takes a whole row without loading it. A step uses all the words of a Philox
  // block.
  [[nodiscard]] ir::Tile computed_row() const;
  // For columns that are loaded one by one. Each thread takes several, so that a block's stretch of
  // a row is long, and little of it lies past the row's end.
  [[nodiscard]] ir::Tile narrow_columns(int64_t extent, int least_threads, int most_each) const;
};

// The power of two in [low, high] that is nearest above `value`.
inline int power_of_two(int64_t value, int low, int high) {
  return static_cast<int>(
      std::bit_ceil<uint64_t>(std::clamp<int64_t>(value, low, std::max(low, high))));
}

// Caps a thread's registers so that an SM holds `threads` of them. Left alone, ptxas trades
// occupancy for early loads, and differently for each compiler's PTX.
inline void set_min_threads_per_sm(ir::Schedule& schedule, int threads, const ir::Target& target) {
  schedule.min_blocks_per_sm = std::min(threads, target.max_threads_per_sm) / schedule.threads();
}

int count_scans(const ir::Graph& graph, absl::Span<const ir::Member> members);

// The innermost row tile that is not unrolled, or null.
ir::Tile* major_tile(ir::Schedule& schedule);
// The rows that one thread takes.
int row_items(const ir::Schedule& schedule);
// Of the partial sums that the members keep for one column.
int bytes_of_column_sums(const ir::Graph& graph, absl::Span<const ir::Member> members);

ir::Schedule schedule_gpu_elementwise(const Problem& problem);
ir::Schedule schedule_gpu_reduction(const Problem& problem);
ir::Schedule schedule_gpu_scan(const Problem& problem);
// For a reduction that is like a product of a tall matrix and a narrow one.
std::optional<ir::Schedule> schedule_register_tiles(const Problem& problem);
// On a GPU, for any other reduction of two operands that each lack an axis of the result.
std::optional<ir::Schedule> schedule_pair_tiles(const Problem& problem);
ir::Schedule schedule_cpu(const Problem& problem);

// Gives the row tiles `threads` threads in all, from the tile `first` outwards.
void spread_threads(ir::Schedule& schedule, size_t first, int threads);

}  // namespace braze::passes
