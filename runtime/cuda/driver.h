// The CUDA Driver API, loaded on first use.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace braze::runtime::cuda {

#define BRAZE_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCurrent)              \
  X(cuCtxPopCurrent)              \
  X(cuCtxPushCurrent)             \
  X(cuCtxSetCurrent)              \
  X(cuCtxEnablePeerAccess)        \
  X(cuDeviceGetPCIBusId)          \
  X(cuMemPoolSetAccess)           \
  X(cuMemcpyPeerAsync)            \
  X(cuDeviceGet)                  \
  X(cuDeviceGetAttribute)         \
  X(cuDeviceGetCount)             \
  X(cuDeviceGetName)              \
  X(cuDeviceTotalMem)             \
  X(cuDevicePrimaryCtxRetain)     \
  X(cuDriverGetVersion)           \
  X(cuEventCreate)                \
  X(cuEventDestroy)               \
  X(cuEventElapsedTime)           \
  X(cuEventQuery)                 \
  X(cuEventRecord)                \
  X(cuEventSynchronize)           \
  X(cuFuncGetAttribute)           \
  X(cuFuncSetAttribute)           \
  X(cuGetErrorName)               \
  X(cuGetErrorString)             \
  X(cuGraphAddChildGraphNode)     \
  X(cuGraphAddKernelNode)         \
  X(cuGraphAddMemcpyNode)         \
  X(cuGraphAddMemsetNode)         \
  X(cuGraphCreate)                \
  X(cuGraphDestroy)               \
  X(cuGraphExecDestroy)           \
  X(cuGraphInstantiateWithFlags)  \
  X(cuGraphLaunch)                \
  X(cuInit)                       \
  X(cuLaunchKernel)               \
  X(cuMemAlloc)                   \
  X(cuMemAllocFromPoolAsync)      \
  X(cuMemFree)                    \
  X(cuMemFreeAsync)               \
  X(cuMemHostAlloc)               \
  X(cuMemPoolCreate)              \
  X(cuMemPoolSetAttribute)        \
  X(cuMemPoolTrimTo)              \
  X(cuMemcpyAsync)                \
  X(cuMemcpyDtoDAsync)            \
  X(cuMemcpyDtoHAsync)            \
  X(cuMemcpyHtoDAsync)            \
  X(cuMemsetD8Async)              \
  X(cuModuleGetFunction)          \
  X(cuModuleLoadData)             \
  X(cuModuleUnload)               \
  X(cuPointerGetAttributes)       \
  X(cuStreamBeginCapture)         \
  X(cuStreamCreate)               \
  X(cuStreamEndCapture)           \
  X(cuStreamIsCapturing)          \
  X(cuStreamSynchronize)          \
  X(cuStreamWaitEvent)            \
  X(cuTensorMapEncodeTiled)

// The first CUDA whose graphs have an if with an else.
#define BRAZE_CONDITIONAL_NODES_VERSION 12080
#define BRAZE_HAS_CONDITIONAL_NODES (CUDA_VERSION >= BRAZE_CONDITIONAL_NODES_VERSION)

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses, readability-identifier-naming): NVIDIA names them.
#define BRAZE_DECLARE(function) decltype(&::function) function;
  BRAZE_DRIVER_FUNCTIONS(BRAZE_DECLARE)
#undef BRAZE_DECLARE
  decltype(&::cuMemGetInfo) memory_info;  // null where a stand-in for the driver lacks it
#if BRAZE_HAS_CONDITIONAL_NODES
  // Null in an older driver.
  decltype(&::cuGraphConditionalHandleCreate) create_condition;
  decltype(&::cuGraphAddNode_v2) add_graph_node;
#endif
};

// Loads and initialises the driver, once.
const absl::StatusOr<Driver>& load_driver();
// For code that runs only once a GPU is open.
inline const Driver& driver() { return *load_driver(); }

absl::Status driver_error(CUresult result, std::string_view function);
inline absl::Status check(CUresult result, std::string_view function) {
  return result == CUDA_SUCCESS ? absl::OkStatus() : driver_error(result, function);
}

// Calls the driver and gives an absl::Status: BRAZE_CU(cuStreamSynchronize, stream).
#define BRAZE_CU(function, ...) \
  ::braze::runtime::cuda::check(::braze::runtime::cuda::driver().function(__VA_ARGS__), #function)

struct Context {
  CUcontext handle = nullptr;
  int gpu = 0;
};

// Makes a context current for a scope, and then gives the application its own back.
class ContextScope {
 public:
  explicit ContextScope(Context context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  [[nodiscard]] const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
  bool pushed_ = false;
};

}  // namespace braze::runtime::cuda
