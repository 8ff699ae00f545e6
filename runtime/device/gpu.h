// What the rest of the runtime needs of cuda/. Without CUDA, no_gpu.cc stands in for that folder.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/compile/compile_job.h"

namespace braze::runtime {

class Backend;
class Queue;

inline constexpr int kMaxGpus = 64;

// At least one, or the reason why there is none.
absl::StatusOr<int> count_gpus();

absl::StatusOr<std::unique_ptr<Backend>> open_gpu(int index);

// Needs NVRTC, but no driver. With the thread's kLineInfo on, the binary refers to a copy of the
// source in the disk cache.
absl::StatusOr<CompileJob> cuda_compile_job(std::string source, const ir::Target& target);
// For a source that is loaded by its entry, which is part of the key, since one may hold several.
inline absl::StatusOr<CompileJob> cuda_entry_job(const std::string& source,
                                                 const std::string& entry,
                                                 const ir::Target& target) {
  return cuda_compile_job(source + "\n// " + entry + "\n", target);
}

// What NVRTC makes of a source that has one kernel. Sizes are in bytes.
struct CudaAssembly {
  std::string ptx;
  int registers = 0;  // of one thread
  int spill_stores = 0;
  int spill_loads = 0;
  int stack = 0;
  int static_shared = 0;
};
absl::StatusOr<CudaAssembly> assemble_cuda(const std::string& source, const ir::Target& target);

// The second route, through LLVM. It needs the toolkit, but no driver. `kernel` outlives the job.
absl::StatusOr<CompileJob> nvptx_compile_job(const ir::Kernel& kernel, const ir::Target& target);
absl::StatusOr<std::string> ptx_through_llvm(const ir::Kernel& kernel, const ir::Target& target);

// Submits `work`, waits for it, and gives the seconds that the GPU spent on it.
absl::StatusOr<double> time_on_gpu(Backend& device, absl::FunctionRef<absl::Status(Queue&)> work);

// NVTX ranges, which nest within a thread. They are wanted when the process runs under Nsight.
bool tool_wants_ranges();
void push_range(const std::string& label);
void pop_range();

struct GpuLibrary {
  std::string name;
  absl::StatusOr<std::string> version;  // or why it cannot be used
};
std::vector<GpuLibrary> gpu_libraries();  // loads them all

}  // namespace braze::runtime
