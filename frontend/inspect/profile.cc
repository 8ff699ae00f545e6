#include "braze/profile.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "frontend/device/devices.h"
#include "frontend/trace/node.h"
#include "runtime/debug/modes.h"
#include "runtime/debug/profiling.h"
#include "support/readable.h"

namespace braze {

using namespace frontend;

namespace {

double total_seconds(const ProfiledStep& step) {
  return step.seconds * static_cast<double>(step.calls);
}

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

std::string Profile::text() const {
  if (steps_.empty()) return "No step ran. Only what is evaluated within the profile is timed.\n";
  double total = 0;
  int width = 4;
  for (const ProfiledStep& step : steps_) {
    total += total_seconds(step);
    width = std::max(width, static_cast<int>(step.name.size()));
  }
  std::string text =
      absl::StrFormat("%-*s  %6s  %9s  %7s  %10s  %8s  %9s  %s\n", width, "step", "calls", "time",
                      "of all", "moved", "GB/s", "of a copy", "source");
  const auto per = [](double part, double whole) { return whole > 0 ? part / whole : 0; };
  for (const ProfiledStep& step : steps_) {
    absl::StrAppendFormat(&text, "%-*s  %6d  %9s  %6.1f%%  %10s  %8.1f  %8.0f%%  %s\n", width,
                          step.name, step.calls, support::readable_seconds(step.seconds),
                          100 * per(total_seconds(step), total),
                          support::readable_bytes(step.bytes),
                          per(static_cast<double>(step.bytes) / 1e9, step.seconds),
                          100 * step.share_of_copy_rate, step.lines);
  }
  return absl::StrCat(text, "All calls together: ", support::readable_seconds(total), "\n");
}

}  // namespace braze
