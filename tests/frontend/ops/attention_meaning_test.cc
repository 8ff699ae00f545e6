// nn::attention against plain loops, on every route, where masks and extreme values meet.
#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/support/errors.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;

class AttentionMeaning : public DeviceTest {
 protected:
  static constexpr int kHeads = 2;
  static constexpr int kQueries = 16;
  static constexpr int kKeys = 24;
  static constexpr int kSize = 16;
  static constexpr std::array kDTypes = {f16, bf16, f32};

  void make_inputs(DType dtype) {
    q_ = input({kHeads, kQueries, kSize}, dtype, -1, 1);
    k_ = input({kHeads, kKeys, kSize}, dtype, -1, 1);
    v_ = input({kHeads, kKeys, kSize}, dtype, -1, 1);
  }
  static Tensor keys() { return arange(kKeys, i32, device()); }
  static Tensor queries() { return arange(kQueries, i32, device())[{slice(), newaxis}]; }

  [[nodiscard]] std::vector<double> by_loops(const Tensor& mask) const {
    const std::vector<float> q = q_.to_vector<float>();
    const std::vector<float> k = k_.to_vector<float>();
    const std::vector<float> v = v_.to_vector<float>();
    const std::vector<float> terms =
        broadcast_to(mask, {kHeads, kQueries, kKeys}).to_vector<float>();
    const bool hides = mask.dtype() == boolean;
    std::vector<double> result(q.size());
    for (int row = 0; row < kHeads * kQueries; ++row) {
      std::vector<std::pair<int, double>> seen;
      double top = -kInf;
      bool has_key = false;
      for (int key = 0; key < kKeys; ++key) {
        const float term = terms[row * kKeys + key];
        if (hides && term == 0) continue;
        has_key |= term != -kInf;
        const int start = (row / kQueries * kKeys + key) * kSize;
        float score = 0;
        for (int i = 0; i < kSize; ++i) score += q[row * kSize + i] * k[start + i];
        seen.emplace_back(start, score / 4 + (hides ? 0 : term));
        top = std::max(top, seen.back().second);
      }
      double total = 0;
      for (const auto& [start, score] : seen) total += std::exp(score - top);
      for (const auto& [start, score] : seen) {
        for (int i = 0; has_key && i < kSize; ++i)
          result[row * kSize + i] += std::exp(score - top) / total * v[start + i];
      }
    }
    return result;
  }

  // Fused, which on a GPU is one kernel for the half types, and one operation at a time.
  void expect_meaning(const Tensor& given, nn::Causal causal = nn::Causal::no,
                      Location location = Location::current()) {
    const ::testing::ScopedTrace trace(location.file_name(), location.line(), q_.dtype());
    eval({q_, k_, v_, given});
    const std::vector<double> expected = by_loops(given);
    for (const Fuse fuse : {Fuse::yes, Fuse::no}) {
      const ScopedOption option(fuse);
      const Tensor y = causal == nn::Causal::yes ? nn::attention(q_, k_, v_, causal)
                                                 : nn::attention(q_, k_, v_, given);
      if (fuse == Fuse::yes && y.dtype() != f32) {
        EXPECT_THAT(steps({y}), ::testing::HasSubstr("attention"));
      }
      const std::vector<double> actual = y.to_vector<double>();
      const auto agree = [](double a, double b) {
        return std::isnan(b) ? std::isnan(a) : std::abs(a - b) <= 0.02;
      };
      const auto [got, wanted] = std::ranges::mismatch(actual, expected, agree);
      if (got == actual.end()) continue;
      ADD_FAILURE() << (fuse == Fuse::yes ? "fused" : "unfused") << ", element "
                    << got - actual.begin() << " is " << *got << ", not " << *wanted;
    }
  }

  Tensor q_;
  Tensor k_;
  Tensor v_;
};
BRAZE_ON_EVERY_DEVICE(AttentionMeaning);

