#include "runtime/opencl/loader.h"

#include <pthread.h>

#include <atomic>

#include "absl/strings/str_cat.h"
#include "support/fork_gate.h"

namespace braze::runtime::opencl {
namespace {

constinit std::atomic<bool> is_forked = false;
constinit std::atomic<bool> is_closed = false;

const absl::StatusOr<Loader>& loaded() {
  static const auto* const kLoaded = new absl::StatusOr<Loader>([]() -> absl::StatusOr<Loader> {
    support::SharedLibrary library("libOpenCL.so.1");
    Loader functions{};
    BRAZE_OPENCL_FUNCTIONS(BRAZE_LOAD_FUNCTION)
    if (!library.status().ok()) return library.status();
    functions.subgroup_info =
        library.find_optional<decltype(clGetKernelSubGroupInfo)>("clGetKernelSubGroupInfo");
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
    return functions;
  }());
  return *kLoaded;
}

}  // namespace

absl::Status load() {
  if (is_forked.load(std::memory_order_relaxed))
    return absl::UnavailableError(
        "OpenCL does not work in a child of fork whose parent has used it");
  if (is_closed.load(std::memory_order_relaxed))
    return absl::UnavailableError("OpenCL cannot be used once the process is exiting");
  return loaded().status();
}

void close() { is_closed = true; }

const Loader& cl() { return *loaded(); }

absl::Status check(cl_int code, const char* function) {
  if (code == CL_SUCCESS) return absl::OkStatus();
  if (code == CL_INVALID_WORK_GROUP_SIZE || code == CL_INVALID_WORK_ITEM_SIZE) {
    return absl::InvalidArgumentError(
        "a kernel's block is larger than the device allows, or is not its reqd_work_group_size");
  }
  const bool lacks_memory =
      code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY;
  return {lacks_memory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(function, " failed with OpenCL's error ", code,
                       lacks_memory ? ", for lack of memory" : "")};
}

absl::Status wait_for(const Owned<cl_event>& event) {
  cl_event handle = event.get();
  return BRAZE_CL(clWaitForEvents, 1, &handle);
}

}  // namespace braze::runtime::opencl
