// Graphs and tensors past the limits of one kernel and of 32 bits.
#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using enum DType;

constexpr int64_t kHuge = (int64_t{1} << 32) + 5;

BRAZE_DEVICE_SUITE(Limits);

TEST_P(Limits, FiveThousandInputs) {
  Tensor total = tensor<int32_t>({0, 0, 0, 0}, {2, 2});
  for (int i = 1; i < 5000; ++i) total = total + tensor<int32_t>({i, i, i, i}, {2, 2}).T();
  EXPECT_THAT(total, HasValues<int32_t>({12497500, 12497500, 12497500, 12497500}));
}

TEST_P(Limits, HundredsOfOutputs) {
  const Tensor x = input({33}, i32);
  Tensors outputs;
  for (int i = 0; i < 300; ++i) outputs.push_back(i % 2 == 0 ? x + i : input({i}, i32) * i);
  EXPECT_THAT(outputs, MatchesReference());
}

TEST_P(Limits, ADeepChainOfDiamonds) {
  Tensor x = input({64}, u32);
  for (int i = 0; i < 60; ++i) x = roll(x, 1) + roll(x, -1) * 3;
  EXPECT_THAT(x, MatchesReference());
}

TEST_P(Limits, AnOptimiserStepOverManyTensors) {
  Tensors outputs;
  for (const int size : {1, 768, 5, 4096, 3001, 768, 12288, 2, 768, 64}) {
    const Tensor gradient = input({size});
    const Tensor moment = input({size}) * 0.9 + gradient * 0.1;
    outputs.insert(outputs.end(),
                   {moment, input({size}) - 0.001 * moment / (abs(gradient) + 1e-8)});
  }
  EXPECT_THAT(outputs, MatchesReferenceInPlace());
}

TEST_P(Limits, PositionsBeyond32BitsNeedNoMemory) {
  const Tensor positions = arange(kHuge, i64, device());
  EXPECT_EQ(positions[slice(-2, none)].to_vector<int64_t>(), (std::vector{kHuge - 2, kHuge - 1}));
  EXPECT_EQ(positions[slice(none, none, -(int64_t{1} << 31))].to_vector<int64_t>(),
            (std::vector<int64_t>{kHuge - 1, (int64_t{1} << 31) + 4, 4}));
  EXPECT_EQ(take(positions, tensor<int32_t>({-1})).item<int64_t>(), kHuge - 1);
  EXPECT_EQ(roll(positions, 3)[1].item<int64_t>(), kHuge - 2);
}

TEST_P(Limits, ABroadcastBeyond32Bits) {
  EXPECT_EQ(sum(broadcast_to(tensor<int8_t>({1}, {}), {kHuge})).item<int64_t>(), kHuge);
}

TEST_P(Limits, ABufferBeyond32Bits) {
  if (!on_gpu()) GTEST_SKIP() << "needs 12 GiB, and takes long on a CPU";
  Tensor x = ones({kHuge}, i8, device()).eval();
  x.set(kHuge - 2, 7);
  x.eval();
  EXPECT_EQ(sum(x).item<int64_t>(), kHuge + 6);
  EXPECT_EQ(argmax(x).item<int64_t>(), kHuge - 2);
  EXPECT_EQ(sum(reshape(x, {3, -1}), 1).to_vector<int64_t>(),
            (std::vector{kHuge / 3, kHuge / 3, kHuge / 3 + 6}));
  EXPECT_EQ(sum(reshape(x, {-1, 3}), 0).to_vector<int64_t>(),
            (std::vector{kHuge / 3, kHuge / 3 + 6, kHuge / 3}));
  const auto last_three = [](const Tensor& t) {
    return t.eval()[slice(-3, none)].to_vector<int>();
  };
  EXPECT_EQ(last_three(x * 2), (std::vector{2, 14, 2}));
  EXPECT_EQ(last_three(x[slice(1, none)] + x[slice(0, -1)]), (std::vector{2, 8, 8}));
  EXPECT_EQ(argmax(x[slice(none, none, -1)].eval()).item<int64_t>(), 1);
  EXPECT_EQ(last_three((cumulative_sum(x) >> 1).astype(i8)), (std::vector{1, 5, 5}));
}

}  // namespace
}  // namespace braze::test
