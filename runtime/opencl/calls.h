// The library steps of an OpenCL device.
#pragma once

#include "runtime/calls/library_call.h"

namespace braze::runtime::opencl {

// Why CLBlast cannot be used, if it cannot. This loads it.
absl::Status load_clblast();
PreparedCall prepare_product(const CallSetup& setup);

// The CPU's call, on copies of the operands.
PreparedCall prepare_on_host(const CallSetup& setup);

}  // namespace braze::runtime::opencl
