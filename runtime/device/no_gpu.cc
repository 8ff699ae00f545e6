#ifndef BRAZE_WITH_CUDA

#include "runtime/device/backend.h"
#include "runtime/device/gpu.h"

namespace braze::runtime {
namespace {

absl::Status built_without_cuda() {
  return absl::UnavailableError("this copy of Braze was built without the CUDA toolkit");
}

}  // namespace

absl::StatusOr<int> count_gpus() { return built_without_cuda(); }

absl::StatusOr<std::unique_ptr<Backend>> open_gpu(int /*index*/) { return built_without_cuda(); }

absl::StatusOr<CompileJob> cuda_compile_job(std::string /*source*/, const ir::Target& /*target*/) {
  return built_without_cuda();
}

absl::StatusOr<CompileJob> nvptx_compile_job(const ir::Kernel& /*kernel*/,
                                             const ir::Target& /*target*/) {
  return built_without_cuda();
}

absl::StatusOr<std::string> ptx_through_llvm(const ir::Kernel& /*kernel*/,
                                             const ir::Target& /*target*/) {
  return built_without_cuda();
}

absl::StatusOr<CudaAssembly> assemble_cuda(const std::string& /*source*/,
                                           const ir::Target& /*target*/) {
  return built_without_cuda();
}

absl::StatusOr<double> time_on_gpu(Backend& /*device*/,
                                   absl::FunctionRef<absl::Status(Queue&)> /*work*/) {
  return built_without_cuda();
}

bool tool_wants_ranges() { return false; }
void push_range(const std::string& /*label*/) {}
void pop_range() {}

std::vector<GpuLibrary> gpu_libraries() { return {{"CUDA", built_without_cuda()}}; }

}  // namespace braze::runtime

#endif
