// Compiles CUDA C++ to a cubin. NVRTC is loaded on first use, and needs no driver.
#include <cuda.h>
#include <nvrtc.h>

#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codegen/cuda/printer.h"
#include "ir/status.h"
#include "runtime/gpu.h"
#include "runtime/shared_library.h"

namespace braze::runtime {
namespace {

struct Nvrtc {
  decltype(&nvrtcCreateProgram) create;
  decltype(&nvrtcDestroyProgram) destroy;
  decltype(&nvrtcCompileProgram) compile;
  decltype(&nvrtcGetProgramLogSize) log_size;
  decltype(&nvrtcGetProgramLog) log;
  decltype(&nvrtcGetCUBINSize) cubin_size;
  decltype(&nvrtcGetCUBIN) cubin;
  decltype(&nvrtcGetErrorString) error_text;
  decltype(&nvrtcVersion) get_version;
  std::pair<int, int> version;

  [[nodiscard]] absl::Status check(nvrtcResult result) const {
    if (result == NVRTC_SUCCESS) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("NVRTC failed: ", error_text(result)));
  }
};

absl::StatusOr<Nvrtc> load_nvrtc() {
  SharedLibrary library(absl::StrCat("libnvrtc.so.", CUDA_VERSION / 1000));
  Nvrtc nvrtc = {.create = BRAZE_SYMBOL(library, nvrtcCreateProgram),
                 .destroy = BRAZE_SYMBOL(library, nvrtcDestroyProgram),
                 .compile = BRAZE_SYMBOL(library, nvrtcCompileProgram),
                 .log_size = BRAZE_SYMBOL(library, nvrtcGetProgramLogSize),
                 .log = BRAZE_SYMBOL(library, nvrtcGetProgramLog),
                 .cubin_size = BRAZE_SYMBOL(library, nvrtcGetCUBINSize),
                 .cubin = BRAZE_SYMBOL(library, nvrtcGetCUBIN),
                 .error_text = BRAZE_SYMBOL(library, nvrtcGetErrorString),
                 .get_version = BRAZE_SYMBOL(library, nvrtcVersion)};
  BRAZE_RETURN_IF_ERROR(library.status());
  auto& [major, minor] = nvrtc.version;
  BRAZE_RETURN_IF_ERROR(nvrtc.check(nvrtc.get_version(&major, &minor)));
  // NVRTC opens this by name, but does not search our run path. If it is missing, NVRTC says so.
  const SharedLibrary builtins(absl::StrCat("libnvrtc-builtins.so.", major, ".", minor));
  return nvrtc;
}

std::vector<std::string> options_for(const Nvrtc& nvrtc, const ir::Target& target) {
  std::vector<std::string> options(codegen::kCudaOptions.begin(), codegen::kCudaOptions.end());
  options.push_back("--gpu-architecture=" + target.name());
  if (nvrtc.version >= std::pair(12, 4)) options.emplace_back("--minimal");   // a tenth faster
  if (nvrtc.version >= std::pair(12, 9)) options.emplace_back("--no-cache");  // we have our own
  return options;
}

absl::StatusOr<std::string> compile(const Nvrtc& nvrtc, const std::string& source,
                                    const std::vector<std::string>& options) {
  nvrtcProgram program = nullptr;
  BRAZE_RETURN_IF_ERROR(
      nvrtc.check(nvrtc.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr)));
  const absl::Cleanup destroy = [&] { nvrtc.check(nvrtc.destroy(&program)).IgnoreError(); };

  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());
  const absl::Status compiled =
      nvrtc.check(nvrtc.compile(program, static_cast<int>(arguments.size()), arguments.data()));

  size_t size = 0;
  BRAZE_RETURN_IF_ERROR(
      nvrtc.check((compiled.ok() ? nvrtc.cubin_size : nvrtc.log_size)(program, &size)));
  std::string output(size, '\0');
  BRAZE_RETURN_IF_ERROR(
      nvrtc.check((compiled.ok() ? nvrtc.cubin : nvrtc.log)(program, output.data())));
  if (compiled.ok()) return output;
  if (!output.empty()) output.pop_back();  // the terminator
  return absl::InternalError(absl::StrCat(compiled.message(), "\n", output));
}

}  // namespace

absl::StatusOr<CompileJob> cuda_compile_job(std::string source, const ir::Target& target) {
  static const auto* const nvrtc = new absl::StatusOr<Nvrtc>(load_nvrtc());
  BRAZE_RETURN_IF_ERROR(nvrtc->status());
  const auto [major, minor] = (*nvrtc)->version;
  std::vector<std::string> options = options_for(**nvrtc, target);
  const Digest key = Digest::of(
      absl::StrCat("NVRTC ", major, ".", minor, " ", absl::StrJoin(options, " "), "\n", source));
  return CompileJob{.key = key,
                    .compile = [source = std::move(source), options = std::move(options)] {
                      return compile(**nvrtc, source, options);
                    }};
}

}  // namespace braze::runtime
