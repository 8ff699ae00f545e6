// The body of a kernel, for each kind of schedule.
#pragma once

#include "codegen/lower/context.h"

namespace braze::codegen {

void lower_elementwise(Context& context);
void lower_reduction(Context& context);
void lower_scan(Context& context);
void lower_stencil(Context& context);
void lower_transforms(Context& context);

}  // namespace braze::codegen
