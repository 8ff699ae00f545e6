#include "runtime/device/device.h"

#include "runtime/device/registry.h"
#include "support/fork_gate.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace braze::runtime {
namespace {

// Each is some tens of megabytes: several thousand ordinary plans, or two of 100,000 nodes.
constexpr int64_t kCachedKernels = 2048;
constexpr int64_t kCachedPlanWeight = int64_t{1} << 19;

}  // namespace

Device::Device(DeviceId id, ir::Target target)
    : id_(id),
      target_(std::move(target)),
      allocator_(*this, to_string(id)),
      kernels_(DiskCache::of_process(), kCachedKernels),
      plans_(kCachedPlanWeight) {}

absl::Status Device::copy(const Buffer& to, const Buffer& from) {
  return submit([&](Queue& queue) { return queue.copy(to.data(), from.data(), from.bytes()); });
}

absl::Status Device::join_stream() {
  return submit([](Queue& /*queue*/) { return absl::OkStatus(); });
}

absl::StatusOr<double> Device::time(QueueWork work) {
  const support::Stopwatch stopwatch;
  BRAZE_RETURN_IF_ERROR(submit(work));
  BRAZE_RETURN_IF_ERROR(synchronize());
  return stopwatch.seconds();
}

DeviceStats Device::stats() const {
  const Allocator::Usage usage = allocator_.usage();
  return {.kernels_launched = kernels_launched_,
          .library_calls = library_calls_,
          .kernels_compiled = kernels_.compiled(),
          .disk_cache_hits = kernels_.disk_hits(),
          .plans_made = plans_made_,
          .bytes_in_use = usage.in_use,
          .peak_bytes = usage.peak,
          .bytes_cached = usage.cached};
}

absl::StatusOr<Buffer> transfer(const Buffer& source, Device& from, Device& to) {
  const int64_t bytes = source.bytes();
  if (from.id() == kHost) return to.upload(source.data(), bytes);
  if (to.id().kind == from.id().kind) {
    BRAZE_ASSIGN_OR_RETURN(Buffer result, to.allocate(bytes));
    BRAZE_ASSIGN_OR_RETURN(const bool is_copied, to.copy_from_peer(result, from, source));
    if (is_copied) return result;
  }
  if (to.id() != kHost) {
    const support::ForkGuard guard;  // this may open the CPU
    BRAZE_ASSIGN_OR_RETURN(Device* const cpu, get_device(kHost));
    BRAZE_ASSIGN_OR_RETURN(const Buffer staged, transfer(source, from, *cpu));
    return to.upload(staged.data(), bytes);
  }
  BRAZE_ASSIGN_OR_RETURN(Buffer result, to.allocate(bytes));
  BRAZE_RETURN_IF_ERROR(from.download(source, 0, bytes, result.data()));
  return result;
}

}  // namespace braze::runtime
