// Views, indexing, and results that may take an input's buffer.
#include <functional>

#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const Slice kReversed = slice(none, none, -1);

BRAZE_DEVICE_SUITE(Views);

TEST_P(Views, SlicesStartAndEndAnywhere) {
  for (const DType dtype : {u8, bf16, f32}) {
    const Tensor x = input({2100}, dtype);
    for (const int start : {0, 1, 2, 4, 8, 16, 17}) {
      for (const int length : {1, 15, 2048, 2051}) {
        EXPECT_THAT(x[slice(start, start + length)] + x[slice(0, length)], MatchesReference())
            << dtype << " from " << start;
      }
    }
  }
}

TEST_P(Views, TransposesHaveRaggedTiles) {
  for (const DType dtype : {i8, f32, f64}) {
    for (const auto& [rows, columns] : {std::pair{64, 128}, {65, 127}, {3, 1000}, {1000, 2}}) {
      EXPECT_THAT(input({rows, columns}, dtype) + input({columns, rows}, dtype).T(),
                  MatchesReference());
    }
  }
}

TEST_P(Views, TransposesOfWindowsStartAnywhere) {
  for (const DType dtype : {boolean, bf16, f64}) {
    for (const auto& [rows, start] : {std::pair{48, 0}, {40, 5}, {36, 15}}) {
      const Tensor wide = input({37, 67}, dtype);
      const Tensor window = wide[{slice(), slice(start, start + rows)}];
      EXPECT_THAT(maximum(input({rows, 37}, dtype), window.T()), MatchesReference());
    }
  }
}

TEST_P(Views, TransposedRowsMayBePicked) {
  const Tensor picked = input({50, 32})[input({45}, i32, 0, 50)];
  EXPECT_THAT(input({32, 45}) + picked.T(), MatchesReference());
}

TEST_P(Views, AxesGoInEveryOrder) {
  const Tensor x = input({5, 33, 36}, i32);
  std::vector<int> axes = {0, 1, 2};
  do {
    const Tensor y = permute_dims(x, axes);
    EXPECT_THAT((Tensors{reshape(y, {-1, 9}) + 1, sum(y, -1)}), MatchesReference());
  } while (std::ranges::next_permutation(axes).found);
}

TEST_P(Views, StencilsReadTheirNeighbours) {
  const Slice inner = slice(1, -1);
  for (const int width : {34, 131, 256}) {
    const Tensor x = input({19, width});
    const Tensor p = pad(x * x, {{1, 1}}, 1);
    const auto five_points = [&](const Tensor& t) {
      return t[{inner, inner}] + t[{slice(2, none), inner}] + t[{slice(0, -2), inner}] +
             t[{inner, slice(2, none)}] + t[{inner, slice(0, -2)}];
    };
    EXPECT_THAT((Tensors{five_points(x), five_points(p), roll(x, 1, 0) + roll(x, -3, 1)}),
                MatchesReference());
  }
}

TEST_P(Views, PaddingIsNotComputedOn) {
  const Tensor x = input({7, 9});
  const Tensor ids = pad(take(x, input({4}, i32, 0, 7)), {{2, 3}}, -1);
  EXPECT_THAT((Tensors{pad(exp(x), {{1, 2}, {3, 0}}), pad(pad(x, {{1, 1}}, 5).T(), {{0, 2}}, 6),
                       ids, max(pad(-abs(x) - 1, {{0, 1}}, -9), {1})}),
              MatchesReference());
}

TEST_P(Views, StackedScalarsAreStoredInPlaceByTheirKernels) {
  Tensors totals;
  for (int i = 0; i < 21; ++i) totals.push_back(max(input({500}, DType::i16) + i));
  EXPECT_EQ(explain({stack(totals)}, "sm_90").kernel_count(), 1);
  totals.push_back(totals[3]);
  EXPECT_THAT((Tensors{stack(totals), totals[5]}), MatchesReference());
}

