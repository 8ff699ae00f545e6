// How the ranks on one machine share it.
#pragma once

#include "runtime/device/device.h"
#include "runtime/distributed/mpi.h"

namespace braze::runtime {

struct Placement {
  DeviceId device;
  Device* linked = nullptr;  // the same, if it can have links
};

// Makes this rank's device the default, and gives the host's threads its share of the cores. It
// waits for the machine's other ranks.
absl::StatusOr<Placement> take_place(Communicator& machine);

}  // namespace braze::runtime
