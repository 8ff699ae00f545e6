// Compiles CUDA C++ to a cubin. NVRTC is loaded on first use, and needs no driver.
#include <cuda.h>
#include <nvrtc.h>

#include <vector>

#include <algorithm>
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codegen/cuda/printer.h"
#include "runtime/compile/disk_cache.h"
#include "runtime/cuda/compilers/assembler_log.h"
#include "runtime/cuda/toolkit.h"
#include "support/shared_library.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

constexpr const char* kUnsavedName = "kernel.cu";

struct Nvrtc {
  decltype(&nvrtcCreateProgram) create;
  decltype(&nvrtcDestroyProgram) destroy;
  decltype(&nvrtcCompileProgram) compile;
  decltype(&nvrtcGetProgramLogSize) log_size;
  decltype(&nvrtcGetProgramLog) log;
  decltype(&nvrtcGetCUBINSize) cubin_size;
  decltype(&nvrtcGetCUBIN) cubin;
  decltype(&nvrtcGetPTXSize) ptx_size;
  decltype(&nvrtcGetPTX) ptx;
  decltype(&nvrtcGetErrorString) error_text;
  decltype(&nvrtcVersion) get_version;
  decltype(&nvrtcGetNumSupportedArchs) count_architectures;
  decltype(&nvrtcGetSupportedArchs) list_architectures;
  std::pair<int, int> version;
  std::vector<int> architectures;
  absl::Status builtins;

  [[nodiscard]] absl::Status check(nvrtcResult result) const {
    if (result == NVRTC_SUCCESS) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("NVRTC failed: ", error_text(result)));
  }
};

absl::StatusOr<Nvrtc> load_nvrtc() {
  support::SharedLibrary library(absl::StrCat("libnvrtc.so.", CUDA_VERSION / 1000));
  Nvrtc nvrtc = {.create = BRAZE_SYMBOL(library, nvrtcCreateProgram),
                 .destroy = BRAZE_SYMBOL(library, nvrtcDestroyProgram),
                 .compile = BRAZE_SYMBOL(library, nvrtcCompileProgram),
                 .log_size = BRAZE_SYMBOL(library, nvrtcGetProgramLogSize),
                 .log = BRAZE_SYMBOL(library, nvrtcGetProgramLog),
                 .cubin_size = BRAZE_SYMBOL(library, nvrtcGetCUBINSize),
                 .cubin = BRAZE_SYMBOL(library, nvrtcGetCUBIN),
                 .ptx_size = BRAZE_SYMBOL(library, nvrtcGetPTXSize),
                 .ptx = BRAZE_SYMBOL(library, nvrtcGetPTX),
                 .error_text = BRAZE_SYMBOL(library, nvrtcGetErrorString),
                 .get_version = BRAZE_SYMBOL(library, nvrtcVersion),
                 .count_architectures = BRAZE_SYMBOL(library, nvrtcGetNumSupportedArchs),
                 .list_architectures = BRAZE_SYMBOL(library, nvrtcGetSupportedArchs)};
  BRAZE_RETURN_IF_ERROR(library.status());
  auto& [major, minor] = nvrtc.version;
  BRAZE_RETURN_IF_ERROR(nvrtc.check(nvrtc.get_version(&major, &minor)));
  int count = 0;
  BRAZE_RETURN_IF_ERROR(nvrtc.check(nvrtc.count_architectures(&count)));
  nvrtc.architectures.resize(count);
  BRAZE_RETURN_IF_ERROR(nvrtc.check(nvrtc.list_architectures(nvrtc.architectures.data())));
  // NVRTC opens this by name, but does not search our run path.
  nvrtc.builtins =
      support::SharedLibrary(absl::StrCat("libnvrtc-builtins.so.", major, ".", minor)).status();
  return nvrtc;
}

std::vector<std::string> options_for(const Nvrtc& nvrtc, const ir::Target& target) {
  std::vector<std::string> options(codegen::kCudaOptions.begin(), codegen::kCudaOptions.end());
  options.push_back("--gpu-architecture=" + target.name);
  if (nvrtc.version >= std::pair(12, 4)) options.emplace_back("--minimal");   // a tenth faster
  if (nvrtc.version >= std::pair(12, 9)) options.emplace_back("--no-cache");  // we have our own
  return options;
}

const absl::StatusOr<Nvrtc>& loaded_nvrtc() {
  static const auto* const kLoaded = new absl::StatusOr<Nvrtc>(load_nvrtc());
  return *kLoaded;
}

struct Compiled {
  std::string cubin;
  std::string ptx;
  std::string log;
};

