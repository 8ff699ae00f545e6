// Compiling a plan for a GPU that is not there.
#pragma once

#include <set>
#include <string>

#include "ir/plan.h"
#include "runtime/compile/compiler.h"

namespace braze::test {

// The first complaint of the compiler, or nothing.
inline std::string compile_kernels(const ir::Plan& plan) {
  std::set<const ir::Kernel*> seen;
  for (const ir::Step& step : plan.steps) {
    for (const ir::Launch& launch : step.launches) {
      if (!seen.insert(launch.kernel.get()).second) continue;
      const absl::Status status = runtime::kernel_binary(*launch.kernel, plan.target).status();
      if (!status.ok()) return status.ToString();
    }
  }
  for (const auto& loop : plan.loops) {
    if (std::string complaint = compile_kernels(loop->body); !complaint.empty()) return complaint;
  }
  return "";
}

}  // namespace braze::test
