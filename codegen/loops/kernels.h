// The bodies of kernels that run many steps of a loop. See ir/loop_kernel.h.
#pragma once

#include "codegen/lower/context.h"
#include "ir/loop_kernel.h"

namespace braze::codegen {

void lower_recurrence(Context& context, const ir::LoopKernel& kernel);
void lower_block_rows(Context& context, const ir::LoopKernel& kernel);
void lower_time_tiles(Context& context, const ir::LoopKernel& kernel);
void lower_cache_tiles(Context& context, const ir::LoopKernel& kernel);

}  // namespace braze::codegen
