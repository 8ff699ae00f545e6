// Reads a few bytes through host memory that the GPU can write. A kernel follows the one before it
// at once, whereas a copy has to wait for another engine.
#pragma once

#include <mutex>
#include <optional>

#include "runtime/compile/kernel_loading.h"
#include "runtime/cuda/cuda_queue.h"

namespace braze::runtime::cuda {

class ScalarReader {
 public:
  ScalarReader(Device& device, CudaQueue& queue) : device_(device), queue_(queue) {}

  // Waits for all the work so far. False if it has done nothing, and leaves the read to a copy.
  absl::StatusOr<bool> read(void* host, const std::byte* from, int64_t bytes);

 private:
  absl::Status start();

  Device& device_;
  CudaQueue& queue_;
  std::mutex mutex_;
  int64_t reads_ = 0;
  std::optional<HelperKernel> kernel_;
  void* mapped_ = nullptr;
};

}  // namespace braze::runtime::cuda
