#include "ir/library/small_solver.h"

#include <algorithm>
#include <bit>

#include "ir/library/descriptor.h"

namespace braze::ir {

std::optional<SmallSolver> SmallSolver::of(const Graph& graph, const Node& node,
                                           const Target& target) {
  const SolverTuning& tuning = target.tuning->solvers;
  const Solver solver = *descriptor(node.op).solver;
  const Type& type = graph[node.operands[0]].type;
  if (solver == Solver::kDeterminant || solver == Solver::kQr || solver == Solver::kSvd ||
      solves_pairs(node) || !is_wide_float(type.dtype) || type.size() == 0 ||
      graph[node.operands.back()].type.size() == 0)
    return std::nullopt;
  const bool is_eigh = solver == Solver::kEigh;
  const auto [batch, order, columns] = SolverSize::of(type);
  if (order > (is_eigh ? tuning.largest_eigh_order : tuning.largest_order)) return std::nullopt;

  SmallSolver small{.solver = solver, .batch = batch, .order = order};
  if (node.operands.size() > 1) small.sides = SolverSize::of(graph[node.operands[1]].type).columns;
  if (is_eigh) small.sides = order;
  const int64_t parts = ceil_div(small.sides, std::max(order, tuning.sides_at_once));
  if (parts > 0) small.sides_each = ceil_div(small.sides, parts);
  const int64_t groups = batch * small.groups_per_matrix();
  const int64_t bytes = small.elements() * byte_size(type.dtype);
  if (!target.is_simt()) {
    small.groups = target.warp_size;
    const bool gains = 2 * batch >= small.groups && bytes * small.groups <= tuning.block_bytes;
    return gains ? std::optional(small) : std::nullopt;
  }
  // Fewer lanes are idle less often, but each then takes longer and needs more memory.
  small.lanes = static_cast<int>(std::bit_ceil<uint64_t>(
      std::min<int64_t>(std::max(order, small.sides_each),
                        order > 2 * target.warp_size ? tuning.block_threads : target.warp_size)));
  while (small.lanes > 1 && small.lanes <= target.warp_size &&
         groups * small.lanes > 2 * tuning.threads_per_sm * target.sm_count &&
         2 * bytes <= tuning.thread_bytes * small.lanes)
    small.lanes /= 2;
  const int64_t room = std::min(tuning.block_bytes, target.static_shared_bytes) /
                       (small.elements() * byte_size(type.dtype));
  if (room * small.lanes < target.warp_size) return std::nullopt;
  // Only the lanes of one warp agree when to stop iterating.
  const int threads = is_eigh && small.lanes > 1 ? target.warp_size : tuning.block_threads;
  small.spans_warps = small.lanes > target.warp_size;
  small.groups =
      static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(room, threads / small.lanes)));
  return small;
}

}  // namespace braze::ir
