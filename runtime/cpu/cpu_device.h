// The CPU as a device. Its work is done by the time that it has been queued.
#pragma once

#include <memory>

#include "runtime/device/backend.h"

namespace braze::runtime {

absl::StatusOr<std::unique_ptr<Backend>> open_cpu();

}  // namespace braze::runtime
