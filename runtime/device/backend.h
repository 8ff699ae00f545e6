// A device as the executor sees it. cpu/ and cuda/ each implement this once.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/calls/library_call.h"
#include "runtime/compile/kernel_cache.h"
#include "runtime/compile/plan_cache.h"
#include "runtime/device/allocator.h"
#include "runtime/device/device.h"
#include "runtime/execute/run.h"

namespace braze::runtime {

// All that stays the same from one launch of a step to the next.
struct Launch {
  KernelHandle kernel;
  int threads = 0;
  int64_t dynamic_shared_bytes = 0;
  std::vector<int64_t> part_starts;  // the first block of each part, then the number of blocks
  // The argument words are laid out as ir::Kernel::batch describes. Without one there is no header.
  int header_words = 0;
  int part_words = 0;
  int64_t cost = 0;       // about how many scalar instructions all the blocks take
  bool in_order = false;  // a block may wait for earlier ones, so none starts before them

  [[nodiscard]] int64_t blocks() const { return part_starts.back(); }
};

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

class Backend : public Device, protected MemorySource {
 public:
  Backend(int index, const ir::Target& target);

  // Every Device is one.
  static Backend& of(Device& device) { return static_cast<Backend&>(device); }

  [[nodiscard]] int index() const final { return index_; }
  [[nodiscard]] const ir::Target& target() const final { return target_; }
  absl::StatusOr<Buffer> allocate(int64_t bytes) final { return allocator_.allocate(bytes); }
  absl::Status copy(const Buffer& to, const Buffer& from) final;
  absl::Status join_stream() final;
  [[nodiscard]] DeviceStats stats() const final;
  void reset_peak_bytes() final { allocator_.reset_peak(); }
  void set_memory_limit(int64_t bytes) final { allocator_.set_limit(bytes); }
  [[nodiscard]] int64_t memory_limit() const final { return allocator_.limit(); }

  // `work` uses the device through the queue alone.
  virtual absl::Status submit(absl::FunctionRef<absl::Status(Queue&)> work) = 0;
  // The same for work that the application may capture into a CUDA graph, to launch at any time.
  // It keeps all of its memory, counters and flags to itself.
  virtual absl::Status submit_capturable(absl::FunctionRef<absl::Status(Queue&)> work) {
    return submit(work);
  }
  virtual absl::StatusOr<KernelHandle> load(const ir::Kernel& kernel,
                                            const std::string& binary) = 0;
  virtual absl::StatusOr<std::unique_ptr<LibraryCall>> prepare_call(const ir::Plan& plan,
                                                                    const ir::Step& step) = 0;

  Allocator& allocator() { return allocator_; }
  KernelCache& kernels() { return kernels_; }
  PlanCache& plans() { return plans_; }

  void count_plan() { ++plans_made_; }
  void count_run(int64_t launches, int64_t library_calls) {
    kernels_launched_ += launches;
    if (library_calls > 0) library_calls_ += library_calls;
  }

 private:
  const int index_;
  const ir::Target target_;
  Allocator allocator_;
  KernelCache kernels_;
  PlanCache plans_;
  std::atomic<int64_t> kernels_launched_ = 0;
  std::atomic<int64_t> library_calls_ = 0;
  std::atomic<int64_t> plans_made_ = 0;
};

std::string device_name(int index);  // "cpu", "cuda:0"

}  // namespace braze::runtime
