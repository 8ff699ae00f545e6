// For a run whose steps are submitted one at a time: what its loops do in between.
#pragma once

#include "runtime/device/device.h"

namespace braze::runtime {

// Each call is a turn of its own at the device.
class SubmittingLauncher final : public EagerLauncher {
 public:
  explicit SubmittingLauncher(Device& device) : device_(device) {}

  absl::Status launch(const Launch& launch, absl::Span<uint64_t> words) override {
    return device_.submit([&](Queue& queue) { return queue.launch(launch, words); });
  }
  absl::Status copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    return device_.submit([&](Queue& queue) { return queue.copy(to, from, bytes); });
  }
  absl::Status zero(std::byte* data, int64_t bytes) override {
    return device_.submit([&](Queue& queue) { return queue.zero(data, bytes); });
  }
  absl::Status call(QueueWork work) override { return device_.submit(work); }
  absl::Status read(void* host, const std::byte* from, int64_t bytes) override {
    return device_.submit([&](Queue& queue) { return queue.read(host, from, bytes); });
  }

 private:
  Device& device_;
};

}  // namespace braze::runtime
