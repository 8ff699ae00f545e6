// The ways in which a thread's runs are watched or slowed down. With none on, a run pays one
// branch.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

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

// BRAZE_DEBUG, BRAZE_DUMP, BRAZE_DUMP_LIMIT and BRAZE_LOG, read once.
struct Environment {
  Modes modes = 0;
  std::string dump_folder;
  int dump_limit = 100;
  int log_level = 0;
};
const absl::StatusOr<Environment>& environment();

bool is_logging();
// Writes "braze: text" to standard error, in one piece.
void log_line(const std::string& text);

}  // namespace braze::runtime
