// OpenCL's functions, from the ICD loader, which is loaded on first use.
#pragma once

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>

#include <memory>
#include <type_traits>

#include "absl/status/statusor.h"
#include "support/shared_library.h"

namespace braze::runtime::opencl {

#define BRAZE_OPENCL_FUNCTIONS(X) \
  X(clBuildProgram)               \
  X(clCreateBuffer)               \
  X(clCreateCommandQueue)         \
  X(clCreateContext)              \
  X(clCreateKernel)               \
  X(clCreateProgramWithBinary)    \
  X(clCreateProgramWithSource)    \
  X(clEnqueueCopyBuffer)          \
  X(clEnqueueFillBuffer)          \
  X(clEnqueueMarkerWithWaitList)  \
  X(clEnqueueMigrateMemObjects)   \
  X(clEnqueueNDRangeKernel)       \
  X(clEnqueueReadBuffer)          \
  X(clEnqueueWriteBuffer)         \
  X(clFinish)                     \
  X(clFlush)                      \
  X(clGetDeviceIDs)               \
  X(clGetDeviceInfo)              \
  X(clGetEventInfo)               \
  X(clGetEventProfilingInfo)      \
  X(clGetKernelInfo)              \
  X(clGetPlatformIDs)             \
  X(clGetProgramBuildInfo)        \
  X(clGetProgramInfo)             \
  X(clReleaseEvent)               \
  X(clReleaseKernel)              \
  X(clReleaseMemObject)           \
  X(clReleaseProgram)             \
  X(clSetKernelArg)               \
  X(clWaitForEvents)

struct Loader {
  BRAZE_OPENCL_FUNCTIONS(BRAZE_DECLARE_FUNCTION)     // NOLINT(readability-identifier-naming)
  decltype(&clGetKernelSubGroupInfo) subgroup_info;  // null before OpenCL 2.1
};

// It fails in a child of fork whose parent has used OpenCL, and after close().
absl::Status load();
void close();        // the drivers are about to be destroyed
const Loader& cl();  // once load() has succeeded

// A lack of memory is kResourceExhausted.
absl::Status check(cl_int code, const char* function);
#define BRAZE_CL(function, ...) check(cl().function(__VA_ARGS__), #function)

struct Release {
  void operator()(cl_event event) const {
    if (load().ok()) cl().clReleaseEvent(event);
  }
  void operator()(cl_kernel kernel) const {
    if (load().ok()) cl().clReleaseKernel(kernel);
  }
  void operator()(cl_program program) const {
    if (load().ok()) cl().clReleaseProgram(program);
  }
};
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

absl::Status wait_for(const Owned<cl_event>& event);

// Of a query that gives a string: get(bytes, text, &needed).
template <class Query>
std::string text_of(Query get) {
  size_t bytes = 0;
  if (get(0, nullptr, &bytes) != CL_SUCCESS) return "";
  std::string text(bytes, '\0');
  get(bytes, text.data(), nullptr);
  return text.substr(0, text.find('\0'));
}

}  // namespace braze::runtime::opencl
