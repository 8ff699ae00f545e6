// Stands in for the products, attention and convolutions of libraries in the simulator.
#pragma once

#include "absl/types/span.h"
#include "ir/graph.h"
#include "tests/support/reference/reference.h"

namespace braze::test {

// The result of a kGemm, a kAttention or a kConvolution, computed in f64 and rounded once.
Array call_library(const ir::Node& node, absl::Span<const Array> operands,
                   absl::Span<const ir::Bits> scalars);

}  // namespace braze::test
