#include "runtime/opencl/backend.h"

#include "codegen/legalize.h"
#include "runtime/device/device.h"
#include "runtime/opencl/toolkit.h"

namespace braze::runtime {
namespace {

// Only a driver compiles, so a target's architecture is the ordinal of its device.
class OpenClBackend final : public Backend, public Compiler {
 public:
  [[nodiscard]] ir::BackendKind kind() const override { return ir::BackendKind::kOpenCl; }
  [[nodiscard]] std::string_view name() const override { return "opencl"; }
  [[nodiscard]] bool must_be_chosen() const override { return true; }
  [[nodiscard]] absl::StatusOr<int> count_devices() const override {
    return opencl::count_devices();
  }
  [[nodiscard]] absl::Status check_usable(int ordinal) const override {
    return opencl::check_device(ordinal);
  }
  [[nodiscard]] bool is_gpu(int ordinal) const override { return opencl::is_gpu(ordinal); }
  [[nodiscard]] absl::StatusOr<std::unique_ptr<Device>> open(int ordinal) const override {
    return opencl::open_device(ordinal);
  }
  [[nodiscard]] const Compiler& compiler() const override { return *this; }
  [[nodiscard]] std::vector<LibraryVersion> libraries() const override {
    return opencl::library_versions();
  }

  [[nodiscard]] absl::StatusOr<CompileOptions> options(CompileOptions /*wanted*/) const override {
    return CompileOptions{};
  }
  [[nodiscard]] absl::StatusOr<CompileJob> job(const ir::Kernel& kernel, const ir::Target& target,
                                               CompileOptions /*options*/) const override {
    return opencl::build_job(print(kernel, target), std::max(target.architecture, 0));
  }
  [[nodiscard]] std::string_view language() const override { return "opencl"; }
  [[nodiscard]] absl::StatusOr<std::string> source(const ir::Kernel& kernel,
                                                   const ir::Target& target) const override {
    return print(kernel, target);
  }

 private:
  static std::string print(const ir::Kernel& kernel, const ir::Target& target) {
    return codegen::print_opencl(codegen::legalize(kernel, target),
                                 target.architecture < 0
                                     ? codegen::Subgroups{.width = target.warp_size}
                                     : opencl::subgroups_of(target.architecture));
  }
};

constexpr OpenClBackend kOpenClBackend;

}  // namespace

const Backend& opencl_backend() { return kOpenClBackend; }

}  // namespace braze::runtime
