// A loaded CUDA kernel, and its arguments as the driver takes them.
#pragma once

#include <cuda.h>

#include <vector>

#include "runtime/device/device.h"
#include "support/status.h"

namespace braze::runtime::cuda {

struct CudaKernel : LoadedKernel {
  CUfunction function = nullptr;
};

inline CUfunction function_of(const Launch& launch) {
  return static_cast<const CudaKernel&>(*launch.kernel).function;
}

class KernelParameters {
 public:
  // A pointer to each parameter, until the next call. A batch is one parameter.
  absl::StatusOr<void**> of(const Launch& launch, absl::Span<uint64_t> words) {
    pointers_.resize(launch.header_words > 0 ? 1 : words.size());
    for (size_t i = 0; i < pointers_.size(); ++i) pointers_[i] = &words[i];
    if (!launch.tile_maps.empty()) BRAZE_RETURN_IF_ERROR(add_tile_maps(launch, words));
    return pointers_.data();
  }

 private:
  absl::Status add_tile_maps(const Launch& launch, absl::Span<const uint64_t> words);

  std::vector<void*> pointers_;
  std::vector<CUtensorMap> maps_;
};

}  // namespace braze::runtime::cuda
