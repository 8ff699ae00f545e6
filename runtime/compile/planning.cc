#include "runtime/compile/planning.h"

#include <cstdlib>

#include "codegen/cpu/compile.h"
#include "codegen/cuda/printer.h"
#include "codegen/lower/lower.h"
#include "ir/custom.h"
#include "ir/kernel_text.h"
#include "passes/pipeline.h"
#include "runtime/compile/compile_job.h"
#include "runtime/compile/disk_cache.h"
#include "runtime/debug/modes.h"
#include "runtime/device/gpu.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

absl::StatusOr<bool> goes_through_nvptx(const ir::Kernel& kernel) {
  const char* setting = std::getenv("BRAZE_CUDA_COMPILER");
  const std::string compiler = setting == nullptr ? "" : setting;
  if (compiler.empty() || compiler == "nvrtc") return false;
  if (compiler == "nvptx") {
    // Line information needs a source to point into.
    return (thread_modes & kLineInfo) == 0 && !ir::calls_custom_function(kernel);
  }
  return absl::InvalidArgumentError("BRAZE_CUDA_COMPILER is \"" + compiler +
                                    "\", but must be nvrtc or nvptx");
}

absl::StatusOr<CompileJob> gpu_compile_job(const ir::Kernel& kernel, const ir::Target& target) {
  BRAZE_ASSIGN_OR_RETURN(const bool nvptx, goes_through_nvptx(kernel));
  if (nvptx) return nvptx_compile_job(kernel, target);
  return cuda_compile_job(codegen::print_cuda(kernel), target);
}

}  // namespace

absl::StatusOr<ir::Plan> make_plan(ir::Graph graph, const ir::Target& target) {
  BRAZE_RETURN_IF_ERROR(ir::check_custom_nodes(graph, target));
  return passes::make_plan(std::move(graph), target, codegen::lower);
}

absl::StatusOr<std::string> kernel_source(const ir::Kernel& kernel, const ir::Target& target) {
  if (target.is_gpu()) return codegen::print_cuda(kernel);
  return codegen::print_llvm(kernel);
}

absl::StatusOr<std::string> kernel_ptx(const ir::Kernel& kernel, const ir::Target& target) {
  BRAZE_ASSIGN_OR_RETURN(const bool nvptx, goes_through_nvptx(kernel));
  if (nvptx) return ptx_through_llvm(kernel, target);
  BRAZE_ASSIGN_OR_RETURN(CudaAssembly code, assemble_cuda(codegen::print_cuda(kernel), target));
  return std::move(code.ptx);
}

absl::StatusOr<CompileJob> compile_job(const ir::Kernel& kernel, const ir::Target& target) {
  if (target.is_gpu()) return gpu_compile_job(kernel, target);
  return CompileJob{
      .key = support::Digest::of(codegen::cpu_compiler_identity() + '\n' + ir::to_string(kernel)),
      .compile = [&kernel] { return codegen::compile_for_cpu(kernel); }};
}

absl::StatusOr<std::string> kernel_binary(const ir::Kernel& kernel, const ir::Target& target) {
  BRAZE_ASSIGN_OR_RETURN(const CompileJob job, compile_job(kernel, target));
  if (std::optional<std::string> binary = DiskCache::of_process().read(job.key)) return *binary;
  BRAZE_ASSIGN_OR_RETURN(std::string binary, job.compile());
  DiskCache::of_process().write(job.key, binary);
  return binary;
}

}  // namespace braze::runtime
