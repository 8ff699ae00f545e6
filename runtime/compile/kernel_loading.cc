#include "runtime/compile/kernel_loading.h"

#include <algorithm>
#include <future>

#include "absl/container/flat_hash_map.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/debug/modes.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

struct Missing {
  const ir::Kernel* kernel;
  CompileJob job;
  absl::StatusOr<KernelHandle> loaded = nullptr;
};

absl::Status load_missing(Backend& device, std::vector<Missing>& missing,
                          absl::FunctionRef<absl::Status()> meanwhile) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < missing.size(); i = next++) {
      missing[i].loaded = device.kernels().get(missing[i].job, [&](const std::string& binary) {
        return device.load(*missing[i].kernel, binary);
      });
    }
  };
  BRAZE_ASSIGN_OR_RETURN(const int threads, host_threads());
  std::vector<std::future<void>> workers(std::min<size_t>(missing.size(), threads));
  for (std::future<void>& worker : workers) worker = std::async(work);
  absl::Status status = meanwhile();
  for (std::future<void>& worker : workers) worker.get();
  return status;
}

}  // namespace

absl::StatusOr<std::vector<KernelHandle>> load_kernels(
    Backend& device, absl::Span<const ir::Kernel* const> kernels,
    absl::FunctionRef<absl::Status()> meanwhile) {
  absl::flat_hash_map<const ir::Kernel*, KernelHandle> handles;
  std::vector<Missing> missing;
  for (const ir::Kernel* kernel : kernels) {
    const auto [handle, is_new] = handles.try_emplace(kernel);
    if (!is_new || kernel == nullptr) continue;
    BRAZE_ASSIGN_OR_RETURN(CompileJob job, compile_job(*kernel, device.target()));
    job.name = kernel->name;
    handle->second = device.kernels().find(job.key);
    if (handle->second == nullptr) {
      missing.push_back({.kernel = kernel, .job = std::move(job)});
    } else if (is_logging()) {
      log_line("  found " + job.name + " already loaded");
    }
  }

  BRAZE_RETURN_IF_ERROR(load_missing(device, missing, meanwhile));
  for (Missing& entry : missing) {
    BRAZE_ASSIGN_OR_RETURN(handles[entry.kernel], std::move(entry.loaded));
  }
  std::vector<KernelHandle> result;
  result.reserve(kernels.size());
  for (const ir::Kernel* kernel : kernels) result.push_back(handles[kernel]);
  return result;
}

}  // namespace braze::runtime
