#pragma once

#include "codegen/lower/builder.h"

namespace braze::codegen {

// More early loads than this would not fit in the registers of a thread among many.
inline constexpr int kMaxEarlyBytes = 256;

// Makes a draft the kernel that runs. It drops what nothing uses, and narrows each wide load to the
// lanes that are read. Up to `early_bytes` of loads move to the
// start of their stretch of code: ptxas moves none across the branches inside a division or a
// maths function, so they would wait for each other.
// A shuffle ends a stretch, unless `past_shuffles`.
void clean_up(Builder::Draft& draft, int early_bytes, bool past_shuffles = false);

// After that, keeps the arguments that are used, with distinct names: outputs, inputs, then
// scalars.
void arrange_arguments(Builder::Draft& draft);

}  // namespace braze::codegen
