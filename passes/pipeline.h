// The way from a traced graph to a plan.
#pragma once

#include <functional>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/plan.h"
#include "passes/machine.h"

namespace braze::passes {

// A pass from graph to graph. Users give its name to `braze inspect --after`.
struct Rewrite {
  std::string_view name;
  ir::Graph (*apply)(ir::Graph&& graph, const Machine& machine);
};
absl::Span<const Rewrite> rewrites();  // in the order in which make_plan applies them

// Gives a step its launches. Passes do not see code generation,
// so the caller supplies it: codegen::lower.
using Lowering = std::function<absl::Status(const ir::Plan&, ir::Step&)>;

// Rewrites, routes, fuses, schedules and lowers `graph`, then places its values. Parameter numbers,
// scalar slots and the order of outputs stay as they are. With assertions on, the graph is verified
// after every pass.
absl::StatusOr<ir::Plan> make_plan(ir::Graph graph, const Machine& machine, const Lowering& lower);

}  // namespace braze::passes
