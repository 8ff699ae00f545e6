// What the tests of products share.
#pragma once

#include <string>
#include <string_view>

#include "ir/plan.h"
#include "tests/support/device_test.h"

namespace braze::test {

ir::Plan plan_for(const Tensors& tensors, std::string_view target);

// The steps of the plan, as "kernel; gemm [24,40] by [40,32], scaled; 2 x gemm [8,8] by [8,8]".
std::string steps(const Tensors& tensors, std::string_view target = "sm_90");

// For work that a library may compute with other roundings than the reference's. No element is
// further from the reference than `share` of the largest finite one, and NaNs and infinities are
// the same. A tensor on the CPU is also planned for sm_90 and simulated.
ValueMatcher IsWithin(double share);
// The same for generated tensor-core kernels, whose plans for each of tensor_core_targets() are
// simulated. NVRTC compiles those for real GPUs.
ValueMatcher IsWithinOnTensorCores(double share);

// The same for one simulated target, whose tuning may be the test's own.
ValueMatcher IsWithinOn(const ir::Target& target, double share);

// The norm of the difference over the norm of `expected`. It is NaN if the shapes differ.
double relative_error(const Tensor& actual, const Tensor& expected);

// What a few roundings to the dtype can add up to.
double few_roundings(DType dtype);

// Of a function that throws an Error with this in its text.
inline auto ThrowsError(const std::string& text) {
  return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(text));
}

}  // namespace braze::test
