// The body of a kernel, for each schedule of a contraction.
#pragma once

#include "codegen/lower/context.h"

namespace braze::codegen {

void lower_streamed_product(Context& context);
void lower_tiled_product(Context& context);
void lower_pipelined_product(Context& context);
void lower_attention(Context& context);
void lower_lane_attention(Context& context);
void lower_score_product(Context& context);
void lower_lane_score_product(Context& context);

}  // namespace braze::codegen
