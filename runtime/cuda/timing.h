// Times work by the GPU's own clock.
#pragma once

#include "runtime/device/device.h"

namespace braze::runtime::cuda {

absl::StatusOr<double> time_on_gpu(Device& device, QueueWork work);  // see Device::time()

}  // namespace braze::runtime::cuda
