// The kernels that a GPU's library calls launch themselves.
#include <gmock/gmock.h>

#include <bit>

#include "codegen/kernels/helpers.h"
#include "codegen/kernels/products.h"
#include "tests/codegen/backend_fixture.h"

namespace braze::test {
namespace {

using ::testing::ElementsAre;

BRAZE_BACKEND_SUITE(HelperKernels, BRAZE_GPU_RUNNERS);

Elements doubles(std::initializer_list<double> values) {
  Elements bits;
  for (const double value : values) bits.push_back(std::bit_cast<ir::Bits>(value));
  return bits;
}

TEST_P(HelperKernels, ListTheAddressesOfABatch) {
  std::vector<Elements> arguments = {{3}, {1000}, {24}, Elements(4)};
  if (!run(codegen::list_strided_kernel(), 1, arguments)) return;
  EXPECT_THAT(arguments[3], ElementsAre(1000, 1024, 1048, 0));
}

TEST_P(HelperKernels, RaiseAFaultOnlyForAStatusWithinTheCount) {
  for (const ir::Bits count : {2, 3}) {
    std::vector<Elements> arguments = {{count}, {0, 0, 7}, {0}};
    if (!run(codegen::raise_fault_kernel(), 1, arguments)) return;
    EXPECT_EQ(arguments[2][0] != 0, count == 3);
  }
}

TEST_P(HelperKernels, CopyOnlyTheBytesWithinTheCount) {
  std::vector<Elements> arguments = {{2}, {7, 8, 9}, Elements(3), {0x500}};
  if (!run(codegen::copy_bytes_kernel(), 1, arguments)) return;
  EXPECT_THAT(arguments[2], ElementsAre(0x507, 0x508, 0));
}

// The pivots count from 1, and the second matrix has swapped its rows.
TEST_P(HelperKernels, MultiplyTheDiagonalWithTheSignOfThePivots) {
  std::vector<Elements> arguments = {{2},          {2},    doubles({2, 9, 9, 3, 4, 9, 9, 5}),
                                     {1, 2, 2, 2}, {0, 0}, Elements(2)};
  if (!run(codegen::determinants_kernel(ir::DType::kF64), 1, arguments)) return;
  EXPECT_EQ(arguments[5], doubles({6, -20}));
}

// One reflection, I - v v^T with v = (1, 1), and then none.
TEST_P(HelperKernels, FormQFromItsReflections) {
  std::vector<Elements> arguments = {
      {2}, {2}, {2}, {2}, doubles({9, 1, 9, 9}), doubles({1, 0}), Elements(4)};
  if (!run(codegen::form_q_kernel(ir::DType::kF64), 1, arguments)) return;
  EXPECT_EQ(arguments[6], doubles({0, -1, -1, 0}));
}

TEST_P(HelperKernels, KeepTheThinPartOfAnSvd) {
  std::vector<Elements> arguments = {
      {6},         {3},        {2}, doubles({1, 2, 3, 4, 5, 6, 7, 8, 9}), doubles({1, 2, 3, 4}),
      Elements(6), Elements(4)};
  if (!run(codegen::pack_svd_kernel(ir::DType::kF64), 1, arguments)) return;
  EXPECT_EQ(arguments[5], doubles({1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(arguments[6], doubles({1, 3, 2, 4}));
}

TEST_P(HelperKernels, ListTheMatricesOfProductsWithTwoLevelsOfBatches) {
  const ir::GemmShape shape{.levels = {{.count = 2, .a = 100, .b = 0, .addend = 20, .result = 20},
                                       {.count = 2, .a = 0, .b = 7, .addend = 10, .result = 10}},
                            .per_node = 4};
  std::vector<Elements> arguments = {{1000}, {2000}, {3000}, Elements(16), {4}, {4}};
  for (const int64_t number : codegen::level_arguments(shape))
    arguments.push_back({static_cast<ir::Bits>(number)});
  if (!run(codegen::list_matrices_kernel(shape, /*has_addend=*/false, /*batch=*/2), 1, arguments))
    return;
  EXPECT_THAT(arguments[3], ElementsAre(1000, 1000, 1400, 1400, 2000, 2028, 2000, 2028, 3000, 3040,
                                        3080, 3120, 3000, 3040, 3080, 3120));
}

}  // namespace
}  // namespace braze::test
