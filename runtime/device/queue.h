// How a device is given work.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/device/faults.h"
#include "runtime/device/launch.h"

namespace braze::runtime {

class FaultFlag : public Fault {
 public:
  [[nodiscard]] virtual int32_t* address() = 0;  // for the host and the device; starts as zero
};

class Launcher {
 public:
  virtual ~Launcher() = default;
  virtual absl::Status launch(const Launch& launch, absl::Span<uint64_t> words) = 0;
};

// One thread's turn at giving a device work.
class Queue : public Launcher {
 public:
  virtual absl::Status copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual absl::Status zero(std::byte* data, int64_t bytes) = 0;
  virtual absl::StatusOr<std::shared_ptr<FaultFlag>> new_fault_flag() = 0;
  virtual uint32_t* arrival_counters() = 0;  // see ir::Binding::Kind::kArrivalCounters
  [[nodiscard]] virtual void* stream() const = 0;

  // Does `launches`, which only launches kernels, and always the same ones with the same arguments
  // for one `identity`. A device may record a sequence that keeps coming back.
  virtual absl::Status repeat(absl::Span<const uint64_t> /*identity*/,
                              absl::FunctionRef<absl::Status(Launcher&)> launches) {
    return launches(*this);
  }
};

using QueueWork = absl::FunctionRef<absl::Status(Queue&)>;

}  // namespace braze::runtime
