#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;

BRAZE_DEVICE_SUITE(ProductLayouts);

TEST_P(ProductLayouts, AMatrixAlongAMiddleAxisNeedsNoCopy) {
  const Tensor x = input({3, 52, 8, 9});
  const Tensor w = input({56, 52});
  for (const Tensor& mixed :
       {einsum("bchw,dc->bdhw", {x, w}), einsum("dc,bchw->bdhw", {w, x}),
        moveaxis(tensordot(w, x, {1}, {1}), 0, 1), nn::conv(x, reshape(w, {56, 52, 1, 1})),
        moveaxis(matmul(moveaxis(x, 1, -1), w.T()), -1, 1)}) {
    EXPECT_EQ(steps({mixed}), "gemm [56,52] by [52,72], 3 times");
    EXPECT_THAT(mixed, MatchesReference());
  }
  for (const Tensor& mixed : {einsum("bchw,dc->bhwd", {x, w}), einsum("dc,bchw->bhwd", {w, x})}) {
    EXPECT_EQ(steps({mixed}), "gemm [72,52] by [52,56], 3 times");
    EXPECT_THAT(mixed, MatchesReference());
  }
}

TEST_P(ProductLayouts, OtherOrdersOfTheAxesAreRight) {
  const Tensor x = input({2, 20, 6, 6}, f64);
  const Tensor w = input({36, 20}, f64);
  std::string order = "bdhw";
  do {
    EXPECT_THAT(
        (Tensors{einsum("bchw,dc->" + order, {x, w}), einsum("dc,bcwh->" + order, {w * 2, x})}),
        MatchesReference())
        << order;
  } while (std::ranges::next_permutation(order).found);
}

TEST_P(ProductLayouts, OneArrangedProductMayFeedAnother) {
  const Tensor w = input({33, 34});
  const Tensor first = einsum("abc,ia->ibc", {input({34, 34, 34}), w});
  const Tensor all = einsum("ijc,kc->ijk", {einsum("ibc,jb->ijc", {first, w}), w});
  EXPECT_THAT(steps({all}, "cpu"), ::testing::EndsWith("gemm [33,34] by [34,33], 33 times"));
  EXPECT_THAT(all, MatchesReference());
}

TEST_P(ProductLayouts, HalvesTakeTheSameWay) {
  const Tensor mixed = einsum("bcp,dc->bdp", {input({3, 64, 128}, bf16), input({72, 64}, bf16)});
  EXPECT_THAT(explain({mixed}, "sm_90").text(), HasSubstr("[3,72,128]"));
  EXPECT_THAT(mixed, IsWithinOnTensorCores(few_roundings(bf16)));
  // A generated product reads this operand in place already.
  const Tensor last = einsum("bcp,dc->bpd", {input({32, 64, 1024}, bf16), input({21, 64}, bf16)});
  EXPECT_EQ(steps({last}), "product kernel");
}

TEST_P(ProductLayouts, ATransposedProductExchangesItsOperands) {
  const Tensor turned = matmul(input({140, 150}), input({150, 160})).T();
  EXPECT_EQ(steps({turned}), "gemm [160,150] by [150,140]");
  EXPECT_THAT(turned, MatchesReference());
  const Tensor product = matmul(input({2, 1, 40, 50}), input({3, 60, 50}).T());
  EXPECT_THAT(product.T() + 1, MatchesReference());
  EXPECT_THAT((Tensors{product.T(), product}), MatchesReference());
}

}  // namespace
}  // namespace braze::test
