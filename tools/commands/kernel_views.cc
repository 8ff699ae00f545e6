#include "tools/commands/kernel_views.h"

#include <algorithm>
#include <stdexcept>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ir/kernel_text.h"
#include "runtime/compile/planning.h"
#include "runtime/debug/describe.h"
#include "runtime/device/gpu.h"
#include "tools/commands/status.h"

namespace braze::tools {
namespace {

void need_target(const ir::Plan& plan, bool gpu, const std::string& view) {
  if (plan.target.is_gpu() == gpu) return;
  throw std::invalid_argument(
      absl::StrCat("the plan is for ", plan.target.name(), ", and --show ", view, " needs ",
                   gpu ? "a GPU target, such as --target sm_90" : "--target cpu"));
}

std::string source_of(const ir::Kernel& kernel, const ir::Plan& plan) {
  return value_or_throw(runtime::kernel_source(kernel, plan.target));
}

}  // namespace

std::vector<KernelUse> kernels_of(const ir::Plan& plan, int step) {
  if (step < 0 || step > std::ssize(plan.steps)) {
    throw std::invalid_argument(
        absl::StrCat("there is no step ", step, "; the plan has ", plan.steps.size()));
  }
  if (step > 0 && plan.steps[step - 1].kernel == nullptr) {
    throw std::invalid_argument(absl::StrCat("step ", step, " (",
                                             runtime::step_name(plan, plan.steps[step - 1]),
                                             ") is no generated kernel"));
  }
  std::vector<KernelUse> uses;
  absl::flat_hash_map<const ir::Kernel*, size_t> positions;
  for (int number = 1; number <= std::ssize(plan.steps); ++number) {
    const ir::Kernel* kernel = plan.steps[number - 1].kernel.get();
    if (kernel == nullptr || (step > 0 && number != step)) continue;
    const auto [position, is_new] = positions.try_emplace(kernel, uses.size());
    if (is_new) uses.push_back({kernel});
    uses[position->second].steps.push_back(number);
  }
  return uses;
}

std::string kernel_code(const ir::Plan& plan, const std::string& view, int step) {
  if (view != "kernel-ir") need_target(plan, view != "llvm", view);
  const char* comment = view == "kernel-ir" ? "#" : view == "llvm" ? ";" : "//";
  std::string text;
  for (const auto& [kernel, steps] : kernels_of(plan, step)) {
    absl::StrAppend(&text, text.empty() ? "" : "\n", comment,
                    steps.size() == 1 ? " Step " : " Steps ", absl::StrJoin(steps, ", "), "\n");
    text += view == "kernel-ir" ? ir::to_string(*kernel)
            : view == "ptx"     ? value_or_throw(runtime::kernel_ptx(*kernel, plan.target))
                                : source_of(*kernel, plan);
  }
  return text.empty() ? absl::StrCat(comment, " The plan has no generated kernel.\n") : text;
}

std::string register_table(const ir::Plan& plan, int step) {
  need_target(plan, /*gpu=*/true, "registers");
  const std::vector<KernelUse> uses = kernels_of(plan, step);
  int width = 6;
  for (const KernelUse& use : uses) width = std::max<int>(width, std::ssize(use.kernel->name));
  std::string text =
      absl::StrFormat("%-*s  threads  registers  spill stores  spill loads  stack  shared  steps\n",
                      width, "kernel");
  for (const auto& [kernel, steps] : uses) {
    const runtime::CudaAssembly code =
        value_or_throw(runtime::assemble_cuda(source_of(*kernel, plan), plan.target));
    int64_t dynamic_shared = 0;
    for (const int number : steps) {
      dynamic_shared = std::max(dynamic_shared, plan.steps[number - 1].dynamic_shared_bytes);
    }
    absl::StrAppendFormat(&text, "%-*s  %7d  %9d  %12d  %11d  %5d  %6d  %s\n", width, kernel->name,
                          kernel->threads, code.registers, code.spill_stores, code.spill_loads,
                          code.stack, code.static_shared + dynamic_shared,
                          absl::StrJoin(steps, ", "));
  }
  return text + "Spills and stack are in bytes for a thread, and shared memory for a block.\n";
}

}  // namespace braze::tools
