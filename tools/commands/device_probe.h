// The yardsticks of `braze bench`: the default device's copy rate and launch time.
#pragma once

#include "absl/functional/function_ref.h"
#include "bench/measure.h"

namespace braze::tools {

// How much to copy on a device. With 0 the device is only named.
using CopyBytes = absl::FunctionRef<int64_t(Device)>;

// Runs in a child process, because one that has opened a GPU cannot hand it on to its children.
bench::Measurement probe_device(CopyBytes copy_bytes);

}  // namespace braze::tools
