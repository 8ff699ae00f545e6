#include "passes/loops/schedules.h"

#include <algorithm>
#include <optional>

#include "ir/library/descriptor.h"
#include "ir/library/loop.h"

namespace braze::passes {

LoopSchedule schedule_loop(const ir::Graph& graph, const ir::Node& loop, const ir::Target& target,
                           WithBlockRows block_rows) {
  const ir::LoopTuning& tuning = target.tuning->loops;
  LoopSchedule schedule;
  StepGraph& step = schedule.step;
  Obstacle& obstacle = schedule.obstacle;
  int64_t bytes = 0;
  for (const ir::Type& type : loop.result_types()) bytes += type.bytes();
  if (ir::is_branch(graph, loop) && bytes > tuning.max_branch_bytes) {
    obstacle = "a kernel would copy its large results when the other side is chosen";
    return schedule;
  }
  obstacle = find_advancing_windows(graph, loop, target, step);
  if (obstacle.empty()) obstacle = find_streams(ir::state_count(loop), step);
  if (!obstacle.empty()) return schedule;

  const bool can_fault = std::ranges::any_of(
      step.graph.nodes, [](const ir::Node& node) { return !ir::fault_text(node).empty(); });
  if (can_fault && loop.op == ir::Op::kWhile) {
    obstacle = "it has to stop if an index is out of range";
    return schedule;
  }
  obstacle = schedule_recurrence(schedule, target);
  if (obstacle.empty() || ir::is_branch(graph, loop)) return schedule;
  std::optional<LoopSchedule> in_blocks;
  if (block_rows == WithBlockRows::kYes) in_blocks = {.step = step};
  if (!can_fault && loop.op != ir::Op::kWhile) {
    if (const Obstacle tiles = schedule_time_tiles(schedule, target); tiles != kNoStencil)
      obstacle = tiles;
  }
  if (!obstacle.empty() && in_blocks && schedule_block_rows(*in_blocks, target))
    return *std::move(in_blocks);
  return schedule;
}

}  // namespace braze::passes