TEST_P(Views, AnElementThatIsCollectedDoesNotKeepItsTensorAlive) {
  const auto steps = [](const Tensors& in) {
    Tensor grid = in[0];
    Tensors gauge;
    for (int step = 0; step < 40; ++step) {
      grid = roll(grid, 1, 0) / max(grid);
      gauge.push_back(grid[{7, 5}]);
    }
    return Tensors{grid, stack(gauge)};
  };
  const Program program = compile(steps, {empty({1024, 1024}, DType::f32, device())});
  EXPECT_LT(explain(program).peak_bytes(), 16 << 20);
}

TEST_P(Views, ConcatTakesFewPiecesOrMany) {
  for (const int count : {2, 5, 70}) {
    Tensors pieces;
    for (int i = 0; i < count; ++i) pieces.push_back(input({6, 1 + i * 7 % 11}, i32) * 2);
    EXPECT_THAT(concat(pieces, 1), MatchesReference());
    EXPECT_THAT(sum(concat(pieces, 1)[{kReversed, slice(1, none, 2)}], 1), MatchesReference());
  }
}

TEST_P(Views, AMovingIndexFindsEachPlace) {
  const Tensor x = input({9, 12}, i32);
  for (int i = 0; i < 9; ++i) {
    Tensor y = x;
    y.set(i, x[i * i % 9] + roll(x[8 - i], i));
    EXPECT_THAT((Tensors{y, x[i] - x[2]}), MatchesReferenceInPlace()) << i;
  }
}

BRAZE_DEVICE_SUITE(Indexing);

TEST_P(Indexing, EveryIntegerTypeIndexes) {
  const Tensor table = input({100, 8});
  for (const DType dtype : {i8, i16, i32, i64}) {
    EXPECT_THAT(take(table, input({33}, dtype, -100, 100)), MatchesReference()) << dtype;
  }
  for (const DType dtype : {u8, u16, u32, u64}) {
    EXPECT_THAT(take(table, input({33}, dtype, 0, 100)), MatchesReference()) << dtype;
  }
}

TEST_P(Indexing, GathersFuseWithTheirNeighbours) {
  const Tensor table = input({50, 128});
  const Tensor ids = input({9, 13}, i64, 0, 50);
  EXPECT_THAT(mean(table[ids], 1), MatchesReference());
  EXPECT_THAT(take(exp(table).T(), take(ids, ids % 9) - 7, 1), MatchesReference());
  EXPECT_THAT(take_along_axis(table, argmax(table, 1, keepdims), 1),
              HasBitsOf(max(table, 1, keepdims)));
}

TEST_P(Indexing, ABadIndexSpoilsOnlyWhatDependsOnIt) {
  const Tensor x = input({10, 4});
  for (const int64_t bad : {10L, -11L, 1L << 32, INT64_MAX, INT64_MIN}) {
    const Tensor ids = tensor<int64_t>({3, bad, -10});
    EXPECT_THAT((Tensors{take(x, ids), sum(take(x, ids)), x + 1, take(x, ids % 10),
                         scatter(x[slice(0, 3)], {ids[{slice(), newaxis}], {}}, {10, 4})}),
                MatchesReference())
        << bad;
  }
  EXPECT_THAT(take(x, tensor<uint64_t>({UINT64_MAX})), MatchesReference());
  EXPECT_THAT(take(x, tensor<uint32_t>({UINT32_MAX})), MatchesReference());
}

TEST_P(Indexing, ABadIndexIsRememberedByLaterResults) {
  const Tensor taken = take(input({10}), tensor<int32_t>({10})).eval();
  const std::string place = "views_test.cc:" + std::to_string(__LINE__ - 1);
  EXPECT_THAT([&] { return (taken + 1).item<float>(); }, ThrowsMessage<Error>(HasSubstr(place)));
}

TEST_P(Indexing, PositionsPastAnEdgeRaiseNoFault) {
  const Tensor x = input({5});
  const Tensor shifted = take(x, input({37}, i32, 100, 105) - 100);
  EXPECT_THAT((Tensors{pad(shifted, {{3, 90}}), concat({x, shifted, x}), sum(shifted)}),
              MatchesReference());
}

