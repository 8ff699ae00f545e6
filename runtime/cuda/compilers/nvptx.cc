// Compiles kernel IR to PTX with LLVM, and that to a cubin with nvJitLink, which needs no driver.
#include "codegen/nvptx/compile.h"

#include <cuda.h>
#include <nvJitLink.h>

#include <fstream>
#include <sstream>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "codegen/legalize.h"
#include "ir/graph.h"
#include "ir/text/kernel_text.h"
#include "runtime/cuda/compilers/assembler_log.h"
#include "runtime/cuda/toolkit.h"
#include "support/shared_library.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

struct Toolchain {
  decltype(&nvJitLinkCreate) create;
  decltype(&nvJitLinkDestroy) destroy;
  decltype(&nvJitLinkAddData) add;
  decltype(&nvJitLinkComplete) complete;
  decltype(&nvJitLinkGetLinkedCubinSize) cubin_size;
  decltype(&nvJitLinkGetLinkedCubin) cubin;
  decltype(&nvJitLinkGetErrorLogSize) log_size;
  decltype(&nvJitLinkGetErrorLog) log;
  decltype(&nvJitLinkGetInfoLogSize) report_size;
  decltype(&nvJitLinkGetInfoLog) report;
  std::pair<unsigned, unsigned> version;
  std::string libdevice;
  std::string identity;

  [[nodiscard]] absl::Status check(nvJitLinkResult result, nvJitLinkHandle linker = nullptr) const {
    if (result == NVJITLINK_SUCCESS) return absl::OkStatus();
    size_t size = 0;
    std::string text;
    if (linker != nullptr && log_size(linker, &size) == NVJITLINK_SUCCESS) {
      text.resize(size + 1);
      if (log(linker, text.data()) != NVJITLINK_SUCCESS) text.clear();
    }
    return absl::InternalError(
        absl::StrCat("nvJitLink failed with code ", result, "\n", text.c_str()));
  }
};

support::SharedLibrary open_linker() {
  return support::SharedLibrary(absl::StrCat("libnvJitLink.so.", CUDA_VERSION / 1000));
}

// It tells its version from 12.3 on.
std::pair<unsigned, unsigned> version_of(const support::SharedLibrary& linker) {
  std::pair<unsigned, unsigned> version = {CUDA_VERSION / 1000, 0};
  auto* get = linker.find_optional<nvJitLinkResult(unsigned*, unsigned*)>("nvJitLinkVersion");
  if (get != nullptr) get(&version.first, &version.second);
  return version;
}

absl::StatusOr<Toolchain> load_toolchain() {
  support::SharedLibrary library = open_linker();
  Toolchain tools = {.create = BRAZE_SYMBOL(library, nvJitLinkCreate),
                     .destroy = BRAZE_SYMBOL(library, nvJitLinkDestroy),
                     .add = BRAZE_SYMBOL(library, nvJitLinkAddData),
                     .complete = BRAZE_SYMBOL(library, nvJitLinkComplete),
                     .cubin_size = BRAZE_SYMBOL(library, nvJitLinkGetLinkedCubinSize),
                     .cubin = BRAZE_SYMBOL(library, nvJitLinkGetLinkedCubin),
                     .log_size = BRAZE_SYMBOL(library, nvJitLinkGetErrorLogSize),
                     .log = BRAZE_SYMBOL(library, nvJitLinkGetErrorLog),
                     .report_size = BRAZE_SYMBOL(library, nvJitLinkGetInfoLogSize),
                     .report = BRAZE_SYMBOL(library, nvJitLinkGetInfoLog)};
  BRAZE_RETURN_IF_ERROR(library.status());
  tools.version = version_of(library);
  const auto [major, minor] = tools.version;

  const char* home = std::getenv("CUDA_HOME");
  const std::string path =
      absl::StrCat(home != nullptr ? home : BRAZE_CUDA_HOME, "/nvvm/libdevice/libdevice.10.bc");
  std::ostringstream bytes;
  if (!(bytes << std::ifstream(path, std::ios::binary).rdbuf())) {
    return absl::UnavailableError(
        absl::StrCat("cannot read ", path, "; set CUDA_HOME to the CUDA toolkit's folder"));
  }
  tools.libdevice = std::move(bytes).str();
  // Raise the number with any change to the options that nvJitLink gets.
  tools.identity =
      absl::StrCat(std::string(codegen::nvptx_compiler_identity()), " options 1 nvJitLink ", major,
                   ".", minor, " libdevice ", support::Digest::of(tools.libdevice).hex());
  return tools;
}

const absl::StatusOr<Toolchain>& toolchain() {
  static const auto* const kLoaded = new absl::StatusOr<Toolchain>(load_toolchain());
  return *kLoaded;
}

struct Assembled {
  std::string cubin;
  int registers = 0;  // of one thread, with the functions that it calls; 0 if not reported
};

