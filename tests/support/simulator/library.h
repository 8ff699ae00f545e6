// Stands in for cuBLASLt and cuDNN in the simulator.
#pragma once

#include "absl/types/span.h"
#include "ir/graph.h"
#include "tests/support/reference/reference.h"

namespace braze::test {

// The result of a kGemm or a kAttention, computed in f64 and rounded once.
Array call_library(const ir::Node& node, absl::Span<const Array> operands,
                   absl::Span<const ir::Bits> scalars);

}  // namespace braze::test
