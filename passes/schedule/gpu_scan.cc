// A row of a scan goes to a thread, a warp, a block, or a block for each of its tiles.
#include <numeric>

#include "passes/schedule/problem.h"
#include "passes/schedule/schedule.h"

namespace braze::passes {
namespace {

// The blocks of the first pass leave the totals of their stretches, from which the second starts.
void split_in_two_passes(const Problem& problem, ir::Schedule& schedule, int64_t blocks_per_sm) {
  const int64_t tiles = schedule.inner.count();
  const int64_t most = ir::ceil_div(blocks_per_sm * problem.target.sm_count, schedule.row_tiles());
  schedule.splits = ir::ceil_div(tiles, ir::ceil_div(tiles, most));
  schedule.has_two_rounds = schedule.splits > 1;
  schedule.rule =
      schedule.has_two_rounds ? ir::ScheduleRule::kTwoPassScan : ir::ScheduleRule::kBlockScan;
}

// Neighbouring threads take neighbouring columns, and each a stretch of its column's tile.
ir::Schedule across_columns(const Problem& problem, ir::Schedule schedule, size_t tile, int items) {
  const ir::SimtTuning& tuning = problem.simt();
  const bool may_split = !scan_needs_whole_rows(problem.graph, problem.group.members);
  ir::Tile& across = schedule.rows[tile];
  across.threads = tuning.line_threads;
  if (may_split) {
    const int least = power_of_two(across.extent, tuning.line_threads, problem.target.warp_size);
    across = problem.narrow_columns(across.extent, least, items);
  }
  schedule.rule = ir::ScheduleRule::kBlockScan;
  schedule.inner_fastest = false;
  schedule.inner.threads = tuning.block_threads / across.threads;
  schedule.inner.repeats = std::clamp(items / across.repeats, 1, tuning.max_scan_repeats);
  if (may_split && schedule.row_tiles() < problem.target.sm_count)
    split_in_two_passes(problem, schedule, tuning.column_scan_blocks_per_sm);
  return schedule;
}

// A short row alone would leave a thread too few loads under way.
void take_several_rows(const Problem& problem, ir::Schedule& schedule, size_t tile) {
  const ir::SimtTuning& tuning = problem.simt();
  const int items = row_items(schedule) * schedule.inner.vector_width * schedule.inner.repeats;
  schedule.rows[tile].repeats = std::clamp(
      std::min(tuning.scan_items / 4, problem.max_items()) / items, 1, tuning.wide_vector);
}

// Some lanes of a warp take each row, so that its accesses are coalesced.
ir::Schedule along_short_rows(const Problem& problem, ir::Schedule schedule, size_t tile) {
  const ir::SimtTuning& tuning = problem.simt();
  schedule.rule = ir::ScheduleRule::kWarpScan;
  schedule.inner.threads = power_of_two(schedule.inner.count(), 1, problem.target.warp_size);
  take_several_rows(problem, schedule, tile);
  spread_threads(schedule, tile, tuning.block_threads / schedule.inner.threads);
  return schedule;
}

}  // namespace

ir::Schedule schedule_gpu_scan(const Problem& problem) {
  using enum ir::ScheduleRule;
  const ir::SimtTuning& tuning = problem.simt();
  ir::Schedule schedule = problem.start;
  const AccessPatterns& patterns = problem.patterns;
  const int warp = problem.target.warp_size;
  const int64_t rows = problem.group.domain.rows();
  const int64_t enough_warps = tuning.scan_warps_per_sm * problem.target.sm_count;
  const int densest = patterns.densest_axis();
  const bool columns = !patterns.axes[densest].reduced;
  const int wide = std::min(patterns.widest_vector(), problem.max_items());
  ir::Tile& inner = schedule.inner;
  const int wanted = tuning.scan_items / count_scans(problem.graph, problem.group.members);
  const auto repeats = [&] {
    return std::max(
        1, std::min(wanted, problem.max_items()) / (row_items(schedule) * inner.vector_width));
  };
  schedule.looped = true;
  if (!columns)
    inner.vector_width = static_cast<int>(std::gcd<int64_t>(patterns.axes[densest].extent, wide));

  const ir::Tile* major = major_tile(schedule);
  const size_t tile = columns            ? problem.tile_of(densest)
                      : major == nullptr ? 0
                                         : major - schedule.rows.data();
  const bool has_many_columns =
      columns && rows >= int64_t{tuning.least_scan_columns} * problem.target.sm_count;
  const bool has_many_computed_rows =
      !patterns.streams_rows() && rows >= tuning.computed_scan_rows * problem.target.sm_count;
  if (major != nullptr && !columns && patterns.streams_rows() && row_items(schedule) == 1 &&
      inner.extent > patterns.tuning.short_row && inner.count() <= warp &&
      problem.target.instructions.shuffles)
    return along_short_rows(problem, schedule, tile);
  if (major != nullptr && (inner.extent <= warp || has_many_columns || has_many_computed_rows)) {
    schedule.rule = kThreadScan;
    schedule.inner_fastest = false;
    inner.repeats = static_cast<int>(std::min<int64_t>(repeats(), inner.count()));
    // There are no loads to overlap, and other warps cover the latency of the arithmetic.
    if (has_many_computed_rows) inner = problem.computed_row();
    const bool is_tiny =
        inner.count() == 1 && rows >= tuning.many_scan_rows * problem.target.sm_count;
    spread_threads(schedule, tile, is_tiny ? tuning.block_threads : warp * 2);
    return schedule;
  }

  const bool has_row_results = std::ranges::any_of(
      problem.group.members,
      [&](const ir::Member& member) { return is_row_valued(problem.graph, member); });
  if (columns && row_items(schedule) == 1 && !has_row_results &&
      (count_scans(problem.graph, problem.group.members) == 1 ||
       rows >= tuning.line_threads * problem.target.sm_count / 2)) {
    const int64_t extent = schedule.rows[tile].extent;
    if (extent / std::gcd<int64_t>(extent, wide) > tuning.most_column_vectors)
      return across_columns(problem, schedule, tile, repeats());
  }

  // Neighbouring columns are scanned together, so that a thread uses whole sectors.
  if (columns && row_items(schedule) == 1) {
    schedule.rows[tile].vector_width =
        static_cast<int>(std::gcd<int64_t>(schedule.rows[tile].extent, wide));
  }
  // Each repeat is a scan across a warp, which takes a dozen barriers if there are no shuffles.
  inner.repeats =
      problem.target.instructions.shuffles ? std::min(repeats(), tuning.max_scan_repeats) : 1;
  const int64_t row_groups = rows / row_items(schedule);
  if (major != nullptr && (row_groups >= enough_warps || inner.extent <= warp * inner.span())) {
    schedule.rule = kWarpScan;
    inner.threads = warp;
    inner.repeats =
        power_of_two(ir::ceil_div(inner.extent, warp * inner.vector_width), 1, inner.repeats);
    if (inner.count() == 1) {
      inner.repeats = static_cast<int>(ir::ceil_div(inner.extent, warp * inner.vector_width));
      if (!columns && row_groups >= tuning.waves_for_several_rows * enough_warps)
        take_several_rows(problem, schedule, tile);
    }
    spread_threads(schedule, tile, tuning.block_threads / 2 / warp);
    return schedule;
  }
  schedule.rule = kBlockScan;
  inner.threads = tuning.block_threads;
  if (inner.count() > 1 && row_groups * (inner.threads / warp) < 2 * enough_warps &&
      !scan_needs_whole_rows(problem.graph, problem.group.members)) {
    if (!problem.target.blocks_cooperate) {
      split_in_two_passes(problem, schedule, tuning.two_pass_blocks_per_sm);
      return schedule;
    }
    schedule.rule = kLookBackScan;
    schedule.looped = false;
    schedule.splits = inner.count();
    const int resident = columns && schedule.row_tiles() > 1 ? tuning.split_column_scan_threads
                                                             : tuning.split_scan_threads;
    if (problem.is_light()) set_min_threads_per_sm(schedule, resident, problem.target);
  }
  return schedule;
}

}  // namespace braze::passes
