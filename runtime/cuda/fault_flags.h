// Fault flags lie in host memory that the GPU can write, so a check that passes moves no data.
//
// Each flag has a number, in the order of the device's work, and the pool knows up to which number
// that work has finished. Only then is a zero flag clear, and only then is a dropped flag reused.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

#include "runtime/cuda/driver.h"
#include "runtime/device/device.h"

namespace braze::runtime::cuda {

class FaultFlags {
 public:
  // These three are for the thread that has the device's queue, with the context current.
  absl::StatusOr<std::shared_ptr<FaultFlag>> take();
  // Now and then, marks the stream after the work that has all the flags so far.
  absl::Status keep_up(CUstream stream);
  [[nodiscard]] uint64_t taken() const { return taken_; }
  [[nodiscard]] bool has_open() const { return finished_ < taken_; }

  // For any thread that has waited for the work that had the first `count` flags.
  void finish(uint64_t count);

 private:
  class Flag;
  struct Spare {
    int32_t* address;
    uint64_t number;
  };

  absl::StatusOr<int32_t*> unused_address();

  uint64_t taken_ = 0;
  std::atomic<uint64_t> finished_ = 0;

  CUevent mark_ = nullptr;
  uint64_t marked_ = 0;  // finished once `mark_` is
  uint64_t next_look_ = 0;

  std::mutex spares_mutex_;
  std::deque<Spare> spares_;  // about the oldest first
};

}  // namespace braze::runtime::cuda
