// Where passes meet code generation.
#pragma once

#include "absl/status/statusor.h"
#include "ir/plan.h"
#include "passes/machine.h"

namespace braze::runtime {

class Device;
using passes::Machine;

// Unlike a target that is only described, a device says which of its libraries can be used.
Machine machine_of(const Device& device);

absl::StatusOr<ir::Plan> make_plan(ir::Graph graph, const Machine& machine);

}  // namespace braze::runtime
