// Recording a function, and replaying it.
#include <thread>

#include "frontend/device/devices.h"
#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Programs : public DeviceTest {
 protected:
  static int64_t plans_made() { return frontend::open(device()).stats().plans_made; }
};
BRAZE_ON_EVERY_DEVICE(Programs);

Tensors centre(const Tensors& in) {
  const Tensor y = in[0] * in[1];
  return {y - mean(y, -1, keepdims), sum(y)};
}

TEST_P(Programs, ReplayGivesTheBitsOfEvaluationAndPlansNothing) {
  const Tensors first = {input({5, 33}), input({33})};
  const Stats before = stats(device());
  const Program program = compile(centre, first);
  EXPECT_EQ(stats(device()).kernels_launched, before.kernels_launched);

  const Tensors second = {input({5, 33}), input({33})};
  const int64_t plans = plans_made();
  const Tensors earlier = program(first);
  const Tensors later = program(second[0], second[1]);
  EXPECT_EQ(plans_made(), plans);
  for (const auto& [replayed, traced] :
       {std::pair{earlier, centre(first)}, {later, centre(second)}}) {
    eval(traced);
    EXPECT_THAT(replayed, HasBitsOf(traced));
  }
}

TEST_P(Programs, OnlyAnInputThatIsDonatedIsOverwritten) {
  Tensor x = zeros({1 << 16}, f32, device()).eval();
  const Program step = compile([](const Tensors& in) { return Tensors{in[0] + 1}; }, {x});
  const Tensor kept = x;
  x = step(std::move(x))[0];
  const Tensor view = reshape(x, {256, 256}).eval();
  x = step(std::move(x))[0];

  reset_peak_bytes(device());
  for (int i = 0; i < 10; ++i) x = step(std::move(x))[0];
  EXPECT_EQ(stats(device()).peak_bytes, stats(device()).bytes_in_use);
  EXPECT_THAT(stack({sum(kept), mean(view), mean(x)}).to_vector<float>(), ElementsAre(0, 1, 12));
}

TEST_P(Programs, InputsMayBePendingRepeatedUnusedEmptyOrPassedOn) {
  const auto f = [](const Tensors& in) {
    return Tensors{in[0] - in[1].T(), in[0], in[0], in[3] * 2};
  };
  const Tensor x = input({40, 40}, i32);
  const Tensor nothing = input({0, 3});
  const Program program = compile(f, {x, x, x, nothing});
  EXPECT_THAT(program(x, x, x, nothing), HasBitsOf(f({x, x, x, nothing})));
  EXPECT_THAT(program(x * 2, x + 1, -x, nothing), HasBitsOf(f({x * 2, x + 1, -x, nothing})));
}

TEST_P(Programs, WhatIsCapturedIsFrozenAndComputedOnce) {
  Tensor weights = cumulative_sum(tensor<float>({1, 1, 1}));
  float scale = 10;
  int first = 1;
  const Tensor x = tensor<float>({0, 1, 2, 3});
  const Program program = compile(
      [&](const Tensors& in) { return Tensors{in[0][slice(first, none)] * scale + weights}; }, {x});
  weights += 100;
  scale = 0;
  first = 0;
  EXPECT_THAT(program(x)[0].to_vector<float>(), ElementsAre(11, 22, 33));
  const int64_t launched = stats(device()).kernels_launched;
  program(x);
  EXPECT_EQ(stats(device()).kernels_launched - launched, 1);
}

TEST_P(Programs, ACapturedGeneratorAdvancesAsIfTheFunctionWereCalled) {
  const auto noise = [](Generator random) {
    return [random](const Tensors&) mutable {
      return Tensors{random.uniform({7}, f32, device()),
                     random.integers(0, 99, {3}, i64, device())};
    };
  };
  Generator recorded(5);
  Generator called(5);
  const Program program = compile(noise(recorded), {});
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(program(), HasBitsOf(noise(called)({})));
    EXPECT_THAT(recorded.uniform({4}, f32, device()),
                HasBitsOf(called.uniform({4}, f32, device())));
  }
}

TEST_P(Programs, AGeneratorMadeInsideStartsAfreshEachTime) {
  const auto f = [](const Tensors&) { return Tensors{Generator(3).uniform({7}, f32, device())}; };
  const Program program = compile(f, {});
  program();
  EXPECT_THAT(program(), HasBitsOf(f({})));
}

TEST_P(Programs, OneMayBeCalledInsideAnother) {
  Generator random(1);
  const Tensor x = input({6});
  const Program inner = compile(
      [&](const Tensors& in) {
        return Tensors{roll(in[0], 2) + x + random.uniform({6}, f32, device())};
      },
      {x});
  const Program outer = compile([&](const Tensors& in) { return inner(inner(in[0] * 2)); }, {x});
  Generator same(1);
  const auto step = [&](const Tensor& y) {
    return roll(y, 2) + x + same.uniform({6}, f32, device());
  };
  for (int i = 0; i < 2; ++i) EXPECT_THAT(outer(x)[0], HasBitsOf(step(step(x * 2))));
}

