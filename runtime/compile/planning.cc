#include "runtime/compile/planning.h"

#include "codegen/lower/lower.h"
#include "passes/pipeline.h"
#include "runtime/device/device.h"

namespace braze::runtime {

passes::Machine machine_of(const Device& device) {
  return {device.target(), [&device] { return device.attention_obstacle(); }};
}

absl::StatusOr<ir::Plan> make_plan(ir::Graph graph, const passes::Machine& machine) {
  return passes::make_plan(std::move(graph), machine, codegen::lower);
}

}  // namespace braze::runtime
