// The ways in which a thread's runs are debugged or profiled. With none on, a run pays one
// branch.
#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace braze::runtime {

using Modes = uint8_t;
enum Mode : Modes {
  kUnfused = 1,
  kWaitEachStep = 2,
  kLineInfo = 4,
  kCheckNans = 8,
  kDump = 16,
  kLogReuse = 32,
  kProfile = 64,
  kUnread = 128,  // the thread has yet to take its modes from the environment
};

inline constinit thread_local Modes thread_modes = kUnread;

// Comes before any use of `thread_modes` but a comparison with 0. Fails if a variable is malformed.
absl::Status read_modes();

inline bool is_on(Modes any) { return (thread_modes & any) != 0; }

}  // namespace braze::runtime
