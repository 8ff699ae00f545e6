// A stand-in for NVIDIA's driver, which describes GPUs, copies memory and runs no kernel.
// STAND_IN_GPUS lists their architectures, such as "61 90". No context can be made on a negative
// one.
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <sstream>
#include <vector>

#include <malloc.h>
#include <cstdio>
#include "runtime/cuda/driver.h"

namespace {

std::vector<int> architectures() {
  const char* listed = std::getenv("STAND_IN_GPUS");
  std::istringstream words(listed == nullptr ? "" : listed);
  return {std::istream_iterator<int>(words), {}};
}

template <class T, class U>
CUresult give(T* to, U value) {
  *to = value;
  return CUDA_SUCCESS;
}

CUresult copy(auto to, auto from, size_t bytes) {
  std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<const void*>(from), bytes);
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int* count) { return give(count, architectures().size()); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) {
  return give(bytes, size_t{1} << 34);
}
CUresult cuGetErrorName(CUresult /*error*/, const char** name) { return give(name, "STAND_IN"); }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) { return give(text, "refused"); }

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::strncpy(name, "Stand-in", length);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  const int architecture = std::abs(architectures()[device]);
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, architecture / 10);
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return give(value, architecture % 10);
  if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(value, 8);
  if (which == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) return give(value, 1024);
  return give(value, which == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED ? 0 : 64 << 10);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* /*context*/, CUdevice device) {
  return architectures()[device] < 0 ? CUDA_ERROR_DEVICE_UNAVAILABLE : CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* address, int length, CUdevice device) {
  std::snprintf(address, length, "0000:%02x:00.0", device);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  constexpr size_t kAlignment = 256;
  return give(address, reinterpret_cast<CUdeviceptr>(memalign(kAlignment, bytes)));
}
CUresult cuMemFree(CUdeviceptr address) {
  std::free(reinterpret_cast<void*>(address));
  return CUDA_SUCCESS;
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream /*stream*/) {
  return copy(to, from, bytes);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  return copy(to, from, bytes);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  return copy(to, from, bytes);
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  return copy(to, from, bytes);
}
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext /*own*/, CUdeviceptr from, CUcontext /*peer*/,
                           size_t bytes, CUstream /*stream*/) {
  return copy(to, from, bytes);
}

// It is always nearly full.
CUresult cuMemGetInfo(size_t* free, size_t* total) {
  give(total, size_t{1} << 34);
  return give(free, 8 << 20);
}
// NOLINTEND(readability-identifier-naming)
