// The environment variables of debugging.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "runtime/debug/modes.h"

namespace braze::runtime {

// BRAZE_DEBUG, BRAZE_DUMP, BRAZE_DUMP_LIMIT and BRAZE_LOG, read once.
struct Environment {
  Modes modes = 0;
  std::string dump_folder;
  int dump_limit = 100;
  int log_level = 0;
};
const absl::StatusOr<Environment>& environment();

}  // namespace braze::runtime
