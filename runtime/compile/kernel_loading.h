// Brings the kernels of one plan onto a device, compiling the new ones side by side.
#pragma once

#include <vector>

#include "runtime/device/device.h"

namespace braze::runtime {

// The statistics leave out the kernels that only serve the queue.
enum class Counted : uint8_t { kNo, kYes };

// Gives a handle for each kernel, which may be repeated. The compilers run on threads of
// their own, since the caller's stack may be too small for them. The caller does `meanwhile`.
absl::StatusOr<std::vector<KernelHandle>> load_kernels(Device& device,
                                                       absl::Span<const ir::Kernel* const> kernels,
                                                       CompileOptions options,
                                                       absl::FunctionRef<absl::Status()> meanwhile,
                                                       Counted counted = Counted::kYes);

// A kernel that a library call or a tool launches itself. It stays loaded while this lives.
class HelperKernel {
 public:
  static absl::StatusOr<HelperKernel> load(Device& device, ir::Kernel kernel,
                                           CompileOptions options = {},
                                           Counted counted = Counted::kYes);

  [[nodiscard]] const ir::Kernel& kernel() const { return kernel_; }
  // Each of the `parts` has this many threads at least, and argument(part, number) for its words.
  absl::Status launch(Launcher& launcher, int64_t parts, int64_t threads,
                      absl::FunctionRef<uint64_t(int, int)> argument) const;
  absl::Status launch(Launcher& launcher, int64_t threads,
                      std::initializer_list<uint64_t> words) const {
    return launch(launcher, 1, threads,
                  [&](int /*part*/, int number) { return words.begin()[number]; });
  }

 private:
  ir::Kernel kernel_;
  KernelHandle loaded_;
};

}  // namespace braze::runtime