TEST_P(AttentionMeaning, AQueryWithNoKeyGivesZeros) {
  for (const DType dtype : kDTypes) {
    make_inputs(dtype);
    q_.set({0, 1, 3}, kNan);
    const Tensor padded = keys() <= queries() && keys() >= 3;
    expect_meaning(padded);
    expect_meaning(where(padded, 0, full({}, -kInf, dtype, device())));
    expect_meaning(reshape(tensor({false, true}), {2, 1, 1}) && keys() < 20);
  }
}

TEST_P(AttentionMeaning, WhatIsHiddenFromEveryQueryMayHoldAnything) {
  for (const DType dtype : kDTypes) {
    make_inputs(dtype);
    for (Tensor* x : {&k_, &v_}) {
      x->set({slice(), 20}, kNan).set({slice(), 21}, kInf).set({slice(), 22, 3}, -kInf);
      x->set({slice(), 23}, dtype == f16 ? 65504 : 3e38);
    }
    expect_meaning(keys() < 20);
    expect_meaning(keys() < 20 && (keys() + queries()) % 3 != 0);
    expect_meaning(keys() <= queries(), nn::Causal::yes);
  }
}

TEST_P(AttentionMeaning, NaNReachesOnlyTheQueriesThatSeeIt) {
  for (const DType dtype : kDTypes) {
    make_inputs(dtype);
    k_.set({0, 9, 2}, kNan);
    v_.set({1, 5, 7}, kNan).set({1, 11, 0}, kNan);
    expect_meaning(keys() <= queries(), nn::Causal::yes);
    expect_meaning(abs(keys() - queries()) < 3);
    expect_meaning(keys() != 11);
  }
}

TEST_P(AttentionMeaning, AFiniteMaskIsOnlyAdded) {
  for (const DType dtype : kDTypes) {
    make_inputs(dtype);
    const Tensor padded = keys() <= queries() && keys() >= 3;
    for (const DType kind : {dtype, f32}) {
      for (const double low : {finfo(kind).min, finfo(kind).min / 3, kind == f16 ? -1e4 : -1e9,
                               kind == f16 ? -3e4 : -1e20}) {
        SCOPED_TRACE(low);
        expect_meaning(where(padded, 0, full({}, low, kind, device())));
      }
    }
  }
}

TEST_P(AttentionMeaning, ScoresMayPassTheRangeOfF16) {
  make_inputs(f16);
  q_ = full_like(q_, 200);
  k_ = broadcast_to(where(keys() % 5 == 0, 200.0, 100.0).astype(f16)[{slice(), newaxis}],
                    k_.shape());
  expect_meaning(keys() >= 0);
  expect_meaning(keys() <= queries(), nn::Causal::yes);
  expect_meaning(where(keys() <= queries(), 0, full({}, -65504, f16, device())));
}

TEST_P(AttentionMeaning, TakesVectorsAndMasksOfEveryRank) {
  const Tensor k = input({5, 4});
  const Tensor q = input({4});
  const Tensor v = tensor<float>({1, 2, kNan, 4, 5});
  const Tensor third = arange(5, i32, device()) == 3;
  EXPECT_EQ(nn::attention(q, k, v, third).item<float>(), 4);
  EXPECT_EQ(nn::attention(q, k, v, full({}, false, {}, device())).item<float>(), 0);
  EXPECT_THAT(nn::attention(k, k, v, eye(5, boolean, device())), HasBitsOf(v));
}

TEST_P(AttentionMeaning, ValuesThatBatchesShareAreNotCopiedForEachMask) {
  const Tensor shared = input({4096, 64});
  const Tensor y = nn::attention(input({64, 8, 64}), shared, shared, input({64, 1, 4096}) < 1);
  EXPECT_LT(explain({y}).peak_bytes(), 24 << 20);
}

TEST_P(AttentionMeaning, AHugeBiasIsFusedToo) {
  const Tensor x = zeros({1, 8, 16384, 64}, bf16, device());
  const Tensor bias = Generator(1).normal({1, 8, 16384, 16384}, bf16, device());
  EXPECT_THAT(steps({nn::attention(x, x, x, bias)}), ::testing::EndsWith("attention kernel"));
}

}  // namespace
}  // namespace braze::test
