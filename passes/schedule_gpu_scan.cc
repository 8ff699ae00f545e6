// A row of a scan goes to a thread, a warp, a block, or a block for each of its tiles.
#include <numeric>

#include "passes/scheduler.h"
#include "passes/tuning.h"

namespace braze::passes {

using tuning::kBlockThreads;

ir::Schedule schedule_gpu_scan(const Problem& problem) {
  ir::Schedule schedule = problem.start;
  const Survey& survey = problem.survey;
  const int warp = problem.target.warp_size;
  const int64_t rows = problem.group.domain.rows();
  const int64_t enough_warps = int64_t{16} * problem.target.processors;
  const int densest = survey.densest_axis();
  const bool columns = !survey.axes[densest].reduced;
  const int wide = std::min(survey.widest_run(), problem.max_items());
  ir::Tile& along = schedule.along;
  const auto items = [&](int wanted) {
    return std::max(1, std::min(wanted, problem.max_items()) / (row_items(schedule) * along.run));
  };
  schedule.looped = true;
  if (!columns) along.run = static_cast<int>(std::gcd<int64_t>(survey.axes[densest].extent, wide));

  const ir::Tile* major = major_tile(schedule);
  const size_t tile = columns            ? problem.tile_of(densest)
                      : major == nullptr ? 0
                                         : major - schedule.rows.data();
  const bool has_many_columns =
      columns && rows >= int64_t{tuning::kLeastScanColumns} * problem.target.processors;
  if (major != nullptr && (along.extent <= warp || has_many_columns)) {
    schedule.along_fastest = false;
    along.repeats = static_cast<int>(std::min<int64_t>(items(tuning::kScanItems), along.count()));
    spread_threads(schedule, tile, warp * 2);
    return schedule;
  }

  // Neighbouring columns are scanned together, so that a thread uses whole sectors.
  if (columns && row_items(schedule) == 1) {
    schedule.rows[tile].run = static_cast<int>(std::gcd<int64_t>(schedule.rows[tile].extent, wide));
  }
  along.repeats = std::min(items(tuning::kScanItems), 16);
  const int64_t row_groups = rows / row_items(schedule);
  if (major != nullptr && (row_groups >= enough_warps || along.extent <= warp * along.span())) {
    along.threads = warp;
    along.repeats = power_of_two(ir::ceil_div(along.extent, warp * along.run), 1, along.repeats);
    spread_threads(schedule, tile, kBlockThreads / 2 / warp);
    return schedule;
  }
  along.threads = kBlockThreads;
  if (along.count() > 1 && row_groups * (along.threads / warp) < 2 * enough_warps) {
    schedule.looped = false;
    schedule.splits = along.count();
    const int resident = columns && schedule.row_tiles() > 1 ? tuning::kSplitColumnScanThreads
                                                             : tuning::kSplitScanThreads;
    if (problem.is_light()) keep_resident(schedule, resident, problem.target);
  }
  return schedule;
}

}  // namespace braze::passes