TEST_P(Programs, OtherInputsAreRefused) {
  const Tensor x = tensor<float>({5, 6, 7});
  Program program = compile([](const Tensors& in) { return Tensors{sum(in[0])}; }, {x});
  EXPECT_THAT([&] { program({x[slice(0, 2)]}); },
              ThrowsMessage<Error>(AllOf(HasSubstr("f32[2]"), HasSubstr("f32[3]"))));
  EXPECT_THAT([&] { program(x.astype(f64)); }, ThrowsMessage<Error>(HasSubstr("f64[3]")));
  EXPECT_THAT([&] { program(x, x); }, ThrowsMessage<Error>(HasSubstr("takes 1 input, not 2")));
  EXPECT_THAT([&] { program(Tensor()); }, ThrowsMessage<Error>(HasSubstr("empty")));
  EXPECT_EQ(program(x)[0].item<float>(), 18);
  EXPECT_THAT([&] { Program()(x); }, ThrowsMessage<Error>(HasSubstr("the program is empty")));
}

TEST_P(Programs, AReplayThatFailsNamesItsLineAndGivesItsInputsBack) {
  Tensor x = ones({300, 300}, f32, device()).eval();
  Tensor y = (x * 2).eval();
  const Program program =
      compile([](const Tensors& in) { return Tensors{in[0].T() + in[1].T()}; }, {x, y});
  set_memory_limit(stats(device()).bytes_in_use, device());
  const auto replay = [&] { x = program(std::move(x), std::move(y))[0]; };
  const std::string place = "replay_test.cc:" + std::to_string(__LINE__ - 1);
  EXPECT_THAT(replay, ThrowsMessage<OutOfMemory>(HasSubstr(place)));
  set_memory_limit(INT64_MAX, device());
  replay();
  EXPECT_EQ(max(x).item<int>(), 3);
}

TEST_P(Programs, ACapturedSliceDoesNotKeepItsBase) {
  const Tensor part = arange(100'000, i32, device()).eval()[slice(7, 9)];
  const Program program = compile([&](const Tensors&) { return Tensors{part * 2}; }, {});
  EXPECT_LT(program.serialize().size(), 2000);
  EXPECT_THAT(program()[0].to_vector<int>(), ElementsAre(14, 16));
}

TEST_P(Programs, ReadingAValueWhileTracingThrowsAtItsLine) {
  Tensor escaped;
  const auto f = [&](const Tensors& in) {
    escaped = in[0] + 1;
    return Tensors{in[0] * sum(in[0]).item<float>()};
  };
  const std::string place = "replay_test.cc:" + std::to_string(__LINE__ - 2);
  EXPECT_THAT([&] { return compile(f, {input({3})}); },
              ThrowsMessage<Error>(AllOf(HasSubstr(place), HasSubstr("compile()"))));
  EXPECT_THROW(escaped.eval(), Error);
  EXPECT_THAT([&] { return compile([&](const Tensors&) { return Tensors{escaped}; }, {}); },
              ThrowsMessage<Error>(HasSubstr("another compile()")));
}

TEST_P(Programs, ABadIndexSpoilsOneOutputOfOneReplay) {
  const Tensor x = tensor<float>({1, 2, 3});
  const auto f = [](const Tensors& in) { return Tensors{take(in[0], in[1]), in[0] * 2}; };
  const std::string place = "replay_test.cc:" + std::to_string(__LINE__ - 1);
  const Program program = compile(f, {x, tensor<int>({0, 0, 0})});
  const Tensors bad = program(x, tensor<int>({0, 3, 1}));
  const Tensors inherited = program(bad[0], tensor<int>({0, 0, 0}));
  EXPECT_THAT(program(x, tensor<int>({2, -3, 1}))[0].to_vector<float>(), ElementsAre(3, 1, 2));
  EXPECT_THAT(bad[1].to_vector<float>(), ElementsAre(2, 4, 6));
  const Program outer = compile(program, {x, tensor<int>({0, 0, 0})});
  for (const Tensor& spoilt : {bad[0], inherited[1], outer(x, tensor<int>({0, 3, 1}))[0]}) {
    EXPECT_THAT([&] { return spoilt.to_vector<float>(); }, ThrowsMessage<Error>(HasSubstr(place)));
  }
}

// Enough launches and replays for a GPU to record them as a CUDA graph.
TEST_P(Programs, ManyStepsReplayRightlyAgainAndAgain) {
  const auto f = [](const Tensors& in) {
    Tensor x = in[0];
    for (int i = 0; i < 4; ++i) x = cumulative_sum(x, i % 2) % 1009;
    return Tensors{x};
  };
  Tensor replayed = input({19, 23}, i64);
  Tensor evaluated = replayed;
  const Program program = compile(f, {replayed});
  for (int i = 0; i < 40; ++i) {
    replayed = program(std::move(replayed))[0];
    evaluated = f({evaluated})[0].to(Device::cpu());
  }
  EXPECT_THAT(replayed, HasBitsOf(evaluated));
}

TEST_P(Programs, ThreadsShareOne) {
  const Tensor offset = tensor<int>({1, 2}) * 2;
  const Program program =
      compile([&](const Tensors& in) { return Tensors{in[0] + offset}; }, {offset});
  Tensors results(4);
  std::vector<std::jthread> threads;
  for (Tensor& result : results) {
    threads.emplace_back([&] {
      result = offset;
      for (int i = 0; i < 499; ++i) result = program(std::move(result))[0];
    });
  }
  threads.clear();
  for (const Tensor& result : results)
    EXPECT_THAT(result.to_vector<int>(), ElementsAre(1000, 2000));
}

}  // namespace
}  // namespace braze::test
