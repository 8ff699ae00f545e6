#include <numeric>

#include "passes/scheduler.h"
#include "passes/tuning.h"

namespace braze::passes {
namespace {

using ir::Schedule;
using ir::Tile;
using tuning::kBlockThreads;

constexpr int kMinTiledExtent = 16;

// The outer axis along which a good part of the traffic is dense, or -1.
int transposed_axis(const Survey& survey) {
  if (survey.rank() < 2 || survey.axes.back().extent < kMinTiledExtent) return -1;
  const auto outer = std::ranges::max_element(survey.axes.begin(), survey.axes.end() - 1, {},
                                              &Survey::Axis::traffic);
  const bool matters = outer->traffic * 8 > survey.axes.back().traffic;
  return matters && outer->extent >= kMinTiledExtent ? static_cast<int>(outer - survey.axes.begin())
                                                     : -1;
}

// Each thread takes a small square, which it reads and writes widely in either direction.
Schedule transposing(const Problem& problem, int axis) {
  Schedule schedule = problem.start;
  const int side = std::min(problem.survey.widest_run(), problem.max_items() >= 16 ? 4 : 1);
  Tile& across = schedule.rows[axis];
  for (Tile* tile : {&schedule.along, &across}) {
    tile->run = static_cast<int>(std::gcd<int64_t>(side, tile->extent));
  }
  schedule.along.threads = schedule.along.run == 1 ? 8 : 16;
  schedule.along.threads =
      power_of_two(schedule.along.extent / schedule.along.run, 1, schedule.along.threads);
  schedule.along.repeats = schedule.along.extent >= 64 ? side / schedule.along.run : 1;
  // Four squares make each visit to a page of memory longer, in both directions.
  const bool four_squares =
      std::min(schedule.along.extent, across.extent) >= tuning::kLargeTransposeSide &&
      std::min(schedule.along.run, across.run) == 4 && problem.max_items() >= 64 &&
      problem.is_light();
  if (four_squares) {
    schedule.along.repeats *= 2;
    across.repeats = 2;
  }
  spread_threads(schedule, axis, kBlockThreads / schedule.along.threads);
  // Their loads must all start together, which takes the registers of a second block.
  if (four_squares) keep_resident(schedule, schedule.threads(), problem.target);
  return schedule;
}

// Shifted rows allow few wide accesses. A thread walks down several, and finds its neighbours above
// and below in the cache.
Schedule shifted_rows(const Problem& problem) {
  Schedule schedule = problem.start;
  Tile& rows = schedule.rows.back();
  rows.repeats = power_of_two(rows.extent, 1, std::min(tuning::kStencilRows, problem.max_items()));
  schedule.along.threads = kBlockThreads / 2;
  schedule.along.run = static_cast<int>(std::gcd<int64_t>(
      schedule.along.extent, std::min({tuning::kStencilColumns, problem.survey.widest_run(),
                                       problem.max_items() / rows.repeats})));
  schedule.along.repeats =
      std::max(1, std::min(tuning::kStencilColumns, problem.max_items() / rows.repeats) /
                      schedule.along.run);
  if (problem.is_light()) keep_resident(schedule, 6 * kBlockThreads, problem.target);
  return schedule;
}

// Nothing here depends on the size, so that one kernel serves all sizes and launches can merge.
Schedule flat(const Problem& problem, int run) {
  Schedule schedule = problem.start;
  const int64_t size = problem.group.domain.size();
  schedule.rows.clear();
  schedule.along = {.extent = size, .threads = kBlockThreads, .run = run};
  schedule.ragged = run > 1 && (problem.survey.rank() == 1 || size % run != 0);
  const int bytes = std::max(problem.survey.loaded_bytes(), 1) * run;
  schedule.along.repeats =
      std::clamp(std::min(tuning::kBytesInFlight / bytes, problem.max_items() / (4 * run)), 1,
                 run == 1 ? 4 : 2);
  return schedule;
}

Schedule choose(const Problem& problem) {
  const Survey& survey = problem.survey;
  if (survey.rank() == 0) return flat(problem, 1);
  if (const int axis = transposed_axis(survey); axis >= 0) return transposing(problem, axis);
  const int run = std::min(survey.widest_run(), problem.max_items());
  const bool whole_operands =
      std::ranges::all_of(survey.streams, [&](const Survey::Stream& stream) {
        return !survey.is_heavy(stream) || !stream.is_input ||
               std::ranges::binary_search(problem.group.pointwise_inputs, stream.node);
      });
  if (whole_operands || survey.wide_share(survey.rank() - 1, run) > 0.5) return flat(problem, run);
  if (survey.rank() > 1 && problem.start.along.extent >= 4 * kBlockThreads) {
    return shifted_rows(problem);
  }
  return flat(problem, 1);
}

}  // namespace

Schedule schedule_gpu_elementwise(const Problem& problem) {
  Schedule schedule = choose(problem);
  schedule.splits = schedule.along.count();
  return schedule;
}

}  // namespace braze::passes
