// Builds a CUDA graph node by node. A capture would make another thread's cudaDeviceSynchronize
// fail while it lasts.
#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/cuda/kernel.h"

namespace braze::runtime::cuda {

// Whether the driver, and the toolkit that Braze was built with, have conditional nodes with an
// else: CUDA 12.8 and later.
bool has_conditional_nodes();
// Such a node follows a launch of this, which tells it what to do.
ir::Kernel condition_kernel();

// For the thread that has the device's queue, with the context current. `test` is
// condition_kernel(), and may be null if the work has no conditions.
absl::StatusOr<CUgraphExec> record_graph(CUcontext context, const CudaKernel* test,
                                         LaunchWork work);

}  // namespace braze::runtime::cuda
