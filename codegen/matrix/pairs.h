// Tensor cores take two halves in a register. Rather than computing each and packing the two, this
// follows how they are computed, and does the same to both at once. For
//
//   (bf16(packed >> 4) - 8) * scale
//
// it moves two fields of the loaded words into the mantissas of 128.0, subtracts that, and then
// takes one instruction for each of the other steps. The bits are those of the separate operations.
#pragma once

#include <optional>

#include "codegen/lower/builder.h"

namespace braze::codegen {

Value pair_of(Builder& b, Value low, Value high);

// Four elements of 8 bits, the lowest first.
Value word_of_bytes(Builder& b, absl::Span<const Value> bytes);

// a * b + c in each half.
Value fma_pairs(Builder& b, DType half, Value x, Value y, Value z);

}  // namespace braze::codegen
