// What the back end needs of the CUDA toolkit. Without it, without_toolkit.cc defines these.
#pragma once

#include "runtime/compile/compiler.h"
#include "runtime/device/backend.h"

namespace braze::runtime::cuda {

absl::StatusOr<int> count_gpus();
absl::StatusOr<ir::Target> describe_gpu(int ordinal);  // it makes no context
absl::StatusOr<std::unique_ptr<Device>> open_gpu(int ordinal);
std::vector<LibraryVersion> library_versions();
const RangeTool* nvtx();  // null unless the process runs under Nsight

// Through NVRTC, which needs no driver.
absl::Status check_nvrtc(const ir::Target& target);
absl::StatusOr<CompileJob> nvrtc_job(std::string source, const ir::Target& target,
                                     CompileOptions options);
struct Assembly {
  std::string ptx;
  KernelResources resources;
};
absl::StatusOr<Assembly> assemble_with_nvrtc(const std::string& source, const ir::Target& target);

// The second route, through LLVM. It needs the toolkit, but no driver. `kernel` outlives the job.
absl::Status check_nvptx(const ir::Target& target);
absl::StatusOr<std::string> linker_version();
absl::StatusOr<CompileJob> nvptx_job(const ir::Kernel& kernel, const ir::Target& target);
absl::StatusOr<std::string> ptx_through_llvm(const ir::Kernel& kernel, const ir::Target& target);

}  // namespace braze::runtime::cuda
