// What `braze inspect` shows of a plan's kernels. The functions throw what the user should read.
#pragma once

#include <string>
#include <vector>

#include "ir/plan.h"

namespace braze::tools {

struct KernelUse {
  const ir::Kernel* kernel;
  std::vector<int> steps;  // counted from 1
};
// Each kernel once, in the order of first use. A `step` above 0 chooses the kernel of that step.
std::vector<KernelUse> kernels_of(const ir::Plan& plan, int step = 0);

// `view` is kernel-ir, cuda, ptx or llvm.
std::string kernel_code(const ir::Plan& plan, const std::string& view, int step);

// A table of each GPU kernel's registers, spills and shared memory.
std::string register_table(const ir::Plan& plan, int step);

}  // namespace braze::tools
