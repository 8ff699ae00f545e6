// The pool of a GPU's fault flags, each of which the host sees at some place in its own memory.
//
// Each flag has a number, in the order of the device's work, and the pool knows up to which number
// that work has finished. Only then is a zero flag clear, and only then is a dropped flag reused.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

#include "runtime/device/queue.h"

namespace braze::runtime {

class FaultFlags {
 public:
  // These four are for the thread that has the device's queue.
  absl::StatusOr<std::shared_ptr<FaultFlag>> take(Queue& queue);
  // Now and then, marks the queue after the work that has all the flags so far.
  absl::Status keep_up(Queue& queue);
  [[nodiscard]] uint64_t taken() const { return taken_; }
  [[nodiscard]] bool has_open() const { return finished_ < taken_; }

  // Whether anything still holds a flag, which a bound program may raise again.
  [[nodiscard]] bool has_held() const { return held_ > 0; }
  // For any thread that has waited for the work that had the first `count` flags.
  void finish(uint64_t count);

 protected:
  static constexpr int kFlagsPerPage = 4096;

  struct Place {
    int32_t* on_device;
    int32_t* on_host;
  };

  ~FaultFlags() = default;

  virtual absl::StatusOr<Place> new_page(Queue& queue) = 0;  // of zeros
  // Once a mark has been passed, the host sees the flags of all the work before it.
  virtual absl::Status set_mark(Queue& queue) = 0;
  virtual absl::StatusOr<bool> has_passed_mark() = 0;

 private:
  class Flag;
  struct Spare {
    Place place;
    uint64_t number;
  };

  absl::StatusOr<Place> unused_place(Queue& queue);

  uint64_t taken_ = 0;
  std::atomic<uint64_t> finished_ = 0;
  std::atomic<int64_t> held_ = 0;

  uint64_t marked_ = 0;  // finished once the mark is passed; 0 before the first
  uint64_t next_look_ = 0;

  std::mutex spares_mutex_;
  std::deque<Spare> spares_;  // about the oldest first
};

}  // namespace braze::runtime
