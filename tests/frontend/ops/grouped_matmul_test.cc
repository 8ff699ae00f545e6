// grouped_matmul against one product for each group.
#include "braze/transforms.h"
#include "tests/support/errors.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;

BRAZE_DEVICE_SUITE(GroupedMatmul);

Tensor group_by_group(const Tensor& x, const Tensor& w, const std::vector<int>& offsets) {
  Tensor y = zeros({x.shape()[0], w.shape()[2]}, x.dtype(), x.device());
  for (int g = 0; g + 1 < std::ssize(offsets); ++g) {
    const Slice rows = slice(offsets[g], offsets[g + 1]);
    y.set({rows}, matmul(x[rows], w[g]));
  }
  return y;
}

TEST_P(GroupedMatmul, GroupsMayBeUnevenOrEmptyAndLeaveRowsOut) {
  for (const DType dtype : {f32, bf16, i32}) {
    for (const auto& [rows, offsets] :
         std::vector<std::pair<int, std::vector<int>>>{{300, {0, 1, 1, 258, 300}},
                                                       {300, {7, 7, 7, 7, 290}},
                                                       {3, {0, 1, 2, 2, 3}},
                                                       {3, {0, 0, 0, 0, 0}}}) {
      const Tensor x = input({rows, 72}, dtype);
      const Tensor w = input({4, 72, 136}, dtype);
      EXPECT_LE(relative_error(grouped_matmul(x, w, asarray(offsets, device())),
                               group_by_group(x, w, offsets)),
                dtype == i32 ? 0 : few_roundings(dtype));
    }
  }
  EXPECT_EQ(grouped_matmul(input({0, 4}), input({1, 4, 5}), tensor({0, 0})).shape(), Shape({0, 5}));
}

TEST_P(GroupedMatmul, OneProgramServesAllOffsetsAndHasGradients) {
  const Tensor x = input({20, 6});
  const Tensor w = input({3, 6, 5});
  const Program program = compile(
      [](const Tensors& in) {
        return Tensors{
            grad([&](const Tensors& at) { return sum(sin(grouped_matmul(in[0], at[0], in[2]))); },
                 {in[1]})[0]};
      },
      Tensors{x, w, tensor({0, 0, 0, 0})});
  for (const std::vector<int>& offsets : {std::vector{0, 9, 11, 20}, {2, 2, 19, 19}}) {
    const Tensor expected = grad(
        [&](const Tensors& at) { return sum(sin(group_by_group(x, at[0], offsets))); }, {w})[0];
    EXPECT_LE(relative_error(program(Tensors{x, w, asarray(offsets, device())})[0], expected),
              few_roundings(f32));
  }
}

TEST_P(GroupedMatmul, ANanReachesOnlyTheGradientsOfItsGroup) {
  const Tensor offsets = tensor({0, 3, 6, 6});
  const auto nans = [&](const Tensors& x) {
    const Tensors g =
        grad([&](const Tensors& in) { return sum(grouped_matmul(in[0], in[1], offsets)); }, x);
    return concat({any(isnan(g[0]), 1), any(isnan(g[1]), {1, 2})}).to_vector<int>();
  };
  Tensors x = {input({8, 4}), input({3, 4, 5})};
  x[0].set(7, NAN);
  x[1].set(2, NAN);
  EXPECT_THAT(nans(x), ::testing::Each(0));
  x[0].set(2, NAN);
  x[1].set(1, NAN);
  EXPECT_THAT(nans(x), ::testing::ElementsAre(0, 0, 0, 1, 1, 1, 0, 0, 1, 0, 0));
}

TEST_P(GroupedMatmul, BadArgumentsAreRefused) {
  const Tensor x = input({5, 4});
  const Tensor w = input({2, 4, 3});
  EXPECT_REFUSED(grouped_matmul(x, w[0], tensor({0, 2, 5})), "needs [rows, k] and [groups, k, n]");
  EXPECT_REFUSED(grouped_matmul(x, w, tensor({2, 5})), "2 groups need 3 integer offsets");
  for (const Tensor& offsets : {tensor({0, 2, 6}), tensor({0, 4, 3}), tensor({-1, 2, 5})})
    EXPECT_REFUSED(grouped_matmul(x, w, offsets).to_vector<float>(),
                   "grouped_matmul: an offset is");
}

}  // namespace
}  // namespace braze::test
