// Attention, however it is written, as one kernel for tensor cores.
#include "tests/support/errors.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

class GeneratedAttention : public DeviceTest {
 protected:
  void make_inputs(int64_t heads, int64_t queries, int64_t keys, int64_t size, DType dtype = f16) {
    q_ = input({heads, queries, size}, dtype, -1, 1);
    k_ = input({heads, keys, size}, dtype);
    v_ = input({heads, keys, size}, dtype);
    key_ = arange(keys, i32, device());
    query_ = arange(queries, i32, device())[{slice(), newaxis}];
  }
  [[nodiscard]] Tensor scores() const { return matmul(q_, k_.T()).astype(f32) * 0.25; }
  [[nodiscard]] Tensor attend(const Tensor& logits) const {
    return matmul(nn::softmax(logits).astype(v_.dtype()), v_);
  }
  static void expect_fused(const Tensor& y, Location location = Location::current()) {
    const ::testing::ScopedTrace trace(location.file_name(), location.line(), y.shape());
    EXPECT_THAT(steps({y}), ::testing::AllOf(EndsWith("attention kernel"), Not(HasSubstr("gemm"))));
    EXPECT_THAT(y, IsWithinOnTensorCores(few_roundings(y.dtype())));
  }

  Tensor q_;
  Tensor k_;
  Tensor v_;
  Tensor key_;
  Tensor query_;
};
BRAZE_ON_EVERY_DEVICE(GeneratedAttention);

TEST_P(GeneratedAttention, AnyLengthsAndHeadSizes) {
  for (const auto& [queries, keys, size, dtype] : {std::tuple(130, 203, 64, bf16),
                                                   {17, 140, 128, f16},
                                                   {33, 70, 20, f16},
                                                   {20, 45, 256, bf16},
                                                   {1, 300, 64, f16},
                                                   {3, 70, 131, bf16}}) {
    make_inputs(2, queries, keys, size, dtype);
    expect_fused(nn::attention(q_, k_, v_));
  }
}

TEST_P(GeneratedAttention, AnyMask) {
  make_inputs(1, 150, 270, 16);
  EXPECT_EQ(explain({nn::attention(q_, k_, v_, nn::Causal::yes)}, "sm_90").kernel_count(), 1);
  expect_fused(nn::attention(q_, k_, v_, nn::Causal::yes));
  expect_fused(nn::attention(q_, k_, v_, key_ <= query_ && query_ - key_ < 40));
  const Tensor documents = (key_ / 50).eval();
  expect_fused(nn::attention(q_, k_, v_, documents[query_] == documents));
  expect_fused(nn::attention(q_, k_, v_, input({150, 270}) < 1));
  expect_fused(nn::attention(q_, k_, v_, input({150, 270}, f16)));
}

TEST_P(GeneratedAttention, AnyFunctionOfTheScores) {
  make_inputs(2, 40, 75, 16);
  expect_fused(attend(tanh(scores() / 2) * 2));
  expect_fused(attend(scores() + input({2, 1, 1}, f32, 0, 0.1) * (key_ - query_)));
  expect_fused(attend(where(key_ <= query_, tanh(scores()) + input({75}), -kInf)));
}

TEST_P(GeneratedAttention, AMaskUnderAReshapeKeepsItsMeaning) {
  make_inputs(1, 60, 20, 16);
  const auto heads = [&] { return reshape(scores(), {3, 20, 20}); };
  const Tensor is_earlier = key_ <= arange(20, i32, device())[{slice(), newaxis}];
  for (const Tensor& masked : {where(is_earlier, heads(), -kInf), where(is_earlier, heads(), -1e9),
                               heads() + triu(full({20, 20}, -kInf, f32, device()), 1),
                               heads() + where(is_earlier, input({20, 20}), -kInf)}) {
    expect_fused(attend(reshape(masked, {1, 60, 20})));
  }
}

TEST_P(GeneratedAttention, ScoresThatAreRoundedTo8BitsStaySo) {
  make_inputs(1, 20, 30, 16);
  // The scores are exact, so none is near a tie.
  eval({q_ = round(q_ * 4), k_ = round(k_ * 4)});
  const Tensor rounded = scores().astype(f8e4m3);
  expect_fused(attend(rounded.astype(f32)));
  expect_fused(attend((scores().astype(f8e4m3) + input({30}, f8e4m3)).astype(f32)));
}

