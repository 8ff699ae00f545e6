// What the calls into NVIDIA's libraries have in common.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <type_traits>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "runtime/cuda/driver.h"
#include "runtime/device/device.h"
#include "support/shared_library.h"
#include "support/status.h"

namespace braze::runtime::cuda {

// A library's handle for each GPU, made on first use and kept for ever.
template <class Handle>
class PerGpu {
 public:
  template <class Create>
  absl::StatusOr<Handle> get(int gpu, Create create) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = handles_.find(gpu); found != handles_.end()) return found->second;
    Handle handle{};
    BRAZE_RETURN_IF_ERROR(create(&handle));
    return handles_[gpu] = handle;
  }

 private:
  std::mutex mutex_;
  absl::flat_hash_map<int, Handle> handles_;
};

// Owns a library's plan, whose kernels may still be queued when the last handle goes. If waiting
// for them fails, the plan stays.
template <class Plan>
std::shared_ptr<const Plan> share_while_queued(const Plan* plan, Device& device) {
  return {plan, [&device](const Plan* dropped) {
            const auto destroy = [dropped](Queue& /*queue*/) {
              delete dropped;
              return absl::OkStatus();
            };
            if (device.synchronize().ok()) device.submit(destroy).IgnoreError();
          }};
}

}  // namespace braze::runtime::cuda
