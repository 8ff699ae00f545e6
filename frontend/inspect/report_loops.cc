#include "frontend/inspect/report_loops.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/library/loop.h"
#include "support/readable.h"

namespace braze::frontend {

std::string describe_loop_step(const ir::Plan& plan, const ir::Loop& loop) {
  const ir::Node& node = plan.graph[loop.node];
  std::string text = ir::describe_loop(plan.graph, node);
  if (ir::callee(plan.graph, node).is_rolled) text += ", rolled from the steps of a plain loop";
  if (loop.steps_per_run > 1) {
    absl::StrAppend(&text, "; each launch takes up to ", loop.steps_per_run);
  } else if (!loop.is_one_kernel) {
    absl::StrAppend(&text, "; it is not one kernel, because ",
                    std::string(loop.why_not_one_kernel));
  }
  if (loop.runs_per_test > 1)
    absl::StrAppend(&text, "; its condition is tested after every ", loop.runs_per_test, " steps");
  return text;
}

std::string describe_loop_kernel(const ir::LoopKernel& kernel) {
  if (!kernel.tile.empty()) {
    const auto joined = [&](auto size) {
      return absl::StrJoin(kernel.tile, " x ", [&](std::string* out, const auto& axis) {
        absl::StrAppend(out, std::invoke(size, axis));
      });
    };
    return absl::StrCat("time tiles of ", joined(&ir::LoopKernel::TileAxis::extent),
                        ", with halos of ", joined(&ir::LoopKernel::TileAxis::halo));
  }
  if (kernel.has_block_rows) {
    return absl::StrCat("recurrence over ", support::counted(kernel.rows, "row", "rows"),
                        ", each in the shared memory of a block, with ",
                        support::counted(std::ssize(kernel.stages), "stage", "stages"));
  }
  std::string text =
      absl::StrCat("recurrence over ", support::counted(kernel.rows / kernel.lanes, "row", "rows"),
                   ", each with its state in registers");
  if (kernel.lanes > 1) absl::StrAppend(&text, " of ", kernel.lanes, " threads");
  if (kernel.steps_at_once > 1) {
    absl::StrAppend(&text, "; ", kernel.steps_at_once, " steps are loaded together",
                    kernel.is_staged ? ", and transposed through shared memory" : "");
  }
  return text;
}

}  // namespace braze::frontend
