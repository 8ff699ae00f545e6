// The GPUs that tests plan for and simulate.
#pragma once

#include <vector>

#include "ir/target.h"

namespace braze::test {

// A made-up GPU that a few thousand elements fill, so that small tests reach the schedules that a
// real one takes only for large tensors.
inline ir::Target two_sm_target() {
  ir::Target target = ir::cuda_target(90);
  target.name = "sm_90 with 2 SMs";
  target.sm_count = 2;
  return target;
}

// A made-up device with the least that Braze asks of OpenCL. A width of 0 is no subgroups.
inline ir::Target small_opencl_target(int subgroup_width) {
  ir::Target target = ir::opencl_target({.compute_units = 2, .subgroup_width = subgroup_width});
  target.name = "OpenCL with subgroups of " + std::to_string(subgroup_width);
  return target;
}

// The one that Braze is tuned for, the made-up one, the oldest that it supports, and OpenCL's.
inline std::vector<ir::Target> simulated_targets() {
  return {ir::cuda_target(90),     two_sm_target(),         ir::cuda_target(75),
          small_opencl_target(64), small_opencl_target(16), small_opencl_target(0)};
}

// The last has no warpgroups, and the least shared memory of those with tensor cores.
inline std::vector<ir::Target> tensor_core_targets() {
  return {ir::cuda_target(90), two_sm_target(), ir::cuda_target(86)};
}

}  // namespace braze::test
