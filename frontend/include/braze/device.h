// Where tensors live, and what each device has done.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <vector>

#include "braze/dtype.h"

namespace braze {

// The name of a device. Naming one that is absent is fine; using it throws.
class Device {
 public:
  Device();  // default_device()
  [[nodiscard]] static Device cpu();
  [[nodiscard]] static Device cuda(int index = 0);
  // Of any vendor. GPUs are numbered first. It is the default only if BRAZE_DEVICE says so.
  [[nodiscard]] static Device opencl(int index = 0);
  bool operator==(const Device&) const = default;

 private:
  friend struct detail::Access;
  enum class Kind : int { cpu, cuda, opencl };
  Device(Kind kind, int ordinal) : kind_(kind), ordinal_(ordinal) {}

  Kind kind_;
  int ordinal_;
};

std::ostream& operator<<(std::ostream& out, Device device);  // "cpu", "cuda:0", "opencl:0"

// BRAZE_DEVICE=cpu|cuda[:N]|opencl[:N], else the first CUDA GPU that opens and has a compiler, else
// the CPU.
[[nodiscard]] Device default_device();
// Those that Braze can use. OpenCL's are among them only if the default device is one.
[[nodiscard]] std::vector<Device> available_devices();
[[nodiscard]] std::vector<Device> opencl_devices();

// Waits for the work that eval has queued.
void synchronize(Device device = default_device());

// Counts since the process began.
struct Stats {
  int64_t kernels_launched;
  int64_t library_calls;
  int64_t kernels_compiled;
  int64_t disk_cache_hits;
  int64_t bytes_in_use;
  int64_t peak_bytes;
};
[[nodiscard]] Stats stats(Device device = default_device());
// Starts Stats::peak_bytes again from the bytes now in use.
void reset_peak_bytes(Device device = default_device());

// A hard budget: work that would pass it throws OutOfMemory. INT64_MAX lifts it.
void set_memory_limit(int64_t bytes, Device device = default_device());

}  // namespace braze
