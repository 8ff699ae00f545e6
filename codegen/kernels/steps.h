// Steps of library nodes that run as kernels. Each function fills in the step's launches.
#pragma once

#include "ir/plan.h"

namespace braze::codegen {

void lower_sort(const ir::Plan& plan, ir::Step& step);            // kSort or kArgSort
void lower_small_products(const ir::Plan& plan, ir::Step& step);  // kGemm nodes that share a call
void lower_small_solver(const ir::Plan& plan, ir::Step& step);    // see ir::SmallSolver
void lower_user_kernel(const ir::Plan& plan, ir::Step& step);     // kCustomKernel

}  // namespace braze::codegen
