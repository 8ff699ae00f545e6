// Kernel IR only moves, selects and bitcasts 8-bit floats. These write their conversions with
// integer, f16 and f32 instructions, so that every target has them and gives the same bits.
#pragma once

#include "codegen/lower/builder.h"

namespace braze::codegen {

Value float8_to_f32(Builder& b, Value value);
Value f32_to_float8(Builder& b, Value value, DType to);

}  // namespace braze::codegen