TEST_P(Indexing, ScattersAddAndTheLastSetWins) {
  const Tensor ids = input({3000}, i32, -7, 7);
  for (const DType dtype : {i8, i32, u64, bf16, f32, f64}) {
    const Tensor values = input({3000}, u8, 0, 4).astype(dtype).eval();
    Tensor x = input({7}, dtype);
    x.set(ids, values);
    EXPECT_THAT((Tensors{x, scatter(values, {ids}, {7})}), MatchesReference()) << dtype;
  }
}

class InPlace : public DeviceTest {
 protected:
  // Gives `change` the only handle on a matrix. The larger one takes many blocks, and so lets a
  // race show on a real device.
  void check(const std::function<void(Tensor&)>& change) {
    for (const int n : {96, 1024}) {
      Tensor x = input({n, n}, i32);
      change(x);
      EXPECT_THAT(x, n < 1024 ? MatchesReferenceInPlace() : MatchesReferenceOnDevice()) << n;
    }
  }
};
BRAZE_ON_EVERY_DEVICE(InPlace);

TEST_P(InPlace, SmallOverlapsGiveNumPysValues) {
  Tensor x = tensor<int32_t>({1, 5, 2, 7}, {2, 2});
  x += x.T();
  EXPECT_THAT(x, HasValues<int32_t>({2, 7, 7, 14}));
  Tensor v = tensor<int32_t>({1, 2, 3, 4});
  v.set(slice(1, none), v[slice(1, none)] + v[slice(0, -1)]);
  EXPECT_THAT(v, HasValues<int32_t>({1, 3, 5, 7}));
  Tensor p = tensor<int32_t>({4, 5, 6});
  p.set(slice(), p[tensor<int32_t>({2, 0, 1})]);
  EXPECT_THAT(p, HasValues<int32_t>({6, 4, 5}));
}

TEST_P(InPlace, APendingReaderSeesTheOldValue) {
  Tensor x = tensor<int32_t>({3, 4, 5});
  const Tensor y = x * 2;
  x.set(1, 100);
  EXPECT_THAT(x, HasValues<int32_t>({3, 100, 5}));
  EXPECT_THAT(y, HasValues<int32_t>({6, 8, 10}));
}

TEST_P(InPlace, ReadingElsewhereSeesOldValues) {
  check([](Tensor& x) { x += x.T(); });
  check([](Tensor& x) { x += x[kReversed]; });
  check([](Tensor& x) { x += x[0]; });
  check([](Tensor& x) { x += roll(x, 1); });
  check([](Tensor& x) { x = take(x, x[0] % x.shape()[0]); });
}

TEST_P(InPlace, OverlappingWindowsSeeOldValues) {
  check([](Tensor& x) { x.set(slice(1, none), x[slice(1, none)] + x[slice(0, -1)]); });
  check([](Tensor& x) { x.set({slice(), slice(0, -1)}, x[{slice(), slice(1, none)}]); });
  check([](Tensor& x) { x.set(slice(1, none), x[slice(none, 0, -1)]); });
  check([](Tensor& x) {
    const Tensor first = x[0];
    x.set(0, x[1]);
    x.set(1, first);
  });
}

TEST_P(InPlace, ReductionsFinishReadingFirst) {
  check([](Tensor& x) { x -= max(x, 1, keepdims); });
  check([](Tensor& x) { x -= max(x, 0, keepdims); });
  check([](Tensor& x) { x -= min(x); });
  check([](Tensor& x) { x = cumulative_sum(x, 0).astype(i32) + x; });
}

TEST_P(InPlace, TwoResultsDoNotShareOneInput) {
  const auto outputs = [&] {
    const Tensor x = input({300, 300}, i32);
    Tensor changed = x;
    changed.set(slice(3, 9), 0);
    return Tensors{x + 1, x * 2, changed, x.astype(f32), x.astype(i16), reshape(x, {-1})};
  };
  EXPECT_THAT(outputs(), MatchesReferenceInPlace());
}

}  // namespace
}  // namespace braze::test
