// The back ends, and the devices that are open.
#pragma once

#include <vector>

#include "absl/types/span.h"
#include "runtime/device/backend.h"
#include "runtime/device/device.h"

namespace braze::runtime {

absl::Span<const Backend* const> backends();  // in the order of ir::BackendKind
inline const Backend& backend_of(ir::BackendKind kind) {
  return *backends()[static_cast<size_t>(kind)];
}

// Opens the device on first use, or says why it cannot. Later calls cost one load.
absl::StatusOr<Device*> get_device(DeviceId id);
Device* find_open_device(DeviceId id);  // null unless get_device() has opened it

// Why the device cannot compute: it is absent, has no compiler, or has failed to open. Opens
// nothing.
absl::Status check_usable(DeviceId id);
// Those that pass that check, the CPU first. See Backend::must_be_chosen().
std::vector<DeviceId> usable_devices(const Backend& backend);
std::vector<DeviceId> usable_devices();

std::optional<DeviceId> parse_device(std::string_view text);  // as BRAZE_DEVICE spells it

// That of BRAZE_DEVICE, else the first CUDA GPU that opens and has a compiler, else the CPU;
// read once. Fails if the variable is malformed or names a GPU that is not there.
const absl::StatusOr<DeviceId>& default_device_id();
// For the rank that has this place on its machine: the GPUs of the default kind are taken in turn,
// unless BRAZE_DEVICE names one. It is the default from then on.
absl::StatusOr<DeviceId> choose_device_by_place(int place);

}  // namespace braze::runtime
