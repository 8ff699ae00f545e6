#include "tools/commands/kernel_views.h"

#include <algorithm>
#include <stdexcept>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "frontend/inspect/report.h"
#include "ir/steps.h"
#include "ir/text/kernel_text.h"
#include "runtime/compile/compiler.h"
#include "tools/commands/status.h"

namespace braze::tools {
namespace {

void need_language(const ir::Plan& plan, std::string_view language, const std::string& view) {
  if (runtime::compiler_for(plan.target).language() == language) return;
  throw std::invalid_argument(
      absl::StrCat("the plan is for ", plan.target.name, ", and --show ", view, " needs ",
                   language == "cuda"     ? "a GPU target, such as --target sm_90"
                   : language == "opencl" ? "--target opencl"
                                          : "--target cpu"));
}

struct KernelUse {
  const ir::Kernel* kernel;
  std::vector<int> steps;            // counted from 1
  int64_t dynamic_shared_bytes = 0;  // the most of any launch
};

// Each kernel once, in the order of first use. A `step` above 0 chooses the kernels of that step.
std::vector<KernelUse> kernels_of(const ir::Plan& plan, int step) {
  if (step < 0 || step > std::ssize(plan.steps)) {
    throw std::invalid_argument(
        absl::StrCat("there is no step ", step, "; the plan has ", plan.steps.size()));
  }
  if (step > 0 && frontend::launches_of(plan, plan.steps[step - 1]).empty()) {
    throw std::invalid_argument(absl::StrCat(
        "step ", step, " (", ir::step_name(plan, plan.steps[step - 1]), ") is no kernel"));
  }
  std::vector<KernelUse> uses;
  absl::flat_hash_map<const ir::Kernel*, size_t> positions;
  for (int number = 1; number <= std::ssize(plan.steps); ++number) {
    if (step > 0 && number != step) continue;
    for (const ir::Launch* launch : frontend::launches_of(plan, plan.steps[number - 1])) {
      const auto [position, is_new] = positions.try_emplace(launch->kernel.get(), uses.size());
      if (is_new) uses.push_back({launch->kernel.get()});
      KernelUse& use = uses[position->second];
      if (use.steps.empty() || use.steps.back() != number) use.steps.push_back(number);
      use.dynamic_shared_bytes = std::max(use.dynamic_shared_bytes, launch->dynamic_shared_bytes);
    }
  }
  return uses;
}

}  // namespace

std::string kernel_code(const ir::Plan& plan, const std::string& view, int step) {
  if (view != "kernel-ir") need_language(plan, view == "ptx" ? "cuda" : view, view);
  const runtime::Compiler& compiler = runtime::compiler_for(plan.target);
  const char* comment = view == "kernel-ir" ? "#" : view == "llvm" ? ";" : "//";
  std::string text;
  for (const auto& [kernel, steps, dynamic_shared] : kernels_of(plan, step)) {
    absl::StrAppend(&text, text.empty() ? "" : "\n", comment,
                    steps.size() == 1 ? " Step " : " Steps ", absl::StrJoin(steps, ", "), "\n");
    text += view == "kernel-ir" ? ir::to_string(*kernel)
            : view == "ptx"     ? value_or_throw(compiler.assembly(
                                  *kernel, plan.target, value_or_throw(compiler.options({}))))
                                : value_or_throw(compiler.source(*kernel, plan.target));
  }
  return text.empty() ? absl::StrCat(comment, " The plan has no generated kernel.\n") : text;
}

std::string register_table(const ir::Plan& plan, int step) {
  need_language(plan, "cuda", "registers");
  const std::vector<KernelUse> uses = kernels_of(plan, step);
  int width = 6;
  for (const KernelUse& use : uses) width = std::max<int>(width, std::ssize(use.kernel->name));
  std::string text =
      absl::StrFormat("%-*s  threads  registers  spill stores  spill loads  stack  shared  steps\n",
                      width, "kernel");
  for (const auto& [kernel, steps, dynamic_shared] : uses) {
    const runtime::KernelResources code =
        value_or_throw(runtime::compiler_for(plan.target).resources(*kernel, plan.target));
    absl::StrAppendFormat(&text, "%-*s  %7d  %9d  %12d  %11d  %5d  %6d  %s\n", width, kernel->name,
                          kernel->threads, code.registers, code.spill_stores, code.spill_loads,
                          code.stack, code.static_shared + dynamic_shared,
                          absl::StrJoin(steps, ", "));
  }
  return text + "Spills and stack are in bytes for a thread, and shared memory for a block.\n";
}

}  // namespace braze::tools
