#include "runtime/compile/kernel_loading.h"

#include <algorithm>
#include <future>
#include <system_error>

#include "absl/container/flat_hash_map.h"
#include "runtime/debug/log.h"
#include "runtime/device/thread_pool.h"
#include "support/address_space.h"
#include "support/fork_gate.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

struct Missing {
  const ir::Kernel* kernel;
  CompileJob job;
  absl::StatusOr<KernelHandle> loaded = nullptr;
};

absl::Status load_missing(Device& device, std::vector<Missing>& missing,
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
  // A thread's stack and heap would take more of a capped address space than compiling does.
  const bool is_capped = support::address_space_cap() != support::kNoCap;
  const size_t wanted = is_capped ? 0 : std::min<size_t>(missing.size(), threads);
  const support::ForkGuard guard;
  std::vector<std::future<void>> workers;
  workers.reserve(wanted);
  try {
    while (workers.size() < wanted) {
      workers.push_back(std::async(std::launch::async, [&] {
        support::ForkGuard::exempt_this_thread();
        work();
      }));
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  absl::Status status = meanwhile();
  if (workers.empty() && status.ok()) work();
  for (std::future<void>& worker : workers) worker.get();
  return status;
}

}  // namespace

absl::StatusOr<std::vector<KernelHandle>> load_kernels(Device& device,
                                                       absl::Span<const ir::Kernel* const> kernels,
                                                       CompileOptions options,
                                                       absl::FunctionRef<absl::Status()> meanwhile,
                                                       Counted counted) {
  absl::flat_hash_map<const ir::Kernel*, KernelHandle> handles;
  std::vector<Missing> missing;
  for (const ir::Kernel* kernel : kernels) {
    const auto [handle, is_new] = handles.try_emplace(kernel);
    if (!is_new) continue;
    BRAZE_ASSIGN_OR_RETURN(CompileJob job,
                           compiler_for(device.target()).job(*kernel, device.target(), options));
    job.name = kernel->name;
    job.is_counted = counted == Counted::kYes;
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

absl::StatusOr<HelperKernel> HelperKernel::load(Device& device, ir::Kernel kernel,
                                                CompileOptions options, Counted counted) {
  HelperKernel helper;
  helper.kernel_ = std::move(kernel);
  BRAZE_ASSIGN_OR_RETURN(const std::vector<KernelHandle> loaded,
                         load_kernels(device, {&helper.kernel_}, options, absl::OkStatus, counted));
  helper.loaded_ = loaded[0];
  return helper;
}

absl::Status HelperKernel::launch(Launcher& launcher, int64_t parts, int64_t threads,
                                  absl::FunctionRef<uint64_t(int, int)> argument) const {
  Launch launch(kernel_, loaded_);
  for (int64_t part = 0; part < parts; ++part)
    launch.add_part(ir::ceil_div(threads, kernel_.threads));
  std::vector<uint64_t> words = launch.lay_out<uint64_t>(kernel_, argument);
  return launcher.launch(launch, absl::MakeSpan(words));
}

}  // namespace braze::runtime
