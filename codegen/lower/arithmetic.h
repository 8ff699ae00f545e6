// The graph's elementwise operations, in the smaller set that kernel IR has.
#pragma once

#include <array>

#include "absl/types/span.h"
#include "codegen/lower/builder.h"

namespace braze::codegen {

// Any cast of ir::convert(), also to and from the half types.
Value convert(Builder& b, Value value, DType to);

// `result` is the dtype of the node.
Value apply(Builder& b, Op op, DType result, absl::Span<const Value> operands);

// One block of Philox4x32-10. All three are u64.
std::array<Value, ir::kPhiloxWords> philox(Builder& b, Value seed, Value stream, Value counter);

}  // namespace braze::codegen
