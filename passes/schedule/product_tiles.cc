#include "passes/schedule/product_tiles.h"

#include "ir/matrix.h"
#include "ir/views.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::NodeId;

constexpr int kWarpgroupRows = ir::kWarpgroupWarps * ir::kWarpRows;

// `at` is a variable for each axis of the operand, and `element` is where that lies.
std::optional<ir::StoredMatrices> as_stored_matrices(ir::IndexPool& pool, const ir::Graph& graph,
                                                     const ir::Access& element,
                                                     const ir::Coordinates& at, int depth_axis) {
  constexpr int64_t kMostChunks = std::numeric_limits<int32_t>::max();
  const auto [base, index] = element;
  const std::optional<int64_t> along = pool.stride(index, at[depth_axis]);
  const std::optional<int64_t> across = pool.stride(index, at[3 - depth_axis]);
  const ir::Type& type = graph[base].type;
  if (!along || !across || ir::alignment_of(graph, base) < ir::kChunkBytes ||
      type.bytes() / ir::kChunkBytes > kMostChunks) {
    return std::nullopt;
  }
  const bool is_transposed = *along != 1;
  if (is_transposed && (*across != 1 || !ir::is_half(type.dtype))) return std::nullopt;
  const int64_t per_chunk = ir::kChunkBytes / byte_size(type.dtype);
  const bool has_one_row = at[3 - depth_axis] == ir::IndexPool::kZero;
  const int64_t pitch = is_transposed ? *along : has_one_row ? per_chunk : *across;
  const ir::Sum start =
      pool[pool.add(pool.add(index, at[depth_axis], -*along), at[3 - depth_axis], -*across)];
  if (pitch <= 0 || pitch % per_chunk != 0 || pool.step(start) % per_chunk != 0 ||
      start.constant() % per_chunk != 0) {
    return std::nullopt;
  }
  return ir::StoredMatrices{base, is_transposed, pitch / per_chunk};
}

double multiplication_rate(const TileProblem& problem, const ir::Target& target) {
  return target.tuning->matrices.multiplication_rate * ir::per_half(problem.operands);
}

double memory_time(const TileProblem& problem, const ir::Target& target) {
  const auto rows = static_cast<double>(problem.shape.rows);
  const auto columns = static_cast<double>(problem.shape.launch_columns);
  const double operands =
      (rows + columns) * static_cast<double>(problem.shape.depth) * byte_size(problem.operands);
  return static_cast<double>(problem.shape.batches) *
         (operands + rows * columns * problem.result_bytes / problem.products) /
         target.tuning->matrices.memory_rate;
}

double time_of_tiles(const TileProblem& problem, int rows, int columns, const ir::Target& target) {
  const ir::MatrixTuning& tuning = target.tuning->matrices;
  const ir::ProductShape& shape = problem.shape;
  const auto depth = static_cast<double>(shape.depth);
  const int64_t tiles =
      shape.batches * ir::ceil_div(shape.rows, rows) * ir::ceil_div(shape.launch_columns, columns);
  // Every count of few tokens gets the same tile, and so the same kernel.
  const int filled_rows = shape.rows <= kWarpgroupRows ? rows / 2 : rows;
  const double product =
      depth * std::max(rows * columns / multiplication_rate(problem, target),
                       (filled_rows + columns) * byte_size(problem.operands) / tuning.fill_rate);
  const double epilogue = kWarpgroupRows * 2.0 * columns / problem.products *
                          (problem.epilogue_cost + tuning.store_cost) / tuning.epilogue_rate;
  const auto rounds = static_cast<double>(ir::ceil_div(tiles, target.sm_count));
  // The widest tile leaves room for only three stages.
  const double stalls = rows * columns > tuning.tile_rows * 192 ? 1 + tuning.short_ring_loss : 1;
  return std::max(rounds * std::max(product * stalls, epilogue), memory_time(problem, target)) +
         std::min(product, epilogue);
}

}  // namespace

std::optional<ir::StoredMatrices> find_stored_matrices(const ir::Graph& graph, NodeId operand,
                                                       int depth_axis,
                                                       absl::FunctionRef<bool(NodeId)> is_stored) {
  ir::IndexPool pool;
  const ir::Coordinates first = ir::any_element(pool, graph[operand].type.shape);
  std::optional<ir::StoredMatrices> deepest;
  ir::Coordinates at = first;
  int64_t needed = graph[operand].type.size();
  for (NodeId id = operand;; id = graph[id].operands[0]) {
    const ir::Node& node = graph[id];
    const bool ends = is_stored(id);
    // Nothing is computed only to be sliced away.
    if (ends || (node.type.size() <= needed && node.op != ir::Op::kReshape)) {
      const ir::Access element{id, ir::flatten(pool, at, node.type.shape)};
      if (const auto found = as_stored_matrices(pool, graph, element, first, depth_axis))
        deepest = found;
    }
    if (ends || (!is_strided_view(node.op) && node.op != ir::Op::kGather)) return deepest;
    needed = std::min(needed, node.type.size());
    at = ir::reads(pool, graph, id, at).back().at;
  }
}

ProductTile quickest_tile(const TileProblem& problem, const ir::Target& target) {
  const ir::MatrixTuning& tuning = target.tuning->matrices;
  // The results of a tile, or a second set of sums, have to fit beside the rest.
  const int widest =
      2 * tuning.lane_sums / (problem.result_bytes > 2 || ir::is_float8(problem.operands) ? 2 : 1);
  const int narrowest = problem.needs_panels ? ir::kPanelHalves : 2 * ir::kStepColumns;
  ProductTile best;
  for (const int rows : {tuning.tile_rows, kWarpgroupRows}) {
    if (rows > kWarpgroupRows && problem.shape.rows <= kWarpgroupRows) continue;
    for (const int columns : {256, 192, 128, 64, 32, 16}) {
      if (columns > widest || columns % (narrowest * problem.products) != 0) continue;
      const double time = time_of_tiles(problem, rows, columns, target);
      if (best.rows == 0 || time < best.time) best = {rows, columns, time};
    }
  }
  return best;
}

double least_time(const TileProblem& problem, const ir::Target& target) {
  const ir::ProductShape& shape = problem.shape;
  const double multiplications = static_cast<double>(shape.batches * shape.rows) *
                                 static_cast<double>(shape.launch_columns) *
                                 static_cast<double>(shape.depth);
  return std::max(multiplications / multiplication_rate(problem, target) / target.sm_count,
                  memory_time(problem, target));
}

}  // namespace braze::passes
