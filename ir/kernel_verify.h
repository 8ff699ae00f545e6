// Checks that a kernel keeps the rules of kernel.h, on which every back end relies.
#pragma once

#include "absl/status/status.h"
#include "ir/kernel.h"

namespace braze::ir {

// Checks regions, scopes, types and widths. The error quotes the first instruction at fault.
absl::Status verify(const Kernel& kernel);

}  // namespace braze::ir
