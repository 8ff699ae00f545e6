// What the rest of the runtime needs of cuda/. Without CUDA, no_gpu.cc stands in for that folder.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/compile_job.h"

namespace braze::runtime {

class Backend;

inline constexpr int kMaxGpus = 64;

// At least one, or the reason why there is none.
absl::StatusOr<int> count_gpus();

absl::StatusOr<std::unique_ptr<Backend>> open_gpu(int index);

// Needs NVRTC, but no driver.
absl::StatusOr<CompileJob> cuda_compile_job(std::string source, const ir::Target& target);
// For a source that is loaded by its entry, which is part of the key, since one may hold several.
inline absl::StatusOr<CompileJob> cuda_entry_job(const std::string& source,
                                                 const std::string& entry,
                                                 const ir::Target& target) {
  return cuda_compile_job(source + "\n// " + entry + "\n", target);
}

// The second route, through LLVM. It needs the toolkit, but no driver. `kernel` outlives the job.
absl::StatusOr<CompileJob> nvptx_compile_job(const ir::Kernel& kernel, const ir::Target& target);
absl::StatusOr<std::string> kernel_ptx(const ir::Kernel& kernel, const ir::Target& target);

}  // namespace braze::runtime
