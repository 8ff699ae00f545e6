// x[mask], while nothing needs its shape.
#include <cmath>
#include <thread>

#include "tests/support/errors.h"
#include "tests/support/shell.h"

namespace braze::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

BRAZE_DEVICE_SUITE(Selections);

// Asking for the shape makes it an ordinary tensor.
Tensor compacted(const Tensor& selection) {
  (void)selection.shape();
  return selection;
}

// compile() throws if `f` needs the shape of a selection.
Tensors run_compiled(const std::function<Tensors(const Tensors&)>& f, const Tensors& inputs) {
  return compile(f, inputs)(inputs);
}

Tensors exact_reductions(const Tensor& x, std::optional<int> axis = {}) {
  const Axes axes = axis ? Axes(*axis) : Axes();
  const std::optional<Int> one = axis ? std::optional<Int>(*axis) : std::nullopt;
  return {sum(x, axes),   prod(x, axes, keepdims),
          min(x, axes),   max(x, axes),
          all(x, axes),   any(x, axes),
          argmax(x, one), argmin(x, one, keepdims),
          mean(x, axes),  count_nonzero(x, axes)};
}

TEST_P(Selections, ReduceAsTheirCompactedElementsDo) {
  const Tensor mask = tensor({false, true, true, false, true, true});
  for (const DType dtype : {DType::boolean, DType::i8, DType::u64, DType::f16, DType::f32}) {
    const Tensor x = tensor({9, 2, 3, 0, 1, 3}).astype(dtype).eval();
    EXPECT_THAT(
        run_compiled([](const Tensors& in) { return exact_reductions(in[0][in[1]]); }, {x, mask}),
        HasBitsOf(exact_reductions(compacted(x[mask]))))
        << dtype;
  }
}

TEST_P(Selections, MayBeOfSomeAxesOnly) {
  const Tensor x = input({2, 3, 2, 2}, DType::i32, -3, 4);
  const Tensor mask = tensor({false, true, true, false, true, true}, {3, 2});
  for (const std::optional<int> axis : {std::optional<int>(), std::optional(-2)}) {
    const auto reduce = [&](const Tensors& in) {
      return exact_reductions(in[0][{slice(), in[1]}], axis);
    };
    EXPECT_THAT(run_compiled(reduce, {x, mask}),
                HasBitsOf(exact_reductions(compacted(x[{slice(), mask}]), axis)));
  }
  EXPECT_EQ(sum(x[{slice(), mask}], 0).shape(), Shape({4, 2}));
}

TEST_P(Selections, HideNansAndInfinities) {
  const Tensor x = tensor<float>({kNan, 1, kInf, 5, -kInf, 1, 5});
  const Tensor finite = isfinite(x);
  EXPECT_THAT(sum(x[finite]), HasValues<float>({12}));
  EXPECT_THAT(prod(x[finite]), HasValues<float>({25}));
  EXPECT_THAT(max(x[finite]), HasValues<float>({5}));
  EXPECT_THAT(argmax(x[finite]), HasValues<int64_t>({1}));
  EXPECT_THAT(var(x[finite]), HasValues<float>({4}));
  EXPECT_THAT(stddev(x[finite], {}, {}, 3), HasValues<float>({4}));
  EXPECT_THAT(max(x[x != 5]), HasValues<float>({kNan}));
  EXPECT_THAT(argmax(x[x < 0]), HasValues<int64_t>({0}));
}

TEST_P(Selections, KeepTheDigitsOfWideIntegersAndTheRangeOfHalves) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  const Tensor wide = tensor<int64_t>({0, kLarge + 1, kLarge + 5});
  EXPECT_THAT(var(wide[wide > 0]), HasValues<float>({4}));
  const Tensor halves = tensor<float>({60000, -1, 60000}).astype(DType::f16);
  EXPECT_THAT(mean(halves[halves > 0]), HasValues<float>({60000}, DType::f16));
}

