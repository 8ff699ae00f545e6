// A back end's way from kernel IR to a binary. It opens no device, and has no state.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "ir/kernel.h"
#include "ir/target.h"
#include "support/digest.h"

namespace braze::runtime {

// All that a binary depends on, besides its kernel and its target. A plan's key has them too.
struct alignas(2) CompileOptions {
  // The binary refers to a copy of its source in the disk cache.
  bool line_info = false;
  // Through LLVM, where a back end has two routes and this one can take the kernel.
  bool through_llvm = false;

  bool operator==(const CompileOptions&) const = default;
};

// A kernel that is ready to be compiled, unless a cache has it.
struct CompileJob {
  support::Digest key;  // of everything that the binary depends on
  std::function<absl::StatusOr<std::string>()> compile;
  std::string name;        // for BRAZE_LOG
  bool is_counted = true;  // in DeviceStats
};

// What a compiled GPU kernel takes. Sizes are in bytes.
struct KernelResources {
  int registers = 0;  // of one thread
  int spill_stores = 0;
  int spill_loads = 0;
  int stack = 0;
  int static_shared = 0;
};

// What needs a library that cannot be loaded is kUnavailable.
class Compiler {
 public:
  // Those of `wanted` that it heeds, with what the environment chooses.
  [[nodiscard]] virtual absl::StatusOr<CompileOptions> options(CompileOptions wanted) const = 0;
  // `kernel` outlives the job.
  [[nodiscard]] virtual absl::StatusOr<CompileJob> job(const ir::Kernel& kernel,
                                                       const ir::Target& target,
                                                       CompileOptions options) const = 0;

  // For people. The source is CUDA C++, OpenCL C or optimised LLVM IR, and the assembly is PTX.
  [[nodiscard]] virtual std::string_view language() const = 0;  // "cuda", "opencl", "llvm"
  [[nodiscard]] virtual absl::StatusOr<std::string> source(const ir::Kernel& kernel,
                                                           const ir::Target& target) const = 0;
  [[nodiscard]] virtual absl::StatusOr<std::string> assembly(const ir::Kernel& /*kernel*/,
                                                             const ir::Target& target,
                                                             CompileOptions /*options*/) const {
    return absl::UnimplementedError(target.name + " shows no assembly");
  }
  [[nodiscard]] virtual absl::StatusOr<KernelResources> resources(const ir::Kernel& /*kernel*/,
                                                                  const ir::Target& target) const {
    return absl::UnimplementedError(target.name + " shows no registers");
  }

 protected:
  ~Compiler() = default;
};

const Compiler& compiler_for(const ir::Target& target);

// A cubin or an object file, through the disk cache, with the options that the environment chooses.
absl::StatusOr<std::string> kernel_binary(const ir::Kernel& kernel, const ir::Target& target,
                                          CompileOptions wanted = {});

// Compiles the source of a kCustom or a kCustomKernel into the disk cache. An error holds the
// compiler's log. Recent successes are remembered.
absl::Status check_compiles(ir::Op op, const ir::SourceHandle& source, const ir::Target& target);

}  // namespace braze::runtime
