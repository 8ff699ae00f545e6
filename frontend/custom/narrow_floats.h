// The types that f16, bf16 and the 8-bit floats have in a user's CUDA source, which has no headers.
#pragma once

#include <string_view>

namespace braze::frontend {

// Defines float16_t, bfloat16_t, float8_e4m3_t and float8_e5m2_t. They convert as astype does.
extern const std::string_view kNarrowFloatSource;

}  // namespace braze::frontend