TEST_P(Selections, OfNothingReduceAsAnEmptyTensorDoes) {
  const Tensor x = input({5});
  const Tensor nothing = x > 100;
  const auto reduce = [](const Tensor& y) {
    return Tensors{sum(y), prod(y), mean(y), var(y), stddev(y), all(y), any(y), count_nonzero(y)};
  };
  EXPECT_THAT(reduce(x[nothing]), HasBitsOf(reduce(input({0}))));
  EXPECT_EQ(x[nothing].shape(), Shape({0}));

  const Tensor largest = max(x[nothing]) + 1;
  const std::string line = line_before(1);
  EXPECT_REFUSED(largest.item<float>(),
                 line + ": max: there are no elements to reduce: the mask selects none");
  EXPECT_REFUSED(argmin(x[nothing]).item<int>(), "argmin: there are no elements to reduce");
  const Program least = Program::deserialize(
      compile([](const Tensors& in) { return Tensors{min(in[0][in[0] > 0])}; }, {x}).serialize());
  EXPECT_EQ(least(tensor<float>({-1, 3, 2, 0, 7}))[0].item<float>(), 2);
  EXPECT_REFUSED(least(zeros_like(x))[0].item<float>(), "min: there are no elements to reduce");
}

TEST_P(Selections, AreReducedInOnePassAndWithoutWaiting) {
  const Tensor x = input({300, 200});
  const Tensor y = input({300, 200});
  const int64_t launched = stats(device()).kernels_launched;
  const Tensor mask = x > 0;
  const Tensor total = sum(abs(x[mask] - y[mask]) * 2);
  EXPECT_EQ(stats(device()).kernels_launched, launched);
  const Report report = explain({total}, "sm_90");
  EXPECT_EQ(report.kernel_count(), 1);
  EXPECT_EQ(report.bytes_moved(), 2 * 300 * 200 * 4 + 4);
  EXPECT_THAT(total, MatchesReference());
}

TEST_P(Selections, PassThroughElementwiseWork) {
  const auto work = [](const Tensor& a, const Tensor& b) {
    Tensor changed = a;
    changed *= b;
    Tensors results = {a - max(b),
                       -a,
                       +a,
                       changed,
                       a > b,
                       a == 2,
                       a && b,
                       !a,
                       sqrt(a),
                       hypot(a, b),
                       floor(a),
                       abs(b),
                       sign(b),
                       isnan(a),
                       isinf(a),
                       isfinite(a),
                       square(b),
                       reciprocal(a),
                       signbit(b),
                       pow(a, b),
                       clip(a, 2, b),
                       clip(a, none, 2),
                       where(b < 0, a, 0),
                       logaddexp(a, b),
                       nextafter(a, b),
                       isclose(a, b),
                       bitcast(a, DType::i32),
                       b.astype(DType::i8),
                       nn::relu(b),
                       nn::gelu(b)};
    for (Tensor& result : results) result = min(result);
    return results;
  };
  const Tensor x = tensor<float>({-4, 2.5, kNan, 9});
  const Tensor y = tensor<float>({-9, 3, 100, -2});
  const auto selecting = [&](const Tensors& in) {
    const Tensor mask = in[0] > 0;
    return work(in[0][mask], in[1][mask]);
  };
  EXPECT_THAT(run_compiled(selecting, {x, y}),
              HasBitsOf(work(compacted(x[x > 0]), compacted(y[x > 0]))));
}

TEST_P(Selections, BroadcastAcrossTheirOtherAxes) {
  const auto weighted = [](const Tensors& in) {
    const Tensor rows = in[0][in[2]];
    return Tensors{sum(in[1][in[2]] * square(rows - mean(rows, 0)), 0)};
  };
  EXPECT_THAT(
      run_compiled(weighted, {tensor<float>({1, 2, 50, 50, 3, 8}, {3, 2}),
                              tensor<float>({1, 7, 2}, {3, 1}), tensor({true, false, true})}),
      HasBitsOf(tensor<float>({3, 27})));
}

TEST_P(Selections, AreWrittenBackUnderTheirOwnMask) {
  const auto change = [](const Tensors& in) {
    Tensor x = in[0];
    const Tensor positive = x > 0;
    x.set(positive, sqrt(x[positive]));
    x.at(!positive) *= 10;
    return Tensors{x};
  };
  EXPECT_THAT(run_compiled(change, {tensor<float>({4, -1, 9})}),
              HasBitsOf(tensor<float>({2, -10, 3})));
}

