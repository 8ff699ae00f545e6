#include "frontend/device/devices.h"

#include <ostream>

#include "frontend/device/host_memory.h"
#include "frontend/trace/node.h"
#include "runtime/device/registry.h"
#include "support/fork_gate.h"

namespace braze {

using frontend::Call;

namespace {

std::vector<Device> devices_named(const std::vector<runtime::DeviceId>& ids) {
  std::vector<Device> devices;
  devices.reserve(ids.size());
  for (const runtime::DeviceId id : ids) devices.push_back(frontend::device_named(id));
  return devices;
}

}  // namespace

runtime::Device& frontend::open(Device device) {
  if (runtime::Device* opened = runtime::find_open_device(id_of(device))) return *opened;
  check_host_memory();
  const support::ForkGuard guard;
  return *checked(runtime::get_device(id_of(device)));
}

Device::Device() : Device(default_device()) {}

Device Device::cpu() {
  static_assert(static_cast<ir::BackendKind>(Kind::cpu) == ir::BackendKind::kCpu &&
                static_cast<ir::BackendKind>(Kind::cuda) == ir::BackendKind::kCuda &&
                static_cast<ir::BackendKind>(Kind::opencl) == ir::BackendKind::kOpenCl);
  return {Kind::cpu, 0};
}

Device Device::cuda(int index) {
  const Call call("Device::cuda", {});
  if (index < 0) frontend::fail("a GPU's index cannot be ", index);
  return {Kind::cuda, index};
}

Device Device::opencl(int index) {
  const Call call("Device::opencl", {});
  if (index < 0) frontend::fail("a device's index cannot be ", index);
  return {Kind::opencl, index};
}

std::ostream& operator<<(std::ostream& out, Device device) {
  return out << frontend::describe(device);
}

Device default_device() {
  const absl::StatusOr<runtime::DeviceId>& id = runtime::default_device_id();
  frontend::check(id.status());
  return frontend::device_named(*id);
}

std::vector<Device> available_devices() { return devices_named(runtime::usable_devices()); }

std::vector<Device> opencl_devices() {
  return devices_named(runtime::usable_devices(runtime::backend_of(ir::BackendKind::kOpenCl)));
}

void synchronize(Device device) {
  const Call call("synchronize", {});
  frontend::check(frontend::open(device).synchronize());
}

Stats stats(Device device) {
  const Call call("stats", {});
  const runtime::DeviceStats counts = frontend::open(device).stats();
  return {.kernels_launched = counts.kernels_launched,
          .library_calls = counts.library_calls,
          .kernels_compiled = counts.kernels_compiled,
          .disk_cache_hits = counts.disk_cache_hits,
          .bytes_in_use = counts.bytes_in_use,
          .peak_bytes = counts.peak_bytes};
}

void reset_peak_bytes(Device device) {
  const Call call("reset_peak_bytes", {});
  frontend::open(device).allocator().reset_peak();
}

void set_memory_limit(int64_t bytes, Device device) {
  const Call call("set_memory_limit", {});
  if (bytes < 0) frontend::fail("the limit cannot be ", bytes, " bytes");
  frontend::open(device).allocator().set_limit(bytes);
}

}  // namespace braze
