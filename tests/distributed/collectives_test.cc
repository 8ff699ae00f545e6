#include "tests/distributed/ranks.h"

namespace braze::test {
namespace {

std::vector<DType> every_dtype() {
  return dtypes_where([](ir::DType /*dtype*/) { return true; });
}

TEST(EachRank, ReducesEveryDType) {
  for (const DType dtype : every_dtype()) {
    SCOPED_TRACE(dtype);
    const bool is_complex = isdtype(dtype, "complex floating");
    const auto make = [&](int owner) {
      const Tensor x = values_of(owner, {2, 9}, DType::i32);
      if (is_complex) return (x * std::complex(1.0, 2.0)).astype(dtype);
      return (x - 1).astype(dtype);  // which wraps where it is unsigned
    };
    const Tensor own = make(rank()).eval();
    const auto [results, expected] = [&]() -> std::array<Tensors, 2> {
      if (is_complex) return {{{all_reduce(own)}, {summed(make)}}};
      const Tensor all = stack(each_rank(make));
      const auto three = [](const Tensors& x) {
        return Tensors{all_reduce(x[0]), all_reduce(x[0], Reduce::max),
                       all_reduce(x[0], Reduce::min)};
      };
      return {compile(three, {own})({own}), {summed(make), max(all, {0}), min(all, {0})}};
    }();
    EXPECT_THAT(results, HasBitsOf(expected));
  }
}

TEST(EachRank, TakesMeansAndRoundsHalvesOnce) {
  const auto make = [](int owner) { return values_of(owner, {5}, DType::i32); };
  EXPECT_THAT(all_reduce(make(rank()), Reduce::mean),
              HasBitsOf(summed(make).astype(DType::f32) / ranks()));
  // Each 1 alone would be lost, and the sum of the others would overflow.
  const auto small = [](int owner) { return full({1}, owner == 0 ? 256 : 1, DType::bf16); };
  EXPECT_THAT(all_reduce(small(rank())), HasBitsOf(summed(small)));
  const Tensor large = full({1}, 60000, DType::f16);
  EXPECT_THAT(all_reduce(large, Reduce::mean), HasBitsOf(large));
}

TEST(EachRank, ExtremesKeepNansAndTheSignOfZero) {
  const auto make = [](int owner) {
    const bool is_last = owner == ranks() - 1;
    return asarray({owner == 0 ? kNan : 1.F, is_last ? -kNan : -kInf, is_last ? 0.F : -0.F,
                    -1.F - static_cast<float>(owner)});
  };
  const Tensor all = stack(each_rank(make));
  EXPECT_THAT(all_reduce(make(rank()), Reduce::max), HasBitsOf(max(all, {0})));
  EXPECT_THAT(all_reduce(make(rank()), Reduce::min), HasBitsOf(min(all, {0})));
}

TEST(EachRank, ReducesAListOfAnySizesAndDTypes) {
  const std::vector<std::pair<Shape, DType>> types = {{{}, DType::f32},
                                                      {{700'001}, DType::f32},
                                                      {{3, 2}, DType::i64},
                                                      {{4}, DType::f32},
                                                      {{5}, DType::bf16}};
  Tensors own;
  Tensors expected;
  for (const auto& type : types) {
    const auto make = [&](int owner) { return values_of(owner, type.first, type.second); };
    own.push_back(make(rank()));
    expected.push_back(summed(make));
  }
  EXPECT_THAT(all_reduce(own), HasBitsOf(expected));
  own.push_back(zeros({0, 2}));
  EXPECT_EQ(all_reduce(own).back().shape(), Shape({0, 2}));
  EXPECT_TRUE(all_reduce(Tensors()).empty());
}

TEST(EachRank, MovesEveryDType) {
  for (const DType dtype : every_dtype()) {
    SCOPED_TRACE(dtype);
    const auto make = [&](int owner) { return values_of(owner, {7}, dtype); };
    EXPECT_THAT(broadcast(make(rank()), ranks() - 1), HasBitsOf(make(ranks() - 1)));
    EXPECT_THAT(all_gather(make(rank())), HasBitsOf(concat(each_rank(make))));
  }
}

TEST(EachRank, ShiftsByAnyDistance) {
  for (const int by : {0, 1, -1, 2, 7, INT32_MIN}) {
    const auto sender = static_cast<int>(((rank() - int64_t{by}) % ranks() + ranks()) % ranks());
    EXPECT_THAT(shift(values_of(rank(), {3, 2}), by), HasBitsOf(values_of(sender, {3, 2})));
  }
}

// Some ranks' parts are shorter, and some are empty.
TEST(EachRank, DividesAndJoinsAnyAxisOfAnyLength) {
  for (const Shape& shape : {Shape{12, 2, 24}, Shape{5, 2, 7}}) {
    const auto make = [&](int owner) { return values_of(owner, shape); };
    const Tensor whole = make(9);
    for (int axis = 0; axis < 3; ++axis) {
      SCOPED_TRACE(absl::StrCat("axis ", axis, " of ", shape[0]));
      EXPECT_THAT(shard(whole, axis), HasBitsOf(part_of(rank(), whole, axis)));
      EXPECT_THAT(all_gather(shard(whole, axis), axis - 3), HasBitsOf(whole));
      EXPECT_THAT(reduce_scatter(make(rank()), axis), HasBitsOf(shard(summed(make), axis)));
      const int other = (axis + 2) % 3;
      EXPECT_THAT(all_to_all(shard(whole, axis), other, axis), HasBitsOf(shard(whole, other)));
    }
  }
  EXPECT_THAT(all_gather(full({}, rank(), DType::i64)), HasBitsOf(arange(ranks())));
}

TEST(EachRank, ExchangesBlocksAlongOneAxis) {
  const auto make = [](int owner) { return values_of(owner, {3, 12}, DType::c64); };
  EXPECT_THAT(all_to_all(make(rank()), 1, -1),
              HasBitsOf(concat(each_rank([&](int owner) { return shard(make(owner), 1); }), 1)));
}

TEST(EachRank, ExchangesEqualPartsAlongAnyAxes) {
  const auto make = [](int owner) {
    return complex(values_of(owner, {12, 24, 12}), values_of(owner + 5, {12, 24, 12}));
  };
  const Tensor whole = make(0);
  for (const int axis : {0, 1, 2}) {
    EXPECT_THAT(all_gather(shard(whole, axis), axis), HasBitsOf(whole));
    EXPECT_THAT(reduce_scatter(make(rank()), axis), HasBitsOf(shard(summed(make), axis)));
    for (const int other : {(axis + 1) % 3, (axis + 2) % 3}) {
      EXPECT_THAT(all_to_all(shard(whole, axis), other, axis), HasBitsOf(shard(whole, other)));
      EXPECT_THAT(all_to_all(shard(real(whole), axis), other, axis),
                  HasBitsOf(shard(real(whole), other)));
    }
  }
}

TEST(EachRank, AddsHalos) {
  const Tensor whole = values_of(0, {3, 11}) + 1;
  const int64_t start = rank() * (11 / ranks()) + std::min(rank(), 11 % ranks());
  const Tensor part = shard(whole, 1);
  const auto window = slice(start, start + part.shape()[1] + 4);
  EXPECT_THAT(with_halo(part, 2, 1), HasBitsOf(pad(whole, {{0, 0}, {2, 2}})[{slice(), window}]));
  const Tensor wrapped = concat({whole[{slice(), slice(-2, none)}], whole, whole}, 1);
  EXPECT_THAT(with_halo(part, 2, -1, Periodic::yes), HasBitsOf(wrapped[{slice(), window}]));
  EXPECT_THAT(with_halo(part, 0), HasBitsOf(part));
}

TEST(EachRank, ComputesOnlyItsShard) {
  const auto draw = [] { return Generator(1).normal({1201, 1000}); };
  const Tensor weights = values_of(0, {1000, 1000});
  const Tensor rows = values_of(1, {1201, 1000});
  for (const int axis : {0, 1}) {
    for (const Tensor& part : {shard(exp(draw()), axis), shard(tanh(matmul(rows, weights)), axis)})
      EXPECT_LE(explain({part}).peak_bytes(), part.size() * 4 + 4096);
    EXPECT_THAT(shard(draw(), axis), HasBitsOf(part_of(rank(), draw().eval(), axis)));
  }
}

TEST(EachRank, SplitsIntoGroups) {
  const Group half = world().split(-rank() % 2);
  EXPECT_EQ(half.rank(), rank() / 2);
  EXPECT_EQ(half.size(), (ranks() + 1 - rank() % 2) / 2);
  EXPECT_EQ(half.device(), default_device());
  const Tensor own = full({1}, rank(), DType::i64);
  EXPECT_THAT(all_gather(own, 0, half), HasBitsOf(arange(rank() % 2, ranks(), 2)));
  const auto both = [&](const Tensors& x) {
    return Tensors{all_reduce(x[0], Reduce::min, half), all_reduce(x[0], Reduce::max)};
  };
  EXPECT_THAT(concat(compile(both, {own})({own})),
              HasBitsOf(asarray<int64_t>({rank() % 2, ranks() - 1})));
  EXPECT_THAT(all_reduce(own, Reduce::sum, half.split(rank())), HasBitsOf(own));
}

TEST(EachRank, MayHoldItsTensorOnAnotherDevice) {
  const Tensor own = values_of(rank(), {6}).to(rank() == 1 ? Device::cpu() : default_device());
  const Tensor total = all_reduce(own);
  EXPECT_EQ(total.device(), own.device());
  EXPECT_THAT(total, HasBitsOf(summed([](int owner) { return values_of(owner, {6}); })));
}

TEST(EachRank, RefusesBadArguments) {
  const Tensor x = ones({2, 3});
  EXPECT_REFUSED(broadcast(x, ranks()), "the group's ranks are 0 to");
  EXPECT_REFUSED(all_gather(x, 2), "axis 2");
  EXPECT_REFUSED(shard(x[{0, 0}]), "axis 0");
  EXPECT_REFUSED(with_halo(x, 3), "the width is 3");
  EXPECT_REFUSED(all_reduce(x.astype(DType::c64), Reduce::max), "no largest or smallest");
  EXPECT_REFUSED(all_reduce(Tensor()), "the tensor is empty");
  EXPECT_REFUSED(set_timeout(std::chrono::seconds(0)), "must be above 0");
  if (ranks() > 1) {
    EXPECT_REFUSED(all_to_all(ones({13}), 0, 0), "have to divide its length");
  }
  EXPECT_THAT(all_reduce(x), HasBitsOf(x * ranks()));
}

}  // namespace
}  // namespace braze::test
