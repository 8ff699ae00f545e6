// A thread, or a CPU's vector, keeps the sums of several rows and columns. Each load then serves a
// whole row or column of that tile. So runs a convolution with few filters.
#include <numeric>

#include "passes/schedule/problem.h"

namespace braze::passes {
namespace {

// Whether no input varies both from row to row and from column to column, and some do each.
bool has_two_sides(const AccessPatterns& patterns) {
  std::array<bool, 2> has_side = {};
  for (const AccessPatterns::Access& access : patterns.accesses) {
    bool by_row = false;
    for (int axis = 0; axis + 1 < patterns.rank(); ++axis)
      by_row |= !patterns.axes[axis].reduced && access.strides[axis] != 0;
    const bool by_column = access.strides.back() != 0;
    if (by_row && by_column) return false;
    has_side[0] |= by_row;
    has_side[1] |= by_column;
  }
  return has_side[0] && has_side[1];
}

}  // namespace

std::optional<ir::Schedule> schedule_register_tiles(const Problem& problem) {
  const AccessPatterns& patterns = problem.patterns;
  const ir::ScheduleTuning& tuning = patterns.tuning;
  const ir::Domain& domain = problem.group.domain;
  const bool is_simt = problem.target.is_simt();
  if (problem.start.kind != ir::Schedule::Kind::kReduce || problem.group.passes() > 1 ||
      problem.group.sums_columns() || patterns.axes.back().reduced)
    return std::nullopt;
  const int64_t columns = patterns.axes.back().extent;
  const int64_t rows = domain.rows() / columns;
  int width =
      static_cast<int>(std::min<int64_t>({columns, tuning.tile_columns, problem.max_items()}));
  while (columns % width != 0) --width;
  const int most_rows = std::bit_floor<unsigned>(problem.max_items() / (is_simt ? width : 1));
  const int height = std::min(most_rows, is_simt ? tuning.tile_rows : tuning.lane_tile_rows);
  const int block_rows = height * (is_simt ? problem.simt().pair_block_threads : 1);
  if (columns <= tuning.short_axis ||
      columns > problem.target.tuning->products.most_direct_filters ||
      domain.row_length() < tuning.least_tiled_terms ||
      rows < block_rows * problem.target.sm_count / 2 || !has_two_sides(patterns) ||
      (is_simt && patterns.streams_long_rows()))
    return std::nullopt;

  ir::Schedule schedule = problem.start;
  schedule.rule = is_simt ? ir::ScheduleRule::kRegisterTiles : ir::ScheduleRule::kLaneTiles;
  schedule.rows = {{.extent = rows, .threads = block_rows / height, .repeats = height},
                   is_simt ? ir::Tile{.extent = columns, .vector_width = width}
                           : ir::Tile{.extent = columns, .threads = problem.target.warp_size}};
  // The terms of a step are neighbours in the innermost reduced axis, so they share its digits.
  const int64_t run = std::ranges::find_if(patterns.axes.rbegin(), patterns.axes.rend(),
                                           &AccessPatterns::Axis::reduced)
                          ->extent;
  int terms = std::min(tuning.tile_terms, most_rows / height);
  while (run % terms != 0) --terms;
  schedule.inner.vector_width = terms;
  schedule.inner_fastest = false;
  schedule.looped = true;
  return schedule;
}

}  // namespace braze::passes
