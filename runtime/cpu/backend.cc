#include "runtime/cpu/backend.h"

#include "codegen/cpu/compile.h"
#include "ir/text/kernel_text.h"
#include "runtime/device/device.h"

namespace braze::runtime {
namespace {

class CpuBackend final : public Backend, public Compiler {
 public:
  [[nodiscard]] ir::BackendKind kind() const override { return ir::BackendKind::kCpu; }
  [[nodiscard]] std::string_view name() const override { return "cpu"; }
  [[nodiscard]] absl::StatusOr<int> count_devices() const override { return 1; }
  [[nodiscard]] absl::StatusOr<std::unique_ptr<Device>> open(int /*ordinal*/) const override {
    return open_cpu();
  }
  [[nodiscard]] const Compiler& compiler() const override { return *this; }

  [[nodiscard]] absl::StatusOr<CompileOptions> options(CompileOptions /*wanted*/) const override {
    return CompileOptions();
  }
  [[nodiscard]] absl::StatusOr<CompileJob> job(const ir::Kernel& kernel,
                                               const ir::Target& /*target*/,
                                               CompileOptions /*options*/) const override {
    return CompileJob{
        .key = support::Digest::of(codegen::cpu_compiler_identity() + '\n' + ir::to_string(kernel)),
        .compile = [&kernel] { return codegen::compile_for_cpu(kernel); }};
  }
  [[nodiscard]] std::string_view language() const override { return "llvm"; }
  [[nodiscard]] absl::StatusOr<std::string> source(const ir::Kernel& kernel,
                                                   const ir::Target& /*target*/) const override {
    return codegen::print_llvm(kernel);
  }
};

constexpr CpuBackend kCpuBackend;

}  // namespace

const Backend& cpu_backend() { return kCpuBackend; }

}  // namespace braze::runtime
