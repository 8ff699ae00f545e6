// The devices and their memory. Any thread may call anything here, and a device lives for ever.
//
// A device does its work in the order in which it was queued. Only download() and synchronize()
// promise to wait for it.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "ir/target.h"
#include "runtime/device/buffer.h"

namespace braze::runtime {

// A device's index is this, or a GPU's number.
inline constexpr int kCpuIndex = -1;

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

class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  [[nodiscard]] virtual int index() const = 0;
  [[nodiscard]] virtual const ir::Target& target() const = 0;
  [[nodiscard]] virtual std::string model() const = 0;  // "NVIDIA H100 80GB HBM3"

  // Uninitialised. Fails with kResourceExhausted, as does everything else that needs memory.
  virtual absl::StatusOr<Buffer> allocate(int64_t bytes) = 0;
  // The host's memory is free to change once these return.
  virtual absl::StatusOr<Buffer> upload(const void* host, int64_t bytes) = 0;
  virtual absl::Status download(const Buffer& source, int64_t offset, int64_t bytes,
                                void* host) = 0;
  // Queues a plain copy of all of `from` to the start of `to`. Both are on this device.
  virtual absl::Status copy(const Buffer& to, const Buffer& from) = 0;
  virtual absl::Status synchronize() = 0;
  // Puts this thread's stream (caller_stream.h) after all the work so far, and all later work after
  // what is on that stream now.
  virtual absl::Status join_stream() = 0;
  // Fails if it can tell that kernels cannot reach this address.
  [[nodiscard]] virtual absl::Status check_address(const void* address) const = 0;

  [[nodiscard]] virtual DeviceStats stats() const = 0;
  virtual void reset_peak_bytes() = 0;
  virtual void set_memory_limit(int64_t bytes) = 0;  // INT64_MAX: none
  [[nodiscard]] virtual int64_t memory_limit() const = 0;
};

// Opens the device on first use, or says why it cannot. Later calls cost one load.
absl::StatusOr<Device*> get_device(int index);

// 0 without a driver or in a CPU-only build. Creates no context.
int gpu_count();

// BRAZE_DEVICE=cpu|cuda|cuda:N, else the first GPU, else the CPU; read once. Fails if the variable
// is malformed or names a GPU that is not there.
const absl::StatusOr<int>& default_device_index();

// A new buffer on `to` with the contents of `source`, which is on `from`.
absl::StatusOr<Buffer> transfer(const Buffer& source, Device& from, Device& to);

}  // namespace braze::runtime
