// The way from a traced graph to a plan.
#pragma once

#include <functional>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/plan.h"

namespace braze::passes {

// A pass from graph to graph. Users give its name to `braze inspect --after`.
struct Rewrite {
  std::string_view name;
  ir::Graph (*apply)(ir::Graph&& graph, const ir::Target& target);
};
absl::Span<const Rewrite> rewrites();  // in the order in which make_plan applies them

// Gives a scheduled step its kernel, bindings and launch size. Passes do not see code generation,
// so the caller supplies it: codegen::lower.
using Lowering = std::function<absl::Status(const ir::Plan&, ir::Step&)>;

// Rewrites, routes, fuses, schedules and lowers `graph`, then places its values. Parameter numbers,
// scalar slots and the order of outputs stay as they are.
absl::StatusOr<ir::Plan> make_plan(ir::Graph graph, const ir::Target& target,
                                   const Lowering& lower);

}  // namespace braze::passes
