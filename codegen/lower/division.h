// Divides many values by one divisor with its reciprocal, and still rounds as IEEE division does.
#pragma once

#include "absl/types/span.h"
#include "codegen/lower/values.h"

namespace braze::codegen {

// Provides the elements at `sites` of each f32 or half division that a stored member reads
// elementwise, where several sites share the divisor. It halves the instructions of a division,
// which are a third of a softmax's. A pipeline's epilogue gets its other divisions too.
void share_reciprocals(Context& context, Values& values, absl::Span<const Site> sites);

// The last step of a mean. On a GPU a subnormal result may differ from a division's by an ulp.
Value divide_by_count(Context& context, Value sum, int64_t count);

}  // namespace braze::codegen
