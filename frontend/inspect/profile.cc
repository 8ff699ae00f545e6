#include "braze/profile.h"

#include "frontend/device/devices.h"
#include "frontend/trace/node.h"
#include "runtime/debug/modes.h"
#include "runtime/debug/profiling.h"

namespace braze {

using namespace frontend;

namespace {

ProfiledStep summarize(const runtime::StepTimes& times) {
  ProfiledStep step = {.name = times.name,
                       .lines = times.lines,
                       .device = device_named(times.device),
                       .calls = std::ssize(times.seconds),
                       .seconds = runtime::median(times.seconds),
                       .bytes = times.bytes,
                       .scopes = {times.scopes.begin(), times.scopes.end()}};
  // A device too full for the copy is no reason to lose the times.
  const absl::StatusOr<double> copy_rate = runtime::copy_rate(open(step.device));
  if (absl::IsResourceExhausted(copy_rate.status()) || step.seconds == 0) return step;
  step.share_of_copy_rate = static_cast<double>(step.bytes) / step.seconds / checked(copy_rate);
  return step;
}

}  // namespace

Profile profile(const std::function<void()>& work, Location location) {
  {
    const Call call("profile", location);
    if (!work) fail("the function is empty");
    check(runtime::read_modes());
  }
  // No call is open here, or the operations of `work` would all take its line.
  const runtime::StepRecorder recorder;
  work();
  const Call call("profile", location);
  Profile result;
  for (const runtime::StepTimes& times : recorder.steps()) {
    result.steps_.push_back(summarize(times));
  }
  return result;
}

}  // namespace braze
