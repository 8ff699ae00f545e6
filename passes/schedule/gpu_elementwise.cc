#include <cmath>
#include <numeric>

#include "ir/attributes.h"
#include "passes/schedule/problem.h"

namespace braze::passes {
namespace {

using ir::Schedule;
using ir::Tile;
using Rule = ir::ScheduleRule;

// The outer axis along which a good part of the traffic is dense, or -1.
int transposed_axis(const Problem& problem) {
  const std::vector<AccessPatterns::Axis>& axes = problem.patterns.axes;
  const int shortest = problem.simt().min_tiled_extent;
  if (axes.size() < 2 || axes.back().extent < shortest) return -1;
  const auto outer = static_cast<int>(
      std::ranges::max_element(axes.begin(), axes.end() - 1, {}, &AccessPatterns::Axis::traffic) -
      axes.begin());
  return problem.is_dense_along(outer) && axes[outer].traffic > 0 ? outer : -1;
}

// A thread takes the whole of a narrow axis, and so uses all of each line of memory that it
// touches.
Schedule transposing_narrow(const Problem& problem, int axis) {
  Schedule schedule = problem.start;
  schedule.rule = Rule::kSquares;
  schedule.rows[axis].vector_width = static_cast<int>(schedule.rows[axis].extent);
  schedule.inner.threads = problem.simt().block_threads;
  return schedule;
}

// Nothing if no view does the transposing, or if the tiles would be too large.
std::optional<Schedule> transposing_in_shared_memory(const Problem& problem, int axis) {
  const ir::SimtTuning& tuning = problem.simt();
  Schedule schedule = problem.start;
  schedule.rule = Rule::kSharedSquares;
  schedule.transposed = problem.patterns.views_dense_along(axis, problem.graph, problem.group);
  schedule.transposed_tile = axis;
  if (schedule.transposed.empty() || problem.combining_scatter() != nullptr) return std::nullopt;
  int64_t bytes = 0;
  for (const ir::NodeId id : schedule.transposed) bytes += byte_size(problem.graph[id].type.dtype);
  const int most = static_cast<int>(std::bit_floor<uint64_t>(
      std::min<int64_t>({tuning.square_side * tuning.square_side, problem.max_items(),
                         tuning.transposed_bytes / tuning.block_threads / bytes})));
  Tile& inner = schedule.inner;
  Tile& across = schedule.rows[axis];
  inner.threads = power_of_two(inner.extent, 1, tuning.line_threads * tuning.wide_vector);
  across.threads = tuning.block_threads / inner.threads;
  across.repeats = std::max(1, power_of_two(across.extent, 1, inner.threads) / across.threads);
  if (across.repeats > most) return std::nullopt;
  // The tile doubles where that adds least padding, and otherwise on its shorter side.
  const auto loss = [](Tile tile) {
    const auto before = static_cast<double>(tile.count() * tile.span());
    tile.repeats *= 2;
    const double growth = static_cast<double>(tile.count() * tile.span()) / before;
    return std::pair(std::round(16 * growth), tile.span());
  };
  while (inner.repeats * across.repeats < most)
    (loss(inner) <= loss(across) ? inner : across).repeats *= 2;
  return schedule;
}

// Each thread takes a small square, which it reads and writes widely in either direction.
Schedule transposing_in_registers(const Problem& problem, int axis) {
  const ir::SimtTuning& tuning = problem.simt();
  const int square = tuning.square_side * tuning.square_side;
  const int row_threads = 2 * tuning.line_threads;
  Schedule schedule = problem.start;
  schedule.rule = Rule::kSquares;
  Tile& inner = schedule.inner;
  const int side = std::min(problem.patterns.widest_vector(),
                            problem.max_items() >= square ? tuning.square_side : 1);
  for (Tile* tile : {&inner, &schedule.rows[axis]}) {
    tile->vector_width = static_cast<int>(std::gcd<int64_t>(side, tile->extent));
  }
  inner.threads = power_of_two(inner.extent / inner.vector_width, 1,
                               inner.vector_width == 1 ? tuning.line_threads : row_threads);
  inner.repeats = inner.extent >= row_threads * tuning.square_side ? side / inner.vector_width : 1;
  spread_threads(schedule, axis, tuning.block_threads / inner.threads);
  return schedule;
}

Schedule transposing(const Problem& problem, int axis) {
  return transposing_in_shared_memory(problem, axis)
      .value_or(transposing_in_registers(problem, axis));
}

// Shifted rows allow few wide accesses. A thread walks down several, and finds its neighbours above
// and below in the cache.
Schedule stencil(const Problem& problem) {
  const ir::SimtTuning& tuning = problem.simt();
  Schedule schedule = problem.start;
  schedule.rule = Rule::kStencil;
  Tile& rows = schedule.rows.back();
  Tile& inner = schedule.inner;
  rows.repeats = power_of_two(rows.extent, 1, std::min(tuning.stencil_rows, problem.max_items()));
  const int columns = std::min(tuning.stencil_columns, problem.max_items() / rows.repeats);
  inner.threads = tuning.block_threads / 2;
  inner.vector_width = static_cast<int>(
      std::gcd<int64_t>(inner.extent, std::min(columns, problem.patterns.widest_vector())));
  inner.repeats = std::max(1, columns / inner.vector_width);
  if (problem.is_light()) {
    set_min_threads_per_sm(schedule, tuning.stencil_threads_per_sm, problem.target);
  }
  return schedule;
}

// Nothing here depends on the size, so that one kernel serves all sizes and launches can merge.
Schedule flat(const Problem& problem, int vector_width) {
  const ir::SimtTuning& tuning = problem.simt();
  Schedule schedule = problem.start;
  schedule.rule = Rule::kFlat;
  const int64_t size = problem.group.domain.size();
  schedule.rows.clear();
  schedule.inner = {.extent = size, .threads = tuning.block_threads, .vector_width = vector_width};
  schedule.ragged = vector_width > 1 && (problem.patterns.rank() == 1 || size % vector_width != 0);
  const int bytes = std::max(problem.patterns.loaded_bytes(), 1) * vector_width;
  const int most = 2 * tuning.flat_repeats;
  schedule.inner.repeats = std::clamp(
      std::min(tuning.bytes_in_flight / bytes, problem.max_items() / (most * vector_width)), 1,
      vector_width == 1 ? most : tuning.flat_repeats);
  return schedule;
}

Schedule choose(const Problem& problem) {
  const AccessPatterns& patterns = problem.patterns;
  // A warp's atomics on neighbouring addresses are one request, and none is wider than an element.
  if (patterns.rank() == 0 || problem.scatters_runs_of(2)) return flat(problem, 1);
  if (const int axis = transposed_axis(problem); axis >= 0) {
    const int64_t extent = patterns.axes[axis].extent;
    if (extent >= problem.simt().min_tiled_extent) return transposing(problem, axis);
    if (extent <= problem.max_items() &&
        patterns.axes.back().extent >= problem.simt().block_threads)
      return transposing_narrow(problem, axis);
  }
  const int vector_width = std::min(patterns.widest_vector(), problem.max_items());
  const bool whole_operands =
      std::ranges::all_of(patterns.accesses, [&](const AccessPatterns::Access& access) {
        return !patterns.is_heavy(access) || !access.is_input ||
               std::ranges::binary_search(problem.group.pointwise_inputs, access.node);
      });
  // The rows of a piece lie apart, so a thread's run would be stored an element at a time.
  const bool writes_rows_apart =
      patterns.rank() > 1 && problem.graph[problem.group.members[0].node].op == ir::Op::kPiece;
  if ((whole_operands && !writes_rows_apart) ||
      patterns.is_mostly_wide(patterns.rank() - 1, vector_width)) {
    return flat(problem, vector_width);
  }
  if (patterns.rank() > 1 && problem.start.inner.extent >= problem.simt().min_stencil_row) {
    return stencil(problem);
  }
  return flat(problem, 1);
}

// Each block takes a part of one of `rows` equal stretches of the updates, which go to a stretch of
// the result. Nothing unless many of them meet there, and it fits shared memory.
std::optional<Schedule> with_bins(const Problem& problem, const ir::Node& scatter, int64_t rows) {
  const ir::SimtTuning& tuning = problem.simt();
  const ir::Target& target = problem.target;
  const int64_t bins = scatter.type.size() / rows;
  const int64_t bytes = scatter.type.bytes() / rows + tuning.reserved_shared_bytes;
  const int64_t updates = problem.group.domain.size() / rows;
  if (bytes > target.shared_bytes_per_block || updates < tuning.bin_threads) return std::nullopt;
  const int64_t resident =
      std::clamp<int64_t>(target.shared_bytes_per_sm / bytes, 1, tuning.bin_blocks_per_sm);
  int width = problem.scatters_runs_of(2)
                  ? 1
                  : std::min(problem.patterns.widest_vector(), problem.max_items());
  if (rows > 1) width = static_cast<int>(std::gcd<int64_t>(width, updates));
  Schedule schedule = flat(problem, width);
  schedule.rule = Rule::kSharedBins;
  schedule.bins = bins;
  schedule.looped = true;
  schedule.inner.extent = updates;
  schedule.inner.threads =
      std::min(tuning.bin_threads * (resident < tuning.bin_blocks_per_sm ? 2 : 1),
               target.max_threads_per_block);
  if (rows > 1) {
    schedule.rows = {{.extent = rows}};
    schedule.ragged = false;
  }
  // A row's only block turns its scattered atomics into coalesced ones.
  const int64_t parts = rows > 1 && updates >= bins ? 1 : 0;
  schedule.splits =
      std::min({std::max(updates / (tuning.least_updates_per_bin * bins), parts),
                schedule.inner.count(), std::max<int64_t>(resident * target.sm_count / rows, 1)});
  // Atomics in global memory are slowest where they meet in few places.
  const int64_t least = target.sm_count / (scatter.type.bytes() > tuning.contended_bytes ? 3 : 8);
  if (schedule.blocks() < std::max<int64_t>(least, 2)) return std::nullopt;
  return schedule;
}

std::optional<Schedule> with_bins(const Problem& problem) {
  const ir::Node* scatter = problem.combining_scatter();
  if (scatter == nullptr || problem.group.members.size() > 1) return std::nullopt;
  const ir::Dims& shape = scatter->type.shape;
  const bool keeps_rows = shape.size() > 1 && ir::axis_sources(*scatter)[0] == 0 &&
                          problem.graph[scatter->operands[1]].type.shape[0] == shape[0];
  if (keeps_rows && scatter->type.bytes() > problem.simt().contended_bytes) {
    if (std::optional<Schedule> schedule = with_bins(problem, *scatter, shape[0])) return schedule;
  }
  return with_bins(problem, *scatter, 1);
}

}  // namespace

Schedule schedule_gpu_elementwise(const Problem& problem) {
  if (std::optional<Schedule> schedule = with_bins(problem)) return *std::move(schedule);
  Schedule schedule = choose(problem);
  schedule.splits = schedule.inner.count();
  return schedule;
}

}  // namespace braze::passes
