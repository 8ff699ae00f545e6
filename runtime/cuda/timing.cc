// Times work by the GPU's own clock.
#include "runtime/cuda/driver.h"
#include "runtime/device/backend.h"
#include "runtime/device/gpu.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

// An idle GPU would pass the first event at once, and then count the time that the host takes to
// queue the work. This keeps it busy for that long, about 0.1 ms, and touches no memory.
constexpr const char* kHeadStartSource = R"(
extern "C" __global__ void braze_profiler_head_start() {
  const long long start = clock64();
  while (clock64() - start < 200000) {}
}
)";

}  // namespace

absl::StatusOr<double> time_on_gpu(Backend& device, absl::FunctionRef<absl::Status(Queue&)> work) {
  BRAZE_ASSIGN_OR_RETURN(
      CUfunction head_start,
      cuda::load_helper_kernel(device.index(), kHeadStartSource, "braze_profiler_head_start"));
  CUevent start = nullptr;
  CUevent stop = nullptr;
  absl::Status status = device.submit([&](Queue& queue) {
    auto* const stream = static_cast<CUstream>(queue.stream());
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventCreate, &start, CU_EVENT_DEFAULT));
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventCreate, &stop, CU_EVENT_DEFAULT));
    BRAZE_RETURN_IF_ERROR(
        BRAZE_CU(cuLaunchKernel, head_start, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventRecord, start, stream));
    BRAZE_RETURN_IF_ERROR(work(queue));
    return BRAZE_CU(cuEventRecord, stop, stream);
  });
  if (status.ok()) status = device.synchronize();

  float milliseconds = 0;
  status.Update(device.submit([&](Queue& /*queue*/) {
    if (status.ok()) status = BRAZE_CU(cuEventElapsedTime, &milliseconds, start, stop);
    for (CUevent event : {start, stop}) {
      if (event != nullptr) status.Update(BRAZE_CU(cuEventDestroy, event));
    }
    return absl::OkStatus();
  }));
  BRAZE_RETURN_IF_ERROR(status);
  return milliseconds * 1e-3;
}

}  // namespace braze::runtime
