#include "runtime/cuda/scalar_reader.h"

#include <xmmintrin.h>

#include <algorithm>
#include <climits>

#include "codegen/kernels/helpers.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace braze::runtime::cuda {
namespace {

// Each byte comes in a word of its own, with the number of the read, so no fence is needed.
constexpr int64_t kMaxMappedBytes = 32;
// Only a program that keeps reading gets back the time that loading the kernel takes.
constexpr int64_t kReadsBeforeKernel = 64;
// After this, the few microseconds that waiting in the driver adds no longer matter.
constexpr double kPollingSeconds = 5e-4;

}  // namespace

absl::Status ScalarReader::start() {
  BRAZE_ASSIGN_OR_RETURN(
      HelperKernel kernel,
      HelperKernel::load(device_, codegen::copy_bytes_kernel(), {}, Counted::kNo));
  BRAZE_RETURN_IF_ERROR(queue_.submit([this](Queue& /*queue*/) {
    return BRAZE_CU(cuMemHostAlloc, &mapped_, kMaxMappedBytes * sizeof(uint32_t),
                    CU_MEMHOSTALLOC_DEVICEMAP);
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
  const auto tag = static_cast<uint32_t>(reads_ << CHAR_BIT);
  bool has_open_faults = false;
  auto* const words = static_cast<volatile uint32_t*>(mapped_);
  std::fill_n(words, bytes, ~tag);
  BRAZE_RETURN_IF_ERROR(queue_.submit([&](Queue& queue) {
    has_open_faults = queue_.has_open_faults();
    return kernel_->launch(queue, bytes,
                           {static_cast<uint64_t>(bytes), word_of(from), word_of(mapped_), tag});
  }));
  const auto has_arrived = [&] {
    return std::all_of(words, words + bytes,
                       [tag](uint32_t word) { return (word ^ tag) >> CHAR_BIT == 0; });
  };
  // Only the driver's wait promises that the fault flags have arrived too, and reports an error.
  const support::Stopwatch stopwatch;
  while (!has_open_faults && !has_arrived() && stopwatch.seconds() < kPollingSeconds) _mm_pause();
  if (has_open_faults || !has_arrived()) BRAZE_RETURN_IF_ERROR(device_.synchronize());
  std::transform(words, words + bytes, static_cast<uint8_t*>(host),
                 [](uint32_t word) { return static_cast<uint8_t>(word); });
  return true;
}

}  // namespace braze::runtime::cuda
