// Sorting on the CPU.
#pragma once

#include <memory>

#include "runtime/calls/library_call.h"

namespace braze::runtime {

std::unique_ptr<LibraryCall> prepare_cpu_sort(const ir::Plan& plan, const ir::Step& step);

}  // namespace braze::runtime
