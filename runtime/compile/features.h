// Refuses plans that need what their device lacks.
#pragma once

#include "absl/functional/function_ref.h"
#include "runtime/device/device.h"

namespace braze::runtime {

// The error names the device, the feature and the user's line, which `line_of` gives for an origin.
absl::Status check_features(const ir::Plan& plan, const Device& device,
                            absl::FunctionRef<ir::SourceLine(ir::NodeId)> line_of);

}  // namespace braze::runtime
