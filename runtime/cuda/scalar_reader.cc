#include "runtime/cuda/scalar_reader.h"

#include <cstring>

#include "codegen/kernels/helpers.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

// Each byte crosses the bus by itself.
constexpr int64_t kMaxMappedBytes = 32;
// Only a program that keeps reading gets back the time that loading the kernel takes.
constexpr int64_t kReadsBeforeKernel = 64;

}  // namespace

absl::Status ScalarReader::start() {
  BRAZE_ASSIGN_OR_RETURN(
      HelperKernel kernel,
      HelperKernel::load(device_, codegen::copy_bytes_kernel(), {}, Counted::kNo));
  BRAZE_RETURN_IF_ERROR(queue_.submit([this](Queue& /*queue*/) {
    return BRAZE_CU(cuMemHostAlloc, &mapped_, kMaxMappedBytes, CU_MEMHOSTALLOC_DEVICEMAP);
  }));
  kernel_ = std::move(kernel);
  return absl::OkStatus();
}

absl::StatusOr<bool> ScalarReader::read(void* host, const std::byte* from, int64_t bytes) {
  if (bytes > kMaxMappedBytes) return false;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  if (++reads_ == kReadsBeforeKernel) start().IgnoreError();  // copies need no compiler
  if (!kernel_) return false;
  BRAZE_RETURN_IF_ERROR(queue_.submit_and_wait([&](Queue& queue) {
    return kernel_->launch(queue, bytes,
                           {static_cast<uint64_t>(bytes), word_of(from), word_of(mapped_)});
  }));
  std::memcpy(host, mapped_, bytes);
  return true;
}

}  // namespace braze::runtime::cuda
