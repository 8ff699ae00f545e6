// What becomes of the loops of a graph.
#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "frontend/trace/to_graph.h"
#include "ir/loop_plan.h"
#include "runtime/compile/planning.h"
#include "tests/support/device_test.h"

namespace braze::test {

inline std::string loop_form(const ir::Loop& loop) {
  if (loop.steps_per_run > 1) return "tiles";
  if (loop.runs_per_test > 1) return "several steps for each test";
  if (!loop.is_one_kernel) return absl::StrCat("steps: ", std::string(loop.why_not_one_kernel));
  const ir::LoopKernel& kernel = *loop.body.steps[0].loop_kernel;
  if (kernel.has_block_rows) return absl::StrCat(kernel.rows, " block rows");
  return absl::StrCat(kernel.is_staged ? "staged " : "", kernel.rows / kernel.lanes,
                      kernel.lanes > 1 ? " shared" : "", " rows");
}

// "tiles", "staged 64 rows" or "steps: ..." for each loop, and then the plan's notes.
inline std::vector<std::string> loop_forms(const Tensors& tensors,
                                           const ir::Target& target = ir::cuda_target(90)) {
  const absl::StatusOr<ir::Plan> plan =
      runtime::make_plan(frontend::to_graph(tensors).graph, {target});
  if (!plan.ok()) return {plan.status().ToString()};
  std::vector<std::string> forms;
  for (const auto& loop : plan->loops) forms.push_back(loop_form(*loop));
  for (const ir::Note& note : plan->graph.notes) forms.emplace_back(note.text);
  return forms;
}

}  // namespace braze::test
