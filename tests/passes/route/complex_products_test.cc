#include <random>

#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;
using ::testing::Not;

BRAZE_DEVICE_SUITE(ComplexProducts);

TEST_P(ComplexProducts, TheLargerOperandIsReadInPlace) {
  const Tensor tall = matmul(input({300, 130}, c64), input({130, 70}, c64));
  EXPECT_EQ(steps({tall}, "cpu"), "kernel; gemm [300,260] by [260,140]");
  const Tensor wide = matmul(input({20, 130}, c64), input({130, 300}, c64));
  EXPECT_EQ(steps({wide}, "cpu"), "kernel; gemm [40,130] by [130,600]; kernel");
  const Tensor turned = matmul(input({130, 70}, c128).T(), input({130, 90}, c128));
  EXPECT_EQ(steps({turned}, "cpu"), "gemm [140,130] by [130,180]; kernel");
  EXPECT_THAT((Tensors{tall, wide, turned}), MatchesReference());
}

// The products of small whole numbers are exact in any order.
TEST_P(ComplexProducts, AGpuJoinsOnlyLargeOnes) {
  const auto whole = [&](const Shape& shape) { return round(input(shape, c64)).eval(); };
  for (const auto& [left, right] : {std::pair(whole({700, 201}), whole({201, 130})),
                                    std::pair(whole({130, 201}), conj(whole({700, 201})).T()),
                                    std::pair(whole({700, 130}).T(), whole({700, 201})),
                                    std::pair(whole({67, 700}).T(), whole({401, 67}).T()),
                                    std::pair(whole({70, 90}), whole({9, 90, 333}))}) {
    const Tensor product = matmul(left, right);
    EXPECT_EQ(explain({product}, "sm_90").library_call_count(), 1);
    const Tensor real_part = real(matmul(left, right)).eval();
    const Tensor imaginary_part = imag(matmul(left, right)).eval();
    EXPECT_TRUE(all(product.eval() == complex(real_part, imaginary_part)).item<bool>());
  }
  EXPECT_EQ(explain({matmul(whole({64, 64}), whole({64, 64}))}, "sm_90").library_call_count(), 0);
}

TEST_P(ComplexProducts, AShallowProductWritesOnlyItsResult) {
  const Tensor product = matmul(input({20, 300}, c64).T(), input({20, 200}, c64));
  EXPECT_THAT(steps({product}, "cpu"), ::testing::EndsWith("gemm [300,40] by [40,400]"));
  EXPECT_THAT(product, MatchesReference());
}

TEST_P(ComplexProducts, AnOperandThatBatchesShareIsCopiedOnce) {
  const Tensor product = matmul(input({9, 40, 130}, c64), input({130, 70}, c64));
  EXPECT_EQ(explain({product}, "cpu").library_call_count(), 1);
  EXPECT_THAT(explain({product}, "cpu").text(), Not(HasSubstr("[9,130,280]")));
  EXPECT_THAT(product, MatchesReference());
}

TEST_P(ComplexProducts, OnePartOrStoredPartsKeepTheirRealProducts) {
  const Tensor right = input({130, 70}, c64);
  const Tensor one_part = real(matmul(input({300, 130}, c64), right));
  const Tensor of_parts = matmul(complex(input({300, 130}), input({300, 130})), right);
  const Tensor of_one_stored = matmul(complex(-input({300, 130}), input({300, 130})), right);
  for (const Tensor& result : {one_part, of_parts, of_one_stored}) {
    EXPECT_THAT(steps({result}, "cpu"), HasSubstr("[300,130] by [130,70]"));
    EXPECT_THAT(result, MatchesReference());
  }
}

TEST_P(ComplexProducts, TakeAnyLayout) {
  std::mt19937 random(23);
  const auto operand = [&](int64_t rows, int64_t columns) {
    const bool is_transposed = random() % 2 == 0;
    if (is_transposed) std::swap(rows, columns);
    const auto margin = static_cast<int64_t>(random() % 2);
    const Shape shape =
        random() % 2 == 0 ? Shape{2, rows, columns + margin} : Shape{rows, columns + margin};
    Tensor z = input(shape, c64)[{ellipsis, slice(margin, none)}];
    if (random() % 3 == 0) z = conj(z);
    return is_transposed ? z.T() : z;
  };
  for (int i = 0; i < 16; ++i) {
    const auto [m, n] = i % 2 == 0 ? std::pair(67, 26) : std::pair(25, 66);
    const Tensor left = operand(m, 51);
    const Tensor product = matmul(left, operand(51, n));
    EXPECT_THAT(steps({product}, "cpu"), Not(HasSubstr(" x gemm"))) << i;
    EXPECT_THAT(product, MatchesReference()) << i;
  }
}

TEST_P(ComplexProducts, MayShareAnOperandOrFollowEachOther) {
  const Tensor z = input({50, 50}, c128);
  const Tensor gram = matmul(conj(z).T(), z);
  EXPECT_THAT((Tensors{gram, matmul(z, z), matmul(gram, z) + z}), MatchesReference());
}

}  // namespace
}  // namespace braze::test
