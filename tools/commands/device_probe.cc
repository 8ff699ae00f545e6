#include "tools/commands/device_probe.h"

#include <stdexcept>

#include "bench/isolation.h"
#include "frontend/device/devices.h"
#include "runtime/compile/planning.h"
#include "runtime/device/backend.h"
#include "tools/commands/status.h"

namespace braze::tools {
namespace {

using bench::Measurement;

constexpr unsigned kTimeoutSeconds = 600;

// Of a kernel that does nothing, with nothing of Braze's around the launches.
double seconds_per_launch(runtime::Device& device) {
  constexpr int kLaunches = 100;
  const ir::Kernel nothing{
      .name = "nothing", .threads = device.target().warp_size, .arguments = {{.name = "unused"}}};
  const std::string binary = value_or_throw(runtime::kernel_binary(nothing, device.target()));
  runtime::Launch launch(nothing, value_or_throw(device.load(nothing, binary)));
  launch.add_part(1);
  const auto launch_all = [&](runtime::Queue& queue) {
    uint64_t word = 0;
    absl::Status status;
    for (int i = 0; i < kLaunches; ++i) status.Update(queue.launch(launch, {&word, 1}));
    return status;
  };
  return bench::seconds_per_call([&] { throw_if_failed(device.submit(launch_all)); },
                                 {default_device()}) /
         kLaunches;
}

// The driver's own copy, so that the yardstick does not depend on the kernels that it measures.
void measure_copy(CopyBytes copy_bytes, Measurement& result) {
  result.device = default_device();
  runtime::Device& device = frontend::open(result.device);
  result.hardware = device.model();
  const int64_t bytes = copy_bytes(default_device());
  if (bytes == 0) return;

  const runtime::Buffer first = value_or_throw(device.allocate(bytes));
  const runtime::Buffer second = value_or_throw(device.allocate(bytes));
  // Pages that were never written are not really read.
  throw_if_failed(device.copy(second, first));
  result.bytes = 2 * bytes;
  result.launch_seconds = seconds_per_launch(device);
  result.seconds = bench::seconds_per_call([&] { throw_if_failed(device.copy(first, second)); },
                                           {default_device()});
}

}  // namespace

Measurement probe_device(CopyBytes copy_bytes) {
  const auto measure = [&](Measurement& result) { measure_copy(copy_bytes, result); };
  Measurement copy =
      bench::measure_alone(kTimeoutSeconds, [&] { return bench::catching(measure); });
  if (!copy.failure.empty()) throw std::runtime_error(copy.failure);
  return copy;
}

}  // namespace braze::tools
