// From a device's public name to the device.
#pragma once

#include "braze/device.h"
#include "frontend/trace/access.h"
#include "runtime/device/device.h"

namespace braze::frontend {

inline runtime::DeviceId id_of(Device device) {
  return {static_cast<ir::BackendKind>(Access::kind(device)), Access::ordinal(device)};
}
inline Device device_named(runtime::DeviceId id) {
  return Access::device(static_cast<Access::DeviceKind>(id.kind), id.ordinal);
}

// Throws at the current call if the device is absent.
runtime::Device& open(Device device);

}  // namespace braze::frontend
