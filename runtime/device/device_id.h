// The name of a device.
#pragma once

#include <string>

#include "ir/target.h"

namespace braze::runtime {

// A back end has at most this many devices.
inline constexpr int kMaxDevices = 64;

struct DeviceId {
  ir::BackendKind kind = ir::BackendKind::kCpu;
  int ordinal = 0;

  bool operator==(const DeviceId&) const = default;
};

inline constexpr DeviceId kHost = {};

std::string to_string(DeviceId id);  // "cpu", "cuda:0"

}  // namespace braze::runtime
