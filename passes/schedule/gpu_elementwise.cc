#include <numeric>

#include "ir/tuning.h"
#include "passes/schedule/problem.h"

namespace braze::passes {
namespace {

using ir::Schedule;
using ir::Tile;
using tuning::kBlockThreads;

constexpr int kMinTiledExtent = 16;

// The outer axis along which a good part of the traffic is dense, or -1.
int transposed_axis(const AccessPatterns& patterns) {
  if (patterns.rank() < 2 || patterns.axes.back().extent < kMinTiledExtent) return -1;
  const auto outer = std::ranges::max_element(patterns.axes.begin(), patterns.axes.end() - 1, {},
                                              &AccessPatterns::Axis::traffic);
  const bool matters = outer->traffic * 8 > patterns.axes.back().traffic;
  return matters && outer->extent >= kMinTiledExtent
             ? static_cast<int>(outer - patterns.axes.begin())
             : -1;
}

// Each thread takes a small square, which it reads and writes widely in either direction.
Schedule transposing(const Problem& problem, int axis) {
  Schedule schedule = problem.start;
  const int side = std::min(problem.patterns.widest_vector(), problem.max_items() >= 16 ? 4 : 1);
  Tile& across = schedule.rows[axis];
  for (Tile* tile : {&schedule.inner, &across}) {
    tile->vector_width = static_cast<int>(std::gcd<int64_t>(side, tile->extent));
  }
  schedule.inner.threads = schedule.inner.vector_width == 1 ? 8 : 16;
  schedule.inner.threads =
      power_of_two(schedule.inner.extent / schedule.inner.vector_width, 1, schedule.inner.threads);
  schedule.inner.repeats = schedule.inner.extent >= 64 ? side / schedule.inner.vector_width : 1;
  // Four squares make each visit to a page of memory longer, in both directions.
  const bool four_squares =
      std::min(schedule.inner.extent, across.extent) >= tuning::kLargeTransposeSide &&
      std::min(schedule.inner.vector_width, across.vector_width) == 4 &&
      problem.max_items() >= 64 && problem.is_light();
  if (four_squares) {
    schedule.inner.repeats *= 2;
    across.repeats = 2;
  }
  spread_threads(schedule, axis, kBlockThreads / schedule.inner.threads);
  // Their loads must all start together, which takes the registers of a second block.
  if (four_squares) set_min_threads_per_sm(schedule, schedule.threads(), problem.target);
  return schedule;
}

// Shifted rows allow few wide accesses. A thread walks down several, and finds its neighbours above
// and below in the cache.
Schedule shifted_rows(const Problem& problem) {
  Schedule schedule = problem.start;
  Tile& rows = schedule.rows.back();
  rows.repeats = power_of_two(rows.extent, 1, std::min(tuning::kStencilRows, problem.max_items()));
  schedule.inner.threads = kBlockThreads / 2;
  schedule.inner.vector_width = static_cast<int>(std::gcd<int64_t>(
      schedule.inner.extent, std::min({tuning::kStencilColumns, problem.patterns.widest_vector(),
                                       problem.max_items() / rows.repeats})));
  schedule.inner.repeats =
      std::max(1, std::min(tuning::kStencilColumns, problem.max_items() / rows.repeats) /
                      schedule.inner.vector_width);
  if (problem.is_light()) set_min_threads_per_sm(schedule, 6 * kBlockThreads, problem.target);
  return schedule;
}

// Nothing here depends on the size, so that one kernel serves all sizes and launches can merge.
Schedule flat(const Problem& problem, int vector_width) {
  Schedule schedule = problem.start;
  const int64_t size = problem.group.domain.size();
  schedule.rows.clear();
  schedule.inner = {.extent = size, .threads = kBlockThreads, .vector_width = vector_width};
  schedule.ragged = vector_width > 1 && (problem.patterns.rank() == 1 || size % vector_width != 0);
  const int bytes = std::max(problem.patterns.loaded_bytes(), 1) * vector_width;
  schedule.inner.repeats =
      std::clamp(std::min(tuning::kBytesInFlight / bytes, problem.max_items() / (4 * vector_width)),
                 1, vector_width == 1 ? 4 : 2);
  return schedule;
}

Schedule choose(const Problem& problem) {
  const AccessPatterns& patterns = problem.patterns;
  if (patterns.rank() == 0) return flat(problem, 1);
  if (const int axis = transposed_axis(patterns); axis >= 0) return transposing(problem, axis);
  const int vector_width = std::min(patterns.widest_vector(), problem.max_items());
  const bool whole_operands =
      std::ranges::all_of(patterns.accesses, [&](const AccessPatterns::Access& pattern) {
        return !patterns.is_heavy(pattern) || !pattern.is_input ||
               std::ranges::binary_search(problem.group.pointwise_inputs, pattern.node);
      });
  if (whole_operands || patterns.wide_share(patterns.rank() - 1, vector_width) > 0.5)
    return flat(problem, vector_width);
  if (patterns.rank() > 1 && problem.start.inner.extent >= 4 * kBlockThreads) {
    return shifted_rows(problem);
  }
  return flat(problem, 1);
}

}  // namespace

Schedule schedule_gpu_elementwise(const Problem& problem) {
  Schedule schedule = choose(problem);
  schedule.splits = schedule.inner.count();
  return schedule;
}

}  // namespace braze::passes
