// A plan that keeps coming back is recorded by a GPU, and has to behave as it did at first.
#include <dlfcn.h>

#include <thread>

#include "support/own_threads.h"
#include "tests/support/device_test.h"
#include "tests/support/errors.h"

namespace braze::test {
namespace {

using enum DType;

constexpr int kWarmRuns = 40;

BRAZE_DEVICE_SUITE(WarmPlans);

TEST_P(WarmPlans, LibraryCallsReadEachRunsValues) {
  const Tensor weights = (input({96, 96}, f64) + 30 * eye(96, f64, device())).eval();
  const auto layers = [&](const Tensors& in) {
    const Tensor hidden = tanh(matmul(in[0], weights) / 30);
    return Tensors{linalg::solve(weights, matmul(hidden - mean(hidden), weights))};
  };
  const Tensors starts = {input({96, 96}, f64), input({96, 96}, f64)};
  const Program program = compile(layers, {starts[0]});
  const Tensors expected = {program(starts[0])[0].eval(), program(starts[1])[0].eval()};
  for (int run = 0; run < kWarmRuns; ++run) {
    const Tensor x = (starts[run % 3 / 2] * 1).eval();
    ASSERT_THAT(program(x)[0], HasBitsOf(expected[run % 3 / 2])) << run;
  }
}

TEST_P(WarmPlans, AFaultBelongsOnlyToTheRunThatRaisedIt) {
  const Tensor table = input({50, 300});
  const auto look_up = [&](const Tensors& in) {
    Tensor x = table[in[0]];
    for (int i = 0; i < 5; ++i) x = cumulative_sum(x - mean(x), i % 2);
    return Tensors{sum(x)};
  };
  const auto is_bad = [](int run) { return run % 13 == 12; };
  const Program program = compile(look_up, {tensor<int>({0, 1})});
  for (int run = 0; run < kWarmRuns; ++run) {
    const Tensor before = program(tensor<int>({3, 4}))[0].eval();
    const Tensor result = program(tensor<int>({3, is_bad(run) ? 50 : 4}))[0].eval();
    const Tensor after = program(tensor<int>({3, 4}))[0].eval();
    ASSERT_EQ(before.item<float>(), after.item<float>());
    if (is_bad(run)) {
      EXPECT_REFUSED(result.item<float>(), "out of range");
    } else {
      EXPECT_EQ(result.item<float>(), after.item<float>());
    }
  }
}

// The solution is never read, and the quotient has no kernel of its own.
TEST_P(WarmPlans, ASolverThatReadsItsResidualTakesThreeKernelsAndFlatMemory) {
  Tensor r = input({1 << 20});
  Tensor x = zeros_like(r).eval();
  Tensor p = r;
  Tensor squares = sum(r * r);
  Stats before;
  for (int step = 0; step < 30 && squares.item<float>() >= 0; ++step) {
    if (step == 10) before = stats(device());
    const Tensor ap = 3 * p - roll(p, 1) - roll(p, -1);
    const Tensor alpha = squares / sum(p * ap);
    x += alpha * p;
    r -= alpha * ap;
    const Tensor next = sum(r * r);
    p = r + next / squares * p;
    squares = next;
  }
  EXPECT_LE(explain({squares}, "sm_90").kernel_count(), 3);
  EXPECT_LE(stats(device()).bytes_in_use, before.bytes_in_use + 2 * (4 << 20) + 4096);
}

TEST_P(WarmPlans, AWhileLoopMayCallALibrary) {
  const Tensor half = (eye(128, f64, device()) / 2).eval();
  const auto is_large = [](const Tensors& s) { return max(s[0]) > 1; };
  const auto halve = [&](const Tensors& s) { return Tensors{matmul(s[0], half), s[1] + 1}; };
  for (int steps = 0; steps < 12; ++steps) {
    const Tensor x = full({128, 128}, 1 << steps, f64, device()).eval();
    EXPECT_EQ(while_loop(is_large, halve, {x, zeros({}, i32, device())})[1].item<int>(), steps);
  }
}

TEST_P(WarmPlans, ThreadsThatKeepReadingScalarsGetTheirOwn) {
  const auto read_many = [](int first) {
    for (int i = first; i < first + 100; ++i) {
      const Tensor x = full({3}, i, i16, device());
      ASSERT_EQ(x.to_vector<int16_t>(), std::vector<int16_t>(3, static_cast<int16_t>(i)));
      ASSERT_EQ(sum(x).item<int64_t>(), 3 * i);
    }
  };
  const std::jthread other(read_many, 1000);
  read_many(0);
}

TEST_P(WarmPlans, OnlyAThreadOfTheApplicationKeepsLibraryCallsFromBeingCaptured) {
  if (default_device() == Device::opencl()) GTEST_SKIP() << "its drivers have threads of their own";
  if (dlsym(RTLD_DEFAULT, "__tsan_init") != nullptr)
    GTEST_SKIP() << "the sanitizer has a thread of its own";
  eval({matmul(input({300, 300}), input({300, 300})), exp(input({1 << 20}))});
  EXPECT_TRUE(support::is_only_application_thread());
  std::jthread([] { EXPECT_FALSE(support::is_only_application_thread()); }).join();
}

}  // namespace
}  // namespace braze::test
