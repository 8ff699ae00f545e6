// Builds a CUDA graph node by node. A capture makes another thread's cudaDeviceSynchronize fail
// while it lasts, so only library calls are captured.
#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/cuda/kernel.h"

namespace braze::runtime::cuda {

// Whether the driver, and the toolkit that Braze was built with, have conditional nodes with an
// else: CUDA 12.8 and later. The user may turn them off, since compute-sanitizer fails on them.
bool has_conditional_nodes();
// Such a node follows a launch of this, which tells it what to do.
ir::Kernel condition_kernel();

struct RecordingTools {
  CUcontext context;
  const CudaKernel* condition_test;  // may be null if the work has no conditions
  absl::FunctionRef<absl::StatusOr<CUgraph>(QueueWork)> capture;
};

// For the thread that has the device's queue, with the context current.
absl::StatusOr<CUgraphExec> record_graph(const RecordingTools& tools, LaunchWork work);

}  // namespace braze::runtime::cuda
