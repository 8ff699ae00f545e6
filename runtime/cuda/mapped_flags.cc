#include "runtime/cuda/mapped_flags.h"

#include <algorithm>

#include "support/status.h"

namespace braze::runtime::cuda {

// With unified addressing, the host and the device see mapped memory at one address.
absl::StatusOr<MappedFlags::Place> MappedFlags::new_page(Queue& /*queue*/) {
  void* page = nullptr;
  BRAZE_RETURN_IF_ERROR(
      BRAZE_CU(cuMemHostAlloc, &page, kFlagsPerPage * sizeof(int32_t), CU_MEMHOSTALLOC_DEVICEMAP));
  auto* const flags = static_cast<int32_t*>(page);
  std::fill_n(flags, kFlagsPerPage, 0);
  return Place{flags, flags};
}

absl::Status MappedFlags::set_mark(Queue& queue) {
  if (mark_ == nullptr)
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventCreate, &mark_, CU_EVENT_DISABLE_TIMING));
  return BRAZE_CU(cuEventRecord, mark_, static_cast<CUstream>(queue.stream()));
}

absl::StatusOr<bool> MappedFlags::has_passed_mark() {
  const CUresult reached = driver().cuEventQuery(mark_);
  if (reached == CUDA_ERROR_NOT_READY) return false;
  BRAZE_RETURN_IF_ERROR(check(reached, "cuEventQuery"));
  return true;
}

}  // namespace braze::runtime::cuda
