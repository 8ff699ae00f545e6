#include "runtime/device/queue.h"

#include "support/status.h"

namespace braze::runtime {

absl::StatusOr<bool> EagerLauncher::holds(const Condition& condition) {
  uint8_t flag = 0;
  BRAZE_RETURN_IF_ERROR(read(&flag, condition.flag, sizeof(flag)));
  if (flag == 0) return false;
  for (const uint64_t address : condition.faults) {
    int32_t fault = 0;
    BRAZE_RETURN_IF_ERROR(read(&fault, reinterpret_cast<const std::byte*>(address), sizeof(fault)));
    if (fault != 0) return false;
  }
  return true;
}

absl::Status EagerLauncher::branch(const Condition& condition, LaunchWork then,
                                   const LaunchWork* otherwise) {
  BRAZE_ASSIGN_OR_RETURN(const bool is_taken, holds(condition));
  if (is_taken) return then(*this);
  return otherwise == nullptr ? absl::OkStatus() : (*otherwise)(*this);
}

absl::Status EagerLauncher::loop(const Condition& condition, LaunchWork body) {
  while (true) {
    BRAZE_ASSIGN_OR_RETURN(const bool goes_on, holds(condition));
    if (!goes_on) return absl::OkStatus();
    BRAZE_RETURN_IF_ERROR(body(*this));
  }
}

}  // namespace braze::runtime
