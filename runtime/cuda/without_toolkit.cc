// The build compiles this only where it has no CUDA toolkit.

#include "runtime/cuda/toolkit.h"
#include "runtime/device/device.h"

namespace braze::runtime::cuda {
namespace {

absl::Status built_without_cuda() {
  return absl::UnavailableError("this copy of Braze was built without the CUDA toolkit");
}

}  // namespace

absl::StatusOr<int> count_gpus() { return built_without_cuda(); }
absl::StatusOr<std::unique_ptr<Device>> open_gpu(int /*ordinal*/) { return built_without_cuda(); }
absl::StatusOr<ir::Target> describe_gpu(int /*ordinal*/) { return built_without_cuda(); }
absl::Status check_nvrtc(const ir::Target& /*target*/) { return built_without_cuda(); }
absl::Status check_nvptx(const ir::Target& /*target*/) { return built_without_cuda(); }
std::vector<LibraryVersion> library_versions() { return {{"CUDA", built_without_cuda()}}; }
const RangeTool* nvtx() { return nullptr; }

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one keeps the source.
absl::StatusOr<CompileJob> nvrtc_job(std::string /*source*/, const ir::Target& /*target*/,
                                     CompileOptions /*options*/) {
  return built_without_cuda();
}

absl::StatusOr<Assembly> assemble_with_nvrtc(const std::string& /*source*/,
                                             const ir::Target& /*target*/) {
  return built_without_cuda();
}

absl::StatusOr<CompileJob> nvptx_job(const ir::Kernel& /*kernel*/, const ir::Target& /*target*/) {
  return built_without_cuda();
}

absl::StatusOr<std::string> ptx_through_llvm(const ir::Kernel& /*kernel*/,
                                             const ir::Target& /*target*/) {
  return built_without_cuda();
}

}  // namespace braze::runtime::cuda
