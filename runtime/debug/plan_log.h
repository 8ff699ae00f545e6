// What BRAZE_LOG says of plans. A graph is compared with the last one whose results came from the
// same source lines, which tells why the plan of that one did not serve.
#pragma once

#include "runtime/device/device.h"

namespace braze::runtime {

// `plan` has been made from `graph`, in `seconds`.
void log_new_plan(const Device& device, const ir::Graph& graph, const ir::Plan& plan,
                  double seconds);
void log_reused_plan(const Device& device, const ir::Graph& graph);

}  // namespace braze::runtime
