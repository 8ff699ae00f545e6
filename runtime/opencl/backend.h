// Devices of any vendor, through OpenCL.
#pragma once

#include "runtime/device/backend.h"

namespace braze::runtime {

const Backend& opencl_backend();

}  // namespace braze::runtime
