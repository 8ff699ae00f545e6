#include "runtime/debug/profiling.h"

#include <algorithm>
#include <array>

#include "runtime/debug/describe.h"
#include "runtime/debug/modes.h"
#include "runtime/device/gpu.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace braze::runtime {
namespace {

// Several times the largest caches.
constexpr int64_t kGpuCopyBytes = int64_t{512} << 20;
constexpr int64_t kCpuCopyBytes = int64_t{128} << 20;
constexpr int64_t kLeastCopyBytes = int64_t{1} << 20;
constexpr int kTimedCopies = 5;

constinit thread_local StepRecorder* recorder = nullptr;

absl::StatusOr<double> seconds_taken(Backend& device, QueueWork work) {
  if (device.target().is_gpu()) return time_on_gpu(device, work);
  const support::Stopwatch stopwatch;
  BRAZE_RETURN_IF_ERROR(device.submit(work));
  return stopwatch.seconds();
}

absl::StatusOr<double> measure_copy(Backend& device, int64_t bytes) {
  BRAZE_ASSIGN_OR_RETURN(const Buffer both, device.allocate(2 * bytes));
  // Pages that were never written are not really read.
  BRAZE_RETURN_IF_ERROR(
      device.submit([&](Queue& queue) { return queue.zero(both.data(), both.bytes()); }));
  const auto copy = [&](Queue& queue) {
    return queue.copy(both.data() + bytes, both.data(), bytes);
  };
  std::vector<double> times(kTimedCopies);
  for (double& time : times) {
    BRAZE_ASSIGN_OR_RETURN(time, seconds_taken(device, copy));
  }
  return static_cast<double>(both.bytes()) / median(times);
}

}  // namespace

StepRecorder::StepRecorder() : outer_(std::exchange(recorder, this)) { thread_modes |= kProfile; }

StepRecorder::~StepRecorder() {
  recorder = outer_;
  if (outer_ == nullptr) thread_modes &= ~kProfile;
}

absl::Status profile_step(Backend& device, const Executable& executable, size_t step,
                          const std::string& lines, QueueWork work) {
  BRAZE_ASSIGN_OR_RETURN(const double seconds, seconds_taken(device, work));
  StepTimes times = {.device_index = device.index(),
                     .name = executable.step_name(step),
                     .lines = lines,
                     .bytes = bytes_touched(executable.plan(), executable.plan().steps[step])};
  // Plans that differ only in what they may overwrite share their rows.
  const auto [row, is_new] = recorder->rows_.try_emplace(
      std::tuple(times.device_index, times.name, lines, times.bytes, step),
      recorder->steps_.size());
  if (is_new) recorder->steps_.push_back(std::move(times));
  recorder->steps_[row->second].seconds.push_back(seconds);
  return absl::OkStatus();
}

absl::StatusOr<double> copy_rate(Device& device) {
  static constinit std::array<std::atomic<double>, 1 + kMaxGpus> rates = {};
  std::atomic<double>& known = rates[device.index() - kCpuIndex];
  if (known > 0) return known.load();
  int64_t bytes = device.target().is_gpu() ? kGpuCopyBytes : kCpuCopyBytes;
  absl::StatusOr<double> rate = measure_copy(Backend::of(device), bytes);
  if (rate.ok()) known = *rate;
  // A smaller copy is a poorer yardstick, so it is not kept.
  while (absl::IsResourceExhausted(rate.status()) && bytes > kLeastCopyBytes) {
    bytes /= 2;
    rate = measure_copy(Backend::of(device), bytes);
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
