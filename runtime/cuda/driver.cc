#include "runtime/cuda/driver.h"

#include "absl/strings/str_cat.h"
#include "support/shared_library.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    return absl::StrCat("CUDA error ", static_cast<int>(result));
  }
  return absl::StrCat(text, " (", name, ")");
}

absl::StatusOr<Driver> load_and_initialize() {
  support::SharedLibrary library("libcuda.so.1");
  if (!library.status().ok()) {
    return absl::UnavailableError(
        absl::StrCat("no NVIDIA driver was found (", library.status().message(), ")"));
  }
#define BRAZE_LOAD(function) .function = BRAZE_SYMBOL(library, function),
  Driver api = {BRAZE_DRIVER_FUNCTIONS(BRAZE_LOAD).memory_info =
                    library.find_optional<decltype(cuMemGetInfo)>("cuMemGetInfo_v2")};
#undef BRAZE_LOAD
#if BRAZE_HAS_CONDITIONAL_NODES
  api.create_condition = library.find_optional<decltype(cuGraphConditionalHandleCreate)>(
      "cuGraphConditionalHandleCreate");
  api.add_graph_node = library.find_optional<decltype(cuGraphAddNode_v2)>("cuGraphAddNode_v2");
#endif
  BRAZE_RETURN_IF_ERROR(library.status());

  int version = 0;
  CUresult result = api.cuInit(0);
  if (result == CUDA_SUCCESS) result = api.cuDriverGetVersion(&version);
  if (result != CUDA_SUCCESS) {
    return absl::UnavailableError("the NVIDIA driver does not start: " + describe(api, result));
  }
  // Within one major version a driver runs the cubins of any toolkit.
  if (version / 1000 < CUDA_VERSION / 1000) {
    return absl::UnavailableError(absl::StrCat("the NVIDIA driver supports CUDA ", version / 1000,
                                               ", but Braze was built for CUDA ",
                                               CUDA_VERSION / 1000));
  }
  return api;
}

}  // namespace

const absl::StatusOr<Driver>& load_driver() {
  static const auto* const api = new absl::StatusOr<Driver>(load_and_initialize());
  return *api;
}

absl::Status driver_error(CUresult result, std::string_view function) {
  const std::string message = std::string(function) + " failed: " + describe(driver(), result);
  return result == CUDA_ERROR_OUT_OF_MEMORY ? absl::ResourceExhaustedError(message)
                                            : absl::InternalError(message);
}

ContextScope::ContextScope(Context context) {
  CUcontext current = nullptr;
  status_ = BRAZE_CU(cuCtxGetCurrent, &current);
  if (!status_.ok() || current == context.handle) return;
  // This is what the CUDA runtime would choose for such a thread, so it can stay.
  if (current == nullptr && context.gpu == 0) {
    status_ = BRAZE_CU(cuCtxSetCurrent, context.handle);
    return;
  }
  status_ = BRAZE_CU(cuCtxPushCurrent, context.handle);
  pushed_ = status_.ok();
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  // This fails only once the driver has shut down.
  if (pushed_) BRAZE_CU(cuCtxPopCurrent, &popped).IgnoreError();
}

}  // namespace braze::runtime::cuda
