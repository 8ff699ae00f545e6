// Where passes meet code generation.
#pragma once

#include "absl/status/statusor.h"
#include "ir/plan.h"
#include "passes/machine.h"

namespace braze::runtime {

class Device;

// Unlike a target that is only described, a device says which of its libraries can be used.
passes::Machine machine_of(const Device& device);

absl::StatusOr<ir::Plan> make_plan(ir::Graph graph, const passes::Machine& machine);

}  // namespace braze::runtime
