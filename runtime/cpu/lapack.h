#pragma once

#include <memory>

#include "runtime/calls/library_call.h"

namespace braze::runtime {

// The step is one solver node.
absl::StatusOr<std::unique_ptr<LibraryCall>> prepare_lapack_call(const ir::Plan& plan,
                                                                 const ir::Step& step);

}  // namespace braze::runtime
