// The library steps of the CPU.
#pragma once

#include "runtime/calls/library_call.h"

namespace braze::runtime {

PreparedCall prepare_cpu_call(const CallSetup& setup);

PreparedCall prepare_blas_call(const ir::Plan& plan, const ir::Step& step);
PreparedCall prepare_lapack_call(const ir::Plan& plan, const ir::Step& step);
PreparedCall prepare_cpu_sort(const ir::Plan& plan, const ir::Step& step);

}  // namespace braze::runtime