absl::StatusOr<Compiled> compile(const Nvrtc& nvrtc, const std::string& source,
                                 const std::string& file, const std::vector<std::string>& options) {
  nvrtcProgram program = nullptr;
  BRAZE_RETURN_IF_ERROR(
      nvrtc.check(nvrtc.create(&program, source.c_str(), file.c_str(), 0, nullptr, nullptr)));
  const absl::Cleanup destroy = [&] { nvrtc.check(nvrtc.destroy(&program)).IgnoreError(); };

  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());
  const absl::Status status =
      nvrtc.check(nvrtc.compile(program, static_cast<int>(arguments.size()), arguments.data()));

  const auto fetch = [&](auto get_size, auto get, std::string& output) {
    size_t size = 0;
    BRAZE_RETURN_IF_ERROR(nvrtc.check(get_size(program, &size)));
    output.resize(size);
    return nvrtc.check(get(program, output.data()));
  };
  Compiled compiled;
  BRAZE_RETURN_IF_ERROR(fetch(nvrtc.log_size, nvrtc.log, compiled.log));
  if (!status.ok()) {
    return absl::InternalError(absl::StrCat(status.message(), "\n", compiled.log.c_str()));
  }
  BRAZE_RETURN_IF_ERROR(fetch(nvrtc.cubin_size, nvrtc.cubin, compiled.cubin));
  BRAZE_RETURN_IF_ERROR(fetch(nvrtc.ptx_size, nvrtc.ptx, compiled.ptx));
  if (!compiled.ptx.empty()) compiled.ptx.pop_back();  // the terminator
  return compiled;
}

}  // namespace

absl::Status check_nvrtc(const ir::Target& target) {
  BRAZE_RETURN_IF_ERROR(loaded_nvrtc().status());
  const Nvrtc& nvrtc = *loaded_nvrtc();
  if (std::ranges::count(nvrtc.architectures, target.architecture) == 0) {
    return absl::UnavailableError(absl::StrCat("NVRTC ", nvrtc.version.first, ".",
                                               nvrtc.version.second, " cannot compile for ",
                                               target.name));
  }
  // NVRTC may still find its built-ins by a path of its own.
  return nvrtc.builtins.ok()
             ? absl::OkStatus()
             : compile(nvrtc, "", kUnsavedName, options_for(nvrtc, target)).status();
}

absl::StatusOr<CompileJob> nvrtc_job(std::string source, const ir::Target& target,
                                     CompileOptions wanted) {
  BRAZE_RETURN_IF_ERROR(loaded_nvrtc().status());
  const auto [major, minor] = loaded_nvrtc()->version;
  std::vector<std::string> options = options_for(*loaded_nvrtc(), target);
  std::string file = kUnsavedName;
  std::string identity = absl::StrCat("NVRTC ", major, ".", minor, " ");
  if (wanted.line_info) {
    options.emplace_back("--generate-line-info");
    file = DiskCache::of_process().keep_source(source).value_or(file);
    absl::StrAppend(&identity, file, " ");
  }
  const support::Digest key =
      support::Digest::of(absl::StrCat(identity, absl::StrJoin(options, " "), "\n", source));
  return CompileJob{.key = key,
                    .compile = [source = std::move(source), file = std::move(file),
                                options = std::move(options)]() -> absl::StatusOr<std::string> {
                      BRAZE_ASSIGN_OR_RETURN(Compiled compiled,
                                             compile(*loaded_nvrtc(), source, file, options));
                      return std::move(compiled.cubin);
                    }};
}

absl::StatusOr<Assembly> assemble_with_nvrtc(const std::string& source, const ir::Target& target) {
  BRAZE_RETURN_IF_ERROR(loaded_nvrtc().status());
  std::vector<std::string> options = options_for(*loaded_nvrtc(), target);
  options.emplace_back("--ptxas-options=--verbose");
  BRAZE_ASSIGN_OR_RETURN(Compiled compiled,
                         compile(*loaded_nvrtc(), source, kUnsavedName, options));
  const std::string& log = compiled.log;
  // Functions that the kernel calls have figures of their own.
  const size_t entry = log.find("Compiling entry function");
  const int registers = number_before(log, " registers", entry);
  if (registers == 0) {
    return absl::InternalError(absl::StrCat("NVRTC reports no registers:\n", log.c_str()));
  }
  return Assembly{.ptx = std::move(compiled.ptx),
                  .resources = {.registers = registers,
                                .spill_stores = number_before(log, " bytes spill stores", entry),
                                .spill_loads = number_before(log, " bytes spill loads", entry),
                                .stack = number_before(log, " bytes stack frame", entry),
                                .static_shared = number_before(log, " bytes smem", entry)}};
}

}  // namespace braze::runtime::cuda
