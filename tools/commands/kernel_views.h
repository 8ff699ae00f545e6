// What `braze inspect` shows of a plan's kernels. The functions throw what the user should read.
#pragma once

#include <string>

#include "ir/plan.h"

namespace braze::tools {

// Each kernel once. `view` is kernel-ir, cuda, ptx, opencl or llvm. A `step` above 0 chooses its
// kernels.
std::string kernel_code(const ir::Plan& plan, const std::string& view, int step);

// A table of each GPU kernel's registers, spills and shared memory.
std::string register_table(const ir::Plan& plan, int step);

}  // namespace braze::tools
