// From a device's public name to the device.
#pragma once

#include "braze/device.h"
#include "runtime/device/device.h"

namespace braze::frontend {

// Throws at the current call if the device is absent.
runtime::Device& open(Device device);

}  // namespace braze::frontend
