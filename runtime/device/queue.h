// How a device is given work.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/device/faults.h"
#include "runtime/device/launch.h"

namespace braze::runtime {

class FaultFlag : public Fault {
 public:
  [[nodiscard]] virtual int32_t* address() = 0;  // on the device; starts as zero
};

// It holds if the bool is true, and none of the fault flags is raised.
struct Condition {
  static constexpr size_t kMaxRecordedFaults = 16;

  const std::byte* flag;
  absl::Span<const uint64_t> faults;  // addresses
};

class Launcher;
class Queue;
using LaunchWork = absl::FunctionRef<absl::Status(Launcher&)>;
using QueueWork = absl::FunctionRef<absl::Status(Queue&)>;

// The work that a device can record.
class Launcher {
 public:
  virtual ~Launcher() = default;
  virtual absl::Status launch(const Launch& launch, absl::Span<uint64_t> words) = 0;
  virtual absl::Status copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual absl::Status zero(std::byte* data, int64_t bytes) = 0;
  // For a library, which needs a stream. A recording captures what it puts there.
  virtual absl::Status call(QueueWork work) = 0;

  // A recording calls each piece of work once, and the device then tests the condition. That needs
  // Device::records_conditions().
  virtual absl::Status branch(const Condition& condition, LaunchWork then,
                              const LaunchWork* otherwise) = 0;
  virtual absl::Status loop(const Condition& condition, LaunchWork body) = 0;
};

// The recording of a kWhile saves waiting for the device in each step, so it pays at once.
enum class Record : uint8_t { kOnceFrequent, kAtOnce };

// Does the work as it comes, and so reads a condition each time.
class EagerLauncher : public Launcher {
 public:
  // Waits for the work so far.
  virtual absl::Status read(void* host, const std::byte* from, int64_t bytes) = 0;

  absl::Status branch(const Condition& condition, LaunchWork then,
                      const LaunchWork* otherwise) final;
  absl::Status loop(const Condition& condition, LaunchWork body) final;

 private:
  absl::StatusOr<bool> holds(const Condition& condition);
};

// One thread's turn at giving a device work.
class Queue : public EagerLauncher {
 public:
  static constexpr size_t kStandInFlags = 4096;

  absl::Status call(QueueWork work) final { return work(*this); }
  // The host's memory is free to change once it returns.
  virtual absl::Status write(std::byte* to, const void* host, int64_t bytes) = 0;
  virtual absl::StatusOr<std::shared_ptr<FaultFlag>> new_fault_flag() = 0;
  virtual absl::Status show_faults() = 0;  // waits for the work so far
  // If the device records: flags that every turn finds at the same place, and has to leave clear.
  virtual int32_t* stand_in_flags() { return nullptr; }
  virtual uint32_t* arrival_counters() = 0;  // see ir::Binding::Kind::kArrivalCounters
  [[nodiscard]] virtual void* stream() const = 0;

  // Does `work`, which is always the same for one `identity`. A device may record it.
  virtual absl::Status repeat(absl::Span<const uint64_t> /*identity*/, Record /*when*/,
                              LaunchWork work) {
    return work(*this);
  }
};

}  // namespace braze::runtime
