#include "runtime/debug/modes.h"

#include "runtime/debug/environment.h"
#include "support/status.h"

namespace braze::runtime {

absl::Status read_modes() {
  if (thread_modes != kUnread) return absl::OkStatus();
  BRAZE_RETURN_IF_ERROR(environment().status());
  thread_modes = environment()->modes;
  return absl::OkStatus();
}

}  // namespace braze::runtime