TEST_P(GeneratedAttention, ASinkTakesItsShareOfTheWeight) {
  for (const auto& [queries, keys] : {std::pair(70, 90), {1, 600}}) {
    make_inputs(4, queries, keys, 16);
    const Tensor sinks =
        broadcast_to(tensor<double>({3, -kInf, 200, kInf}, {4, 1, 1}).astype(f32), {4, queries, 1});
    const auto masked = [&] { return where(key_ <= query_ + 300 && key_ > 2, scores(), -kInf); };
    expect_fused(matmul(
        nn::softmax(concat({masked(), sinks}, -1))[{ellipsis, slice(none, -1)}].astype(f16), v_));
    const Tensor joined = concat({sinks, scores()}, -1);
    const Tensor weights = nn::softmax(joined - max(joined, -1, keepdims)).astype(f16);
    expect_fused(matmul(weights[{ellipsis, slice(1, none)}], v_));
    // It is a key that this one drops.
    EXPECT_THAT(
        matmul(nn::softmax(concat({masked(), sinks}, -1))[{ellipsis, slice(1, none)}].astype(f16),
               v_),
        IsWithin(few_roundings(f16)));
  }
}

TEST_P(GeneratedAttention, TheDivisionMayFollowTheSecondProduct) {
  make_inputs(2, 40, 75, 16);
  const Tensor logits = scores();
  const Tensor weights = exp(logits - max(logits, -1, keepdims));
  expect_fused((matmul(weights.astype(f16), v_) / sum(weights, -1, keepdims)).astype(f16));
}

TEST_P(GeneratedAttention, GroupedHeadsStoreNoRepeatedKeys) {
  for (const int queries : {1, 3, 70}) {
    make_inputs(2, queries, 150, 16);
    const Tensor y = nn::attention(input({6, queries, 16}, f16), repeat(k_, 3, 0), repeat(v_, 3, 0),
                                   key_ < tensor({140}));
    EXPECT_EQ(steps({y}), "attention kernel");
    // A few queries of several heads are rows of one tile, so only they are not stored joined.
    expect_fused(queries == 3 ? y : reshape(permute_dims(y, {1, 0, 2}), {queries, -1}));
  }
}

TEST_P(GeneratedAttention, DecodingSkipsWhatACacheDoesNotHoldYet) {
  make_inputs(2, 1, 1100, 16);
  for (Tensor* cache : {&k_, &v_}) *cache = cache->set({slice(), slice(700, none)}, kNan).eval();
  EXPECT_EQ(steps({nn::attention(q_, k_, v_, key_ < tensor({5}))}), "attention kernel");
  for (const int length : {0, 1, 128, 700})
    expect_fused(nn::attention(q_, k_, v_, key_ < tensor({length})));
}

TEST_P(GeneratedAttention, HiddenTilesOfManyKeysAreSkipped) {
  make_inputs(1, 140, 1100, 8);
  v_ = v_.set({0, 1099}, kInf).set({0, 600, 2}, kNan).eval();
  expect_fused(nn::attention(q_, k_, v_, abs(key_ - 5 * query_) < 200));
  expect_fused(nn::attention(q_, k_, v_, (key_ + query_) % 512 < 100));
}

TEST_P(GeneratedAttention, TilesAreClassifiedWithoutLookingAtEachScore) {
  make_inputs(1, 70, 600, 8);
  const Tensor back = query_ + 400 - key_;
  EXPECT_EQ(steps({nn::attention(q_, k_, v_, key_ - query_ < 300 || key_ == query_)}),
            "attention kernel");
  const Tensor documents = floor_divide(key_, 150).eval();
  for (const Tensor& mask :
       {back >= 0 && back < 190, !(key_ - query_ <= 128) && input({600}) < 1.99,
        documents[query_ * 8] == documents, documents[query_] != documents,
        key_ - query_ + (INT32_MAX - 300) > 0}) {
    expect_fused(nn::attention(q_, k_, v_, mask));
  }
}

}  // namespace
}  // namespace braze::test
