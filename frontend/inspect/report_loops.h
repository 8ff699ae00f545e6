// What a report says of how a loop runs.
#pragma once

#include <string>

#include "ir/loop_plan.h"

namespace braze::frontend {

// "fori_loop of 99 steps; it is not one kernel, because ..."
std::string describe_loop_step(const ir::Plan& plan, const ir::Loop& loop);
std::string describe_loop_kernel(const ir::LoopKernel& kernel);

}  // namespace braze::frontend
