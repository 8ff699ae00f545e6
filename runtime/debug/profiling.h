// The time that each step takes on its device.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/execute/executable.h"

namespace braze::runtime {

// One step of one plan, run from the same source lines and scopes.
struct StepTimes {
  DeviceId device;
  std::string name;
  std::string lines;
  std::vector<std::string_view> scopes;
  int64_t bytes = 0;            // see ir/traffic.h
  std::vector<double> seconds;  // of each call
};

// While it lives, this thread runs one step at a time, and times each. Only the innermost records.
class StepRecorder {
 public:
  StepRecorder();  // after read_modes()
  StepRecorder(const StepRecorder&) = delete;
  StepRecorder& operator=(const StepRecorder&) = delete;
  ~StepRecorder();

  [[nodiscard]] const std::vector<StepTimes>& steps() const { return steps_; }  // as first run

 private:
  friend absl::Status profile_step(const Executable& executable, size_t step,
                                   const std::string& lines,
                                   const std::vector<std::string_view>& scopes, QueueWork work);
  StepRecorder* outer_;
  std::vector<StepTimes> steps_;
  using Key = std::tuple<const Device*, std::string, std::string, std::vector<std::string_view>,
                         int64_t, size_t>;
  absl::flat_hash_map<Key, size_t> rows_;
};

// Does `work`, waits for it, and gives its time to this thread's recorder.
absl::Status profile_step(const Executable& executable, size_t step, const std::string& lines,
                          const std::vector<std::string_view>& scopes, QueueWork work);

// The bytes that a large plain copy reads and writes in a second. It is measured once for a device.
absl::StatusOr<double> copy_rate(Device& device);

double median(std::vector<double> values);

}  // namespace braze::runtime
