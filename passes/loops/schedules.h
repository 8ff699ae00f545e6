// The choice of a kernel that runs many steps of a loop. See ir/loop_kernel.h.
#pragma once

#include "ir/target.h"
#include "passes/loops/step_graph.h"

namespace braze::passes {

inline constexpr Obstacle kNoStencil = "it is no stencil on one grid";
inline constexpr Obstacle kNoRows = "each element of its state depends on too many others";

struct LoopSchedule {
  StepGraph step;
  Obstacle obstacle;  // if there is one, the rest means nothing
  // The results that may not take their operands' memory, since other threads read that.
  std::vector<int> unshared_results;
  int64_t work = 0;           // of one element of the state in one step
  int64_t steps_per_run = 0;  // of time tiles; a recurrence runs them all
};

// Block rows come last, so passes that could yet make a loop a recurrence do without them.
enum class WithBlockRows : uint8_t { kNo, kYes };
LoopSchedule schedule_loop(const ir::Graph& graph, const ir::Node& loop, const ir::Target& target,
                           WithBlockRows block_rows = WithBlockRows::kNo);

// Each fills in the schedule, or says why it does not apply.
Obstacle schedule_recurrence(LoopSchedule& schedule, const ir::Target& target);
Obstacle schedule_time_tiles(LoopSchedule& schedule, const ir::Target& target);
bool schedule_block_rows(LoopSchedule& schedule, const ir::Target& target);

}  // namespace braze::passes
