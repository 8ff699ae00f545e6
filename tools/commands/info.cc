// `braze info`: what this copy of Braze finds on this machine.
#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/debug/environment.h"
#include "runtime/device/backend.h"
#include "runtime/device/registry.h"
#include "runtime/device/thread_pool.h"
#include "runtime/distributed/mpi.h"
#include "support/readable.h"
#include "tools/commands/command.h"
#include "tools/commands/status.h"

namespace braze::tools {
namespace {

constexpr std::string_view kInfoUsage = R"(Usage: braze info

Shows the devices and the libraries, and why any of them is unavailable. The exit status is 1 if
nothing could run as the environment stands.

Examples:
  braze info
  BRAZE_DEVICE=cuda braze info
)";

void print_row(const std::string& name, const absl::StatusOr<std::string>& text) {
  std::cout << absl::StreamFormat(
      "  %-14s %s\n", name,
      text.ok() ? *text : absl::StrCat("unavailable: ", text.status().message()));
}

absl::StatusOr<std::string> describe_device(runtime::DeviceId id) {
  if (absl::Status usable = runtime::check_usable(id); !usable.ok()) return usable;
  const absl::StatusOr<runtime::Device*> device = runtime::get_device(id);
  if (!device.ok()) return device.status();
  const ir::Target& target = (*device)->target();
  return absl::StrCat((*device)->model(), ", ",
                      target.is_simt()
                          ? absl::StrCat(target.name == to_string(id) ? "" : target.name + ", ",
                                         target.sm_count, " multiprocessors")
                          : support::counted(*runtime::host_threads(), "thread", "threads"));
}

// A BLAS has no standard way to tell its version, but its file's name usually does.
std::string library_with(const char* symbol) {
  Dl_info found{};
  if (dladdr(dlsym(RTLD_DEFAULT, symbol), &found) == 0) {
    return "linked into Braze";
  }
  return std::filesystem::weakly_canonical(found.dli_fname).string();
}

// An OpenBLAS that does not know the processor takes it for a very old one, and is many times
// slower.
std::string blas_kernels() {
  auto* name = reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "openblas_get_corename"));
  return name == nullptr ? "" : absl::StrCat(", with the kernels for ", name());
}

int info_main(const std::vector<std::string>& arguments) {
  if (!arguments.empty()) throw std::invalid_argument("it takes no arguments");
  const absl::StatusOr<runtime::DeviceId>& chosen = runtime::default_device_id();
  std::cout << "Braze " BRAZE_VERSION "\n\nDevices:\n";
  for (const runtime::Backend* backend : runtime::backends()) {
    const absl::StatusOr<int> count = backend->count_devices();
    if (!count.ok()) print_row(runtime::to_string({backend->kind(), 0}), count.status());
    for (int ordinal = 0; ordinal < count.value_or(0); ++ordinal) {
      const runtime::DeviceId id{backend->kind(), ordinal};
      absl::StatusOr<std::string> text = describe_device(id);
      if (text.ok() && chosen.ok() && *chosen == id) text->append(" (the default)");
      print_row(runtime::to_string(id), text);
      if (!text.ok()) continue;
      for (const std::string& line : runtime::find_open_device(id)->details()) print_row("", line);
    }
  }
  std::cout << "\nLibraries:\n";
  print_row("LLVM", BRAZE_LLVM_VERSION);
  print_row("SLEEF", BRAZE_SLEEF_VERSION);

  print_row("BLAS", library_with("sgemm_") + blas_kernels());
  for (const runtime::Backend* backend : runtime::backends()) {
    for (const auto& [name, version] : backend->libraries()) print_row(name, version);
  }
  print_row("MPI", runtime::mpi_version());
  const std::string& cache = runtime::DiskCache::of_process().folder();
  std::cout << "\nKernel cache: " << (cache.empty() ? "none" : cache) << "\n";

  throw_if_failed(describe_device(value_or_throw(chosen)).status());
  throw_if_failed(runtime::environment().status());
  return 0;
}

}  // namespace

Command info_command() {
  return {.name = "info",
          .summary = "show the devices and the library versions",
          .usage = kInfoUsage,
          .run = &info_main};
}

}  // namespace braze::tools
