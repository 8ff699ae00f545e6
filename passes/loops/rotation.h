#pragma once

#include "ir/loop_plan.h"

namespace braze::passes {

// Says which memory each of the body's buffers has from run to run. The body first gets a copy for
// each output that is a capture, or that shares its buffer with another.
ir::Rotation rotate_buffers(ir::Plan& body);

}  // namespace braze::passes
