// A loop in the modes that run one operation at a time.
#pragma once

#include "runtime/device/device.h"
#include "runtime/execute/request.h"

namespace braze::runtime {

// `graph` is that of a SingleOp, whose last node is the loop. Gives its last state.
absl::StatusOr<Values> run_loop_unfused(Device& device, const ir::Graph& graph,
                                        absl::Span<const Argument> arguments);

}  // namespace braze::runtime