TEST_P(Selections, AreCompactedForAnyOtherUse) {
  const Tensor x = tensor({1, 2, 3, 4});
  const Tensor low = x < 3;
  EXPECT_THAT(x[low] * 2, HasValues<int>({2, 4}));
  EXPECT_THAT(x[low] + x[x > 2], HasValues<int>({4, 6}));
  EXPECT_THAT(x[low] + tensor({10, 20}), HasValues<int>({11, 22}));
  EXPECT_THAT(x[x == 2] * x, HasValues<int>({2, 4, 6, 8}));
  EXPECT_THAT(x[low] * tensor({1, 10}, {2, 1}), HasValues<int>({1, 2, 10, 20}));
  EXPECT_THAT(concat({x[low], cumulative_sum(x[low])}), HasValues<int>({1, 2, 1, 3}, DType::i64));
  Tensor y = x;
  y.set(x > 2, x[low]);
  EXPECT_THAT(y, HasValues<int>({1, 2, 1, 2}));
  EXPECT_REFUSED(x[low] + x, "shapes do not broadcast: i32[2] and i32[4]");

  const auto returns_it = [](const Tensors& in) { return Tensors{in[0][in[0] > 0] * 2}; };
  const std::string line = line_before(1);
  EXPECT_REFUSED(compile(returns_it, {x}),
                 line + ": index: the shape of the result depends on the data");
  EXPECT_THAT(run_compiled([&](const Tensors& in) { return Tensors{in[0][low] * 2}; }, {x}),
              HasBitsOf(tensor({2, 4})));
}

TEST_P(Selections, KeepTheirValueWhenACopyIsGivenUp) {
  const Tensor x = tensor<float>({1, -2, 3});
  const Tensor kept = x[x > 0];
  Tensor copy = kept;
  const Program twice = compile([](const Tensors& in) { return Tensors{in[0] * 2}; }, {input({2})});
  EXPECT_THAT(twice(std::move(copy))[0].to_vector<float>(), ElementsAre(2, 6));
  EXPECT_THAT(kept.to_vector<float>(), ElementsAre(1, 3));
}

TEST_P(Selections, AreSettledByAnyThread) {
  const Tensor x = tensor<float>({1, -2, 3});
  for (int round = 0; round < 20; ++round) {
    const Tensor shared = x[x > 0];
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (int i = 0; i < 3; ++i) {
      threads.emplace_back([shared] {
        EXPECT_EQ(sum(shared * 2).item<float>(), 8);
        EXPECT_THAT(shared.to_vector<float>(), ElementsAre(1, 3));
      });
    }
  }
}

TEST_P(Selections, ThatAreKeptDoNotKeepAllTheirSources) {
  constexpr int64_t kLength = 1 << 22;
  const int64_t start = stats(device()).bytes_in_use;
  Tensors kept;
  for (int i = 0; i < 60; ++i) {
    const Tensor large = arange(kLength, DType::f32, device()).eval();
    kept.push_back(large[large == i]);
  }
  EXPECT_LT(stats(device()).bytes_in_use - start, 30 * kLength * 4);
  for (const int i : {0, 59}) EXPECT_THAT(kept[i].to_vector<int>(), ElementsAre(i));
}

TEST_P(Selections, DoNotBlameHiddenElementsForNans) {
  const Tensor x = tensor<float>({-1, 1});
  const Tensor earlier = log(x[x > 0]);
  const Tensor total = sum(log(x[x > 0]));
  const ScopedOption check(CheckNans::yes);
  EXPECT_THAT(earlier.to_vector<float>(), ElementsAre(0));
  EXPECT_EQ(total.item<float>(), 0);
  EXPECT_TRUE(all(log(x[x > 0]) == 0).item<bool>());
  EXPECT_THAT(error_of([&] { sum(log(x[x < 0])).eval(); }), HasSubstr("makes a NaN from -1"));
}

}  // namespace
}  // namespace braze::test
