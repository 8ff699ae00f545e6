// The functions that CPU kernels call.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "codegen/cpu/compile.h"

namespace braze::codegen {

constexpr int vector_bytes(CpuLevel level) { return 16 << static_cast<int>(level); }

// SLEEF's function for one vector register of f32 or f64.
std::string_view sleef_function(ir::Op op, ir::DType dtype, CpuLevel level);

// void(void* to, const void* from, u64 lanes, u64 element_bytes) copies the elements whose bit is
// set. It stands in for a masked access that the processor lacks.
inline constexpr std::string_view kCopyLanes = "braze_copy_lanes";
// i32(i32 turns) is called in each turn of a loop that waits for another thread, and counts them.
inline constexpr std::string_view kWait = "braze_wait";

}  // namespace braze::codegen