absl::StatusOr<Assembled> assemble(const Toolchain& tools, const std::string& ptx,
                                   const ir::Target& target, std::vector<const char*> options) {
  const std::string architecture = "-arch=" + target.name;
  options.insert(options.end(), {architecture.c_str(), "-verbose"});
  if (tools.version >= std::pair(12U, 9U)) options.push_back("-no-cache");  // we have our own
  nvJitLinkHandle linker = nullptr;
  BRAZE_RETURN_IF_ERROR(tools.check(tools.create(&linker, options.size(), options.data())));
  const absl::Cleanup destroy = [&] { tools.check(tools.destroy(&linker)).IgnoreError(); };
  BRAZE_RETURN_IF_ERROR(tools.check(
      tools.add(linker, NVJITLINK_INPUT_PTX, ptx.c_str(), ptx.size() + 1, "kernel.ptx"), linker));
  BRAZE_RETURN_IF_ERROR(tools.check(tools.complete(linker), linker));

  size_t size = 0;
  BRAZE_RETURN_IF_ERROR(tools.check(tools.report_size(linker, &size), linker));
  std::string report(size + 1, '\0');
  BRAZE_RETURN_IF_ERROR(tools.check(tools.report(linker, report.data()), linker));
  BRAZE_RETURN_IF_ERROR(tools.check(tools.cubin_size(linker, &size), linker));
  std::string cubin(size, '\0');
  BRAZE_RETURN_IF_ERROR(tools.check(tools.cubin(linker, cubin.data()), linker));
  // The linker reports after the assembler.
  return Assembled{.cubin = std::move(cubin),
                   .registers = number_before(report, " registers", report.rfind(" registers"))};
}

// ptxas takes any limit on registers as leave to use them, so it gets one only if it needs one.
// The limit also binds the functions that the kernel calls.
absl::StatusOr<std::string> assemble_to_fit(const Toolchain& tools, const std::string& ptx,
                                            const ir::Target& target, const ir::Kernel& kernel) {
  // Registers go to four warps at a time, and to a thread in eights.
  constexpr int64_t kBlockRegisters = 1 << 16;
  constexpr int64_t kThreadRegisters = 255;
  const int64_t most =
      kBlockRegisters / ir::round_up(kernel.threads, int64_t{4} * target.warp_size) / 8 * 8;
  const auto fits = [&](const Assembled& code) {
    return most >= kThreadRegisters || (code.registers > 0 && code.registers <= most);
  };
  BRAZE_ASSIGN_OR_RETURN(Assembled code, assemble(tools, ptx, target, {}));
  if (!fits(code)) {
    const std::string limit = absl::StrCat("-maxrregcount=", most);
    BRAZE_ASSIGN_OR_RETURN(code, assemble(tools, ptx, target, {limit.c_str()}));
  }
  if (code.registers > most) {  // with no report, the limit is trusted
    return absl::InternalError(absl::StrCat("nvJitLink gave ", kernel.name, " ", code.registers,
                                            " registers, but its ", kernel.threads,
                                            " threads can have only ", most, " each"));
  }
  return std::move(code.cubin);
}

}  // namespace

absl::Status check_nvptx(const ir::Target& target) {
  BRAZE_RETURN_IF_ERROR(toolchain().status());
  const std::string architecture = "-arch=" + target.name;
  const char* option = architecture.c_str();
  nvJitLinkHandle linker = nullptr;
  const bool is_known = toolchain()->create(&linker, 1, &option) == NVJITLINK_SUCCESS;
  if (linker != nullptr) toolchain()->destroy(&linker);
  return is_known ? absl::OkStatus()
                  : absl::UnavailableError("nvJitLink cannot compile for " + target.name);
}

absl::StatusOr<std::string> linker_version() {
  const support::SharedLibrary linker = open_linker();
  BRAZE_RETURN_IF_ERROR(linker.status());
  const auto [major, minor] = version_of(linker);
  return absl::StrCat(major, ".", minor);
}

absl::StatusOr<std::string> ptx_through_llvm(const ir::Kernel& kernel, const ir::Target& target) {
  BRAZE_RETURN_IF_ERROR(toolchain().status());
  return codegen::compile_to_ptx(codegen::legalize(kernel, target), target.architecture,
                                 toolchain()->libdevice);
}

absl::StatusOr<CompileJob> nvptx_job(const ir::Kernel& kernel, const ir::Target& target) {
  BRAZE_RETURN_IF_ERROR(toolchain().status());
  return CompileJob{
      .key = support::Digest::of(
          absl::StrCat(toolchain()->identity, " ", target.name, "\n", ir::to_string(kernel))),
      .compile = [&kernel, target]() -> absl::StatusOr<std::string> {
        BRAZE_ASSIGN_OR_RETURN(const std::string ptx, ptx_through_llvm(kernel, target));
        return assemble_to_fit(*toolchain(), ptx, target, kernel);
      }};
}

}  // namespace braze::runtime::cuda
