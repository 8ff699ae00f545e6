#include "runtime/cuda/backend.h"

#include <cstdlib>

#include "codegen/cuda/printer.h"
#include "codegen/legalize.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/device/device.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

class CudaBackend final : public Backend, public Compiler {
 public:
  [[nodiscard]] ir::BackendKind kind() const override { return ir::BackendKind::kCuda; }
  [[nodiscard]] std::string_view name() const override { return "cuda"; }
  [[nodiscard]] absl::StatusOr<int> count_devices() const override { return cuda::count_gpus(); }
  [[nodiscard]] absl::Status check_usable(int ordinal) const override {
    BRAZE_ASSIGN_OR_RETURN(const ir::Target target, cuda::describe_gpu(ordinal));
    // A malformed setting should be reported by the first compilation, and not hide the GPU.
    const absl::StatusOr<CompileOptions> chosen = options({});
    if (!chosen.ok()) return absl::OkStatus();
    return chosen->through_llvm ? cuda::check_nvptx(target) : cuda::check_nvrtc(target);
  }
  [[nodiscard]] absl::StatusOr<std::unique_ptr<Device>> open(int ordinal) const override {
    return cuda::open_gpu(ordinal);
  }
  [[nodiscard]] const Compiler& compiler() const override { return *this; }
  [[nodiscard]] std::vector<LibraryVersion> libraries() const override {
    return cuda::library_versions();
  }
  [[nodiscard]] const RangeTool* range_tool() const override { return cuda::nvtx(); }

  [[nodiscard]] absl::StatusOr<CompileOptions> options(CompileOptions wanted) const override {
    const char* setting = std::getenv("BRAZE_CUDA_COMPILER");
    const std::string route = setting == nullptr ? "" : setting;
    if (!route.empty() && route != "nvrtc" && route != "nvptx") {
      return absl::InvalidArgumentError("BRAZE_CUDA_COMPILER is \"" + route +
                                        "\", but must be nvrtc or nvptx");
    }
    // Line information needs a source to point into.
    wanted.through_llvm = (wanted.through_llvm || route == "nvptx") && !wanted.line_info;
    return wanted;
  }

  [[nodiscard]] absl::StatusOr<CompileJob> job(const ir::Kernel& kernel, const ir::Target& target,
                                               CompileOptions options) const override {
    return takes_llvm(kernel, options)
               ? cuda::nvptx_job(kernel, target)
               : cuda::nvrtc_job(print(kernel, target), specific(kernel, target), options);
  }

  [[nodiscard]] std::string_view language() const override { return "cuda"; }
  [[nodiscard]] absl::StatusOr<std::string> source(const ir::Kernel& kernel,
                                                   const ir::Target& target) const override {
    return print(kernel, target);
  }

  [[nodiscard]] absl::StatusOr<std::string> assembly(const ir::Kernel& kernel,
                                                     const ir::Target& target,
                                                     CompileOptions options) const override {
    if (takes_llvm(kernel, options)) return cuda::ptx_through_llvm(kernel, target);
    BRAZE_ASSIGN_OR_RETURN(
        cuda::Assembly code,
        cuda::assemble_with_nvrtc(print(kernel, target), specific(kernel, target)));
    return std::move(code.ptx);
  }

  [[nodiscard]] absl::StatusOr<KernelResources> resources(const ir::Kernel& kernel,
                                                          const ir::Target& target) const override {
    BRAZE_ASSIGN_OR_RETURN(
        const cuda::Assembly code,
        cuda::assemble_with_nvrtc(print(kernel, target), specific(kernel, target)));
    return code.resources;
  }

 private:
  // Only NVRTC takes a user's source, or tensor cores.
  static bool takes_llvm(const ir::Kernel& kernel, CompileOptions options) {
    return options.through_llvm && kernel.sources.empty() && !kernel.uses_tensor_cores();
  }
  // Only sm_90a has wgmma, and no other GPU runs its code.
  static ir::Target specific(const ir::Kernel& kernel, ir::Target target) {
    if (kernel.has(ir::Code::kMultiplyAsync)) target.name += 'a';
    return target;
  }

  static std::string print(const ir::Kernel& kernel, const ir::Target& target) {
    return codegen::print_cuda(codegen::legalize(kernel, target));
  }
};

constexpr CudaBackend kCudaBackend;

}  // namespace

const Backend& cuda_backend() { return kCudaBackend; }

}  // namespace braze::runtime
