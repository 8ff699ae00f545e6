#include "runtime/device/backend.h"

#include "absl/strings/str_cat.h"

namespace braze::runtime {
namespace {

// Each is some tens of megabytes: several thousand ordinary plans, or two of 100,000 nodes.
constexpr int64_t kCachedKernels = 2048;
constexpr int64_t kCachedPlanWeight = int64_t{1} << 19;

}  // namespace

Backend::Backend(int index, const ir::Target& target)
    : index_(index),
      target_(target),
      allocator_(*this, device_name(index)),
      kernels_(DiskCache::of_process(), kCachedKernels),
      plans_(kCachedPlanWeight) {}

absl::Status Backend::copy(const Buffer& to, const Buffer& from) {
  return submit([&](Queue& queue) { return queue.copy(to.data(), from.data(), from.bytes()); });
}

absl::Status Backend::join_stream() {
  return submit([](Queue& /*queue*/) { return absl::OkStatus(); });
}

DeviceStats Backend::stats() const {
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

std::string device_name(int index) {
  return index == kCpuIndex ? "cpu" : absl::StrCat("cuda:", index);
}

}  // namespace braze::runtime
