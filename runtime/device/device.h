// One device: its memory, its caches and its queue. Each back end implements this once. Any thread
// may call anything here, and a device lives for ever.
//
// A device does its work in the order in which it was queued. Only download() and synchronize()
// promise to wait for it.
#pragma once

#include <atomic>
#include <string>

#include "runtime/calls/library_call.h"
#include "runtime/compile/compiler.h"
#include "runtime/compile/kernel_cache.h"
#include "runtime/compile/plan_cache.h"
#include "runtime/device/allocator.h"
#include "runtime/device/device_id.h"
#include "runtime/device/link.h"
#include "runtime/device/queue.h"

namespace braze::runtime {

struct DeviceStats {
  int64_t kernels_launched = 0;
  int64_t library_calls = 0;
  int64_t kernels_compiled = 0;
  int64_t disk_cache_hits = 0;
  int64_t plans_made = 0;
  int64_t bytes_in_use = 0;  // of live buffers, each padded to ir::kMaxAlignment
  int64_t peak_bytes = 0;
  int64_t bytes_cached = 0;  // kept for reuse
};

class Device : protected MemorySource {
 public:
  Device(DeviceId id, ir::Target target);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  [[nodiscard]] DeviceId id() const { return id_; }
  [[nodiscard]] const ir::Target& target() const { return target_; }
  [[nodiscard]] virtual std::string model() const = 0;  // "NVIDIA H100 80GB HBM3"
  [[nodiscard]] virtual std::vector<std::string> details() const {
    return {};
  }  // lines, for people

  // Uninitialised. Fails with kResourceExhausted, as does everything else that needs memory.
  absl::StatusOr<Buffer> allocate(int64_t bytes) { return allocator_.allocate(bytes); }
  // The host's memory is free to change once these return.
  virtual absl::StatusOr<Buffer> upload(const void* host, int64_t bytes) = 0;
  virtual absl::Status download(const Buffer& source, int64_t offset, int64_t bytes,
                                void* host) = 0;
  // Queues a plain copy of all of `from` to the start of `to`. Both are on this device.
  absl::Status copy(const Buffer& to, const Buffer& from);
  // The same from another device of this kind, if no host memory is needed for that. It waits.
  virtual absl::StatusOr<bool> copy_from_peer(const Buffer& /*to*/, Device& /*peer*/,
                                              const Buffer& /*from*/) {
    return false;
  }
  [[nodiscard]] virtual const LinkMaker* link_maker() const { return nullptr; }
  virtual absl::Status synchronize() = 0;
  // Puts this thread's stream (caller_stream.h) after all the work so far, and all later work after
  // what is on that stream now.
  absl::Status join_stream();
  // Fails if it can tell that kernels cannot reach this address.
  [[nodiscard]] virtual absl::Status check_address(const void* address) const = 0;

  // `work` uses the device through the queue alone.
  virtual absl::Status submit(QueueWork work) = 0;
  // The same for work that the application may capture into a CUDA graph, to launch at any time.
  // It keeps all of its memory, counters and flags to itself.
  virtual absl::Status submit_capturable(QueueWork work) { return submit(work); }
  // Whether the application is capturing this thread's stream, so that nothing can wait for it.
  [[nodiscard]] virtual bool is_being_captured() const { return false; }
  // Whether Queue::repeat() is quicker than the launches themselves.
  [[nodiscard]] virtual bool records_launches() const { return false; }
  // Whether a recording can hold branches and loops. Asking may compile a kernel.
  virtual absl::StatusOr<bool> records_conditions() { return false; }
  // Submits `work`, waits for it, and gives the seconds that the device spent on it.
  virtual absl::StatusOr<double> time(QueueWork work);

  virtual absl::StatusOr<KernelHandle> load(const ir::Kernel& kernel,
                                            const std::string& binary) = 0;
  virtual PreparedCall prepare_call(const CallSetup& setup) = 0;
  // Asking may load the library. See passes::Machine.
  [[nodiscard]] virtual bool has_library(ir::OptionalCall /*call*/) const { return false; }

  [[nodiscard]] DeviceStats stats() const;
  Allocator& allocator() { return allocator_; }
  [[nodiscard]] int64_t memory_limit() const { return allocator_.limit(); }
  [[nodiscard]] bool is_memory_limited() const { return memory_limit() != Allocator::kNoLimit; }
  KernelCache& kernels() { return kernels_; }
  PlanCache& plans() { return plans_; }
  void count_plan() { ++plans_made_; }
  void count_run(int64_t launches, int64_t library_calls) {
    kernels_launched_ += launches;
    if (library_calls > 0) library_calls_ += library_calls;
  }

  // What the environment chose when a plan was last made. Reading it again would slow every run.
  std::atomic<CompileOptions> usual_options;
  std::atomic<double> copy_rate = 0;  // see runtime::copy_rate()

 private:
  const DeviceId id_;
  const ir::Target target_;
  Allocator allocator_;
  KernelCache kernels_;
  PlanCache plans_;
  std::atomic<int64_t> kernels_launched_ = 0;
  std::atomic<int64_t> library_calls_ = 0;
  std::atomic<int64_t> plans_made_ = 0;
};

// A new buffer on `to` with the contents of `source`, which is on `from`.
absl::StatusOr<Buffer> transfer(const Buffer& source, Device& from, Device& to);

}  // namespace braze::runtime
