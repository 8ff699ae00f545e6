#include "runtime/debug/profiling.h"

#include <algorithm>

#include "ir/traffic.h"
#include "runtime/debug/modes.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

// A copy of this many times the last cache measures memory alone.
constexpr int64_t kCopiedCaches = 8;
constexpr int64_t kLeastCopyBytes = int64_t{1} << 20;
constexpr int kTimedCopies = 5;

constinit thread_local StepRecorder* recorder = nullptr;

absl::StatusOr<double> measure_copy(Device& device, int64_t bytes) {
  BRAZE_ASSIGN_OR_RETURN(const Buffer both, device.allocate(2 * bytes));
  // Pages that were never written are not really read.
  BRAZE_RETURN_IF_ERROR(
      device.submit([&](Queue& queue) { return queue.zero(both.data(), both.bytes()); }));
  const auto copy = [&](Queue& queue) {
    return queue.copy(both.data() + bytes, both.data(), bytes);
  };
  std::vector<double> times(kTimedCopies);
  for (double& time : times) {
    BRAZE_ASSIGN_OR_RETURN(time, device.time(copy));
  }
  return static_cast<double>(both.bytes()) / median(times);
}

}  // namespace

StepRecorder::StepRecorder() : outer_(std::exchange(recorder, this)) { thread_modes |= kProfile; }

StepRecorder::~StepRecorder() {
  recorder = outer_;
  if (outer_ == nullptr) thread_modes &= ~kProfile;
}

absl::Status profile_step(const Executable& executable, size_t step, const std::string& lines,
                          const std::vector<std::string_view>& scopes, QueueWork work) {
  Device& device = executable.device();
  BRAZE_ASSIGN_OR_RETURN(const double seconds, device.time(work));
  StepTimes times = {
      .device = device.id(),
      .name = executable.step_name(step),
      .lines = lines,
      .scopes = scopes,
      .bytes = ir::traffic_of(executable.plan(), executable.plan().steps[step]).total()};
  // Plans that differ only in what they may overwrite share their rows.
  const auto [row, is_new] = recorder->rows_.try_emplace(
      std::tuple(&device, times.name, lines, scopes, times.bytes, step), recorder->steps_.size());
  if (is_new) recorder->steps_.push_back(std::move(times));
  recorder->steps_[row->second].seconds.push_back(seconds);
  return absl::OkStatus();
}

absl::StatusOr<double> copy_rate(Device& device) {
  std::atomic<double>& known = device.copy_rate;
  if (known > 0) return known.load();
  int64_t bytes = kCopiedCaches * device.target().cache_bytes;
  absl::StatusOr<double> rate = measure_copy(device, bytes);
  if (rate.ok()) known = *rate;
  // A smaller copy is a poorer yardstick, so it is not kept.
  while (absl::IsResourceExhausted(rate.status()) && bytes > kLeastCopyBytes) {
    bytes /= 2;
    rate = measure_copy(device, bytes);
  }
  return rate;
}

double median(std::vector<double> values) {
  // Of two, the lower: the other may have warmed the device up.
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace braze::runtime
