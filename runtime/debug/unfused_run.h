// Running a graph without fusion: each operation is a plan of its own, and stores its result.
#pragma once

#include "runtime/device/backend.h"

namespace braze::runtime {

// As run(), but no parameter is overwritten. With kCheckNans on, it stops at a new NaN.
absl::Status run_unfused(Backend& device, const ir::Graph& graph,
                         absl::Span<const Buffer* const> parameters, RunResult& result);

}  // namespace braze::runtime
