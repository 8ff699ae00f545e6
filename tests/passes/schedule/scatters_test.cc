// Scatters whose updates meet: in shared memory, within a thread, or side by side.
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;

BRAZE_DEVICE_SUITE(Scatters);

TEST_P(Scatters, EachRowHasItsOwnBins) {
  for (const int64_t length : {2051, 4800}) {
    const Tensor indices = input({length}, i32, -301, 301);
    const Tensor values = input({48, length}, i32, -9, 9);
    const Tensor totals = scatter_add(input({48, 301}, i32), {none, indices}, values);
    EXPECT_THAT(explain({totals}, "sm_90").text(), HasSubstr("bins in shared memory"));
    EXPECT_THAT(totals, MatchesReference());
  }
}

TEST_P(Scatters, CoresThatTakeWholeRowsLoseNoUpdate) {
  for (const Shape& shape : {Shape{7, 100'003}, Shape{5, 3, 40'000}, Shape{9001, 50}}) {
    const Tensor indices = input(shape, i32, 0, 3);
    const Tensor counts =
        shape.size() == 3 ? scatter_add(zeros({5, 3, 3}, i32, device()), {none, none, indices}, 1)
                          : scatter_add(zeros({shape[0], 3}, i32, device()), {none, indices}, 1);
    EXPECT_THAT(explain({counts}, "cpu").text(), HasSubstr("a scatter without locks"));
    EXPECT_THAT(counts, MatchesReferenceOnDevice());
  }
}

TEST_P(Scatters, ShortRowsAreGatheredAndScatteredWhole) {
  for (const int64_t width : {2, 3, 7, 9, 15, 17}) {
    const Tensor indices = input({301, 1}, i64, -40, 40);
    const Tensor table = input({40, width});
    EXPECT_THAT((Tensors{take(table, squeeze(indices, 1)) * 2,
                         scatter_add(table, {indices, none}, input({301, width}))}),
                MatchesReference())
        << width;
  }
  EXPECT_THAT(take(input({40, 5}), tensor({3, 40, 1})), MatchesReference());
}

TEST_P(Scatters, BinsTakeExtremesToo) {
  for (const DType dtype : {f32, f64, i32, u32, i64}) {
    const Tensor indices = input({20'000}, i32, 0, 40);
    const Tensor values = input({20'000}, dtype);
    EXPECT_THAT((Tensors{scatter_max(input({50}, dtype), {indices}, values),
                         scatter_min(input({50}, dtype), {indices}, values)}),
                MatchesReference())
        << dtype;
  }
}

TEST_P(Scatters, BinsMayFillSharedMemory) {
  const Tensor indices = input({1 << 23}, i32, 0, 40'000);
  const Tensor counts = scatter_add(zeros({40'000}, i32, device()), {indices}, 1);
  EXPECT_THAT(explain({counts}, "sm_90").text(), HasSubstr("bins in shared memory"));
  std::vector<int32_t> expected(40'000);
  for (const int32_t index : indices.to_vector<int32_t>()) ++expected[index];
  EXPECT_EQ(counts.to_vector<int32_t>(), expected);
}

TEST_P(Scatters, RunsOfEqualIndicesAreJoined) {
  const Tensor indices = sort(input({3001}, i32, 0, 900)).eval();
  const Tensor values = input({3001}, i32);
  EXPECT_THAT((Tensors{scatter_add(input({70'000}, i32), {indices}, values),
                       scatter_max(input({70'000}, i32), {indices}, values)}),
              MatchesReference());
}

TEST_P(Scatters, ThoseWithTheSameIndicesAreOne) {
  const Tensor indices = input({70'000}, i32, 0, 60'000);
  const auto add = [&](const Tensor& values) {
    return scatter_add(input({60'000}, i32), {indices}, values);
  };
  const Tensor values = input({70'000}, i32, -9, 9);
  const Tensor first = add(values) * 2;
  const Tensor dependent = add(first[indices]);
  const Tensors all = {first, dependent, add(values * values), add(ones_like(values))};
  EXPECT_THAT(explain(all, "sm_90").text(), HasSubstr("i32[60000,3] scatter_add"));
  EXPECT_THAT(all, MatchesReference());
}

}  // namespace
}  // namespace braze::test
