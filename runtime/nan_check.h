// Finds the operation that first makes a NaN.
#pragma once

#include "runtime/backend.h"

namespace braze::runtime {

// `op` is a SingleOp's graph, which has just computed `result` from `parameters`. Fails, naming its
// line, if it has made a NaN of operands that were numbers. Passing a NaN on is no fault. Waits.
absl::Status refuse_new_nan(Backend& device, const ir::Graph& op,
                            absl::Span<const Buffer* const> parameters, const Buffer& result);

}  // namespace braze::runtime
