// NVRTC and NVPTX give the same bits, even where the reference allows a maths function some ulps.
#include <gtest/gtest.h>

#include "tests/codegen/twins.h"
#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using ir::DType;
using ir::Op;

class GpuRoutes : public ::testing::Test {
 protected:
  void SetUp() override { require_gpu(); }

  static Twins on_awkward_and_random_pairs(DType dtype) {
    constexpr int kThreads = 128;
    constexpr int64_t kRandomPairs = 1 << 14;
    std::vector<Elements> operands = awkward_pairs(dtype);
    for (size_t i = 0; i < operands.size() && dtype != DType::kBool; ++i) {
      const Elements more = random_elements(dtype, kRandomPairs, i);
      operands[i].insert(operands[i].end(), more.begin(), more.end());
    }
    return {dtype, kThreads, std::move(operands)};
  }

  static void expect_same_bits(Twins& twins) {
    std::vector<Elements> through_nvptx = twins.arguments;
    ASSERT_TRUE(run_kernel(Runner::kNvrtc, twins.builder.kernel, twins.blocks(), twins.arguments));
    ASSERT_TRUE(run_kernel(Runner::kNvptx, twins.builder.kernel, twins.blocks(), through_nvptx));
    twins.expect_same_bits(through_nvptx);
  }
};

TEST_F(GpuRoutes, EveryOperationHasTheSameBits) {
  for (const DType dtype : every_dtype()) {
    Twins twins = on_awkward_and_random_pairs(dtype);
    apply_every_operation(twins, dtype);
    expect_same_bits(twins);
  }
}

// A compiler could contract a function's first or last step with the operation beside it.
TEST_F(GpuRoutes, FunctionsBetweenProductsAndSumsHaveTheSameBits) {
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    Twins twins = on_awkward_and_random_pairs(dtype);
    const Twins::Pair b = twins.inputs[1];
    std::vector<Op> ops = maths_functions();
    ops.insert(ops.end(), {Op::kSqrt, Op::kDivide, Op::kMultiply});
    for (const Op op : ops) {
      const Twins::Pair factor =
          twins.constant(ir::from_double(1 + static_cast<int>(op) / 97.0, dtype), dtype);
      std::vector operands = {twins.unstored(Op::kMultiply, dtype, {twins.inputs[0], factor}), b};
      operands.resize(ir::info(op).arity);
      ASSERT_TRUE(twins.apply(Op::kAdd, dtype, {twins.unstored(op, dtype, operands), b}));
    }
    expect_same_bits(twins);
  }
}

}  // namespace
}  // namespace braze::test
