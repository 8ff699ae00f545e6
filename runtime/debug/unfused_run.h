// Running a graph without fusion: each operation is a plan of its own, and stores its result.
#pragma once

#include "runtime/execute/run.h"

namespace braze::runtime {

// As run(), but no argument is overwritten. With kCheckNans on, it stops at a new NaN.
absl::Status run_unfused(Device& device, const Request& request, Values& outputs);

}  // namespace braze::runtime
