// Carries run-time checks from a run's arguments, and from the run itself, to its outputs.
#pragma once

#include "runtime/execute/executable.h"

namespace braze::runtime {

// The frame has run. An output gets the checks that it depends on, less those known to have passed.
void attach_checks(const Executable& executable, const Request& request, const Frame& frame,
                   absl::Span<Value> outputs);

}  // namespace braze::runtime
