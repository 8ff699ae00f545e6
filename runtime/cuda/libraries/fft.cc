// Long Fourier transforms through cuFFT, if the toolkit has it.
#include "runtime/cuda/libraries/calls.h"

#if __has_include(<cufft.h>) && !defined(BRAZE_WITHOUT_CUFFT)

#include <cufftXt.h>

#include "absl/strings/str_cat.h"
#include "ir/fourier.h"
#include "runtime/cuda/libraries/support.h"

namespace braze::runtime::cuda {
namespace {

#define BRAZE_CUFFT_FUNCTIONS(X) \
  X(cufftCreate)                 \
  X(cufftDestroy)                \
  X(cufftMakePlanMany64)         \
  X(cufftSetAutoAllocation)      \
  X(cufftSetStream)              \
  X(cufftSetWorkArea)            \
  X(cufftXtExec)

struct Cufft {
  BRAZE_CUFFT_FUNCTIONS(BRAZE_DECLARE_FUNCTION)  // NOLINT(readability-identifier-naming)
};

const Cufft* load_cufft() {
  static const std::optional<Cufft> kLoaded = [] {
    support::SharedLibrary library(absl::StrCat("libcufft.so.", CUFFT_VER_MAJOR));
    Cufft functions{};
    BRAZE_CUFFT_FUNCTIONS(BRAZE_LOAD_FUNCTION)
    return library.status().ok() ? std::optional(functions) : std::nullopt;
  }();
  return kLoaded ? &*kLoaded : nullptr;
}

absl::Status check_cufft(cufftResult result, const char* function) {
  if (result == CUFFT_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(function, " failed with status ", result));
}
#define BRAZE_CUFFT(function, ...) check_cufft(load_cufft()->function(__VA_ARGS__), #function)

struct FftPlan {
  explicit FftPlan(cufftHandle made) : handle(made) {}
  FftPlan(const FftPlan&) = delete;
  FftPlan& operator=(const FftPlan&) = delete;
  ~FftPlan() { load_cufft()->cufftDestroy(handle); }

  cufftHandle handle;
};

class FftCall : public LibraryCall {
 public:
  FftCall(ir::NodeId id, std::shared_ptr<const FftPlan> plan, size_t workspace)
      : id_(id), plan_(std::move(plan)), workspace_(static_cast<int64_t>(workspace)) {}

  [[nodiscard]] int64_t workspace_bytes() const override { return workspace_; }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    auto* stream = static_cast<cudaStream_t>(frame.queue.stream());
    BRAZE_RETURN_IF_ERROR(BRAZE_CUFFT(cufftSetStream, plan_->handle, stream));
    if (workspace_ > 0)
      BRAZE_RETURN_IF_ERROR(BRAZE_CUFFT(cufftSetWorkArea, plan_->handle, frame.workspace));
    return BRAZE_CUFFT(cufftXtExec, plan_->handle, frame.address(frame.plan.graph[id_].operands[0]),
                       frame.address(id_), CUFFT_FORWARD);
  }

 private:
  ir::NodeId id_;
  std::shared_ptr<const FftPlan> plan_;
  int64_t workspace_;
};

}  // namespace

std::string_view cufft_obstacle() {
  return load_cufft() == nullptr ? "cuFFT cannot be loaded." : "";
}

PreparedCall prepare_fft(const CallSetup& setup) {
  const ir::Node& node = setup.first_node();
  const bool is_f32 = node.type.dtype == ir::DType::kF32;
  const cufftType type = ir::fft_kind(node) == ir::FftKind::kOfReals
                             ? (is_f32 ? CUFFT_R2C : CUFFT_D2Z)
                             : (is_f32 ? CUFFT_C2C : CUFFT_Z2Z);
  cufftHandle handle = 0;
  BRAZE_RETURN_IF_ERROR(BRAZE_CUFFT(cufftCreate, &handle));
  auto plan = std::make_unique<const FftPlan>(handle);
  BRAZE_RETURN_IF_ERROR(BRAZE_CUFFT(cufftSetAutoAllocation, handle, 0));
  // NOLINTNEXTLINE(google-runtime-int): cuFFT's type.
  long long length = setup.plan.graph[node.operands[0]].type.shape[1];
  size_t workspace = 0;
  BRAZE_RETURN_IF_ERROR(BRAZE_CUFFT(cufftMakePlanMany64, handle, 1, &length, nullptr, 1, 0, nullptr,
                                    1, 0, type, node.type.shape[0], &workspace));
  return std::make_unique<FftCall>(setup.step.nodes.front(),
                                   share_while_queued(plan.release(), setup.device), workspace);
}

}  // namespace braze::runtime::cuda

#else

namespace braze::runtime::cuda {

std::string_view cufft_obstacle() { return "Braze was built without cuFFT's headers."; }

PreparedCall prepare_fft(const CallSetup& /*setup*/) {
  return absl::UnavailableError(std::string(cufft_obstacle()));
}

}  // namespace braze::runtime::cuda

#endif
