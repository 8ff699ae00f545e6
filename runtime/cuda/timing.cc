
#include "runtime/cuda/timing.h"
#include "codegen/kernels/helpers.h"
#include "runtime/compile/kernel_loading.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/device/device.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

// An idle GPU would pass the first event at once, and then count the time that the host takes to
// queue the work. This keeps it busy for that long, about 0.1 ms, and touches no memory.
constexpr uint64_t kDelaySteps = 8000;

}  // namespace

absl::StatusOr<double> time_on_gpu(Device& device, QueueWork work) {
  BRAZE_ASSIGN_OR_RETURN(const HelperKernel delay,
                         HelperKernel::load(device, codegen::delay_kernel()));
  CUevent start = nullptr;
  CUevent stop = nullptr;
  absl::Status status = device.submit([&](Queue& queue) {
    auto* const stream = static_cast<CUstream>(queue.stream());
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventCreate, &start, CU_EVENT_DEFAULT));
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventCreate, &stop, CU_EVENT_DEFAULT));
    BRAZE_RETURN_IF_ERROR(delay.launch(queue, 1, {kDelaySteps, 0, 0}));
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

}  // namespace braze::runtime::cuda
