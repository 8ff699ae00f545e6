// Loops that never evaluate, and updates that look like writes in place.
#include <pthread.h>

#include "absl/cleanup/cleanup.h"
#include "frontend/device/devices.h"
#include "frontend/trace/auto_eval.h"
#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::Each;
using ::testing::ElementsAre;

class Loops : public DeviceTest {
 protected:
  // Counts kernels from the disk cache too, so that a warm cache hides nothing.
  static int64_t kernels_loaded() {
    return stats(device()).kernels_compiled + stats(device()).disk_cache_hits;
  }
  static int64_t start_measuring_memory() {
    reset_peak_bytes(device());
    return stats(device()).bytes_in_use;
  }
};
BRAZE_ON_EVERY_DEVICE(Loops);

void on_a_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{256} << 10);
  const auto run = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
}

TEST_P(Loops, AMillionStepsStopCompilingAndKeepNothing) {
  on_a_small_stack([] {
    Tensor x = tensor<int>({0, 1});
    const int64_t in_use = start_measuring_memory();
    int64_t kernels = 0;
    for (int step = 0; step < 1'000'000; ++step) {
      if (step == 3000) kernels = kernels_loaded();
      x = x + 1;
    }
    EXPECT_EQ(kernels_loaded(), kernels);
    EXPECT_LE(stats(device()).peak_bytes - in_use, 1024);
    EXPECT_THAT(x.to_vector<int>(), ElementsAre(1'000'000, 1'000'001));
  });
}

TEST_P(Loops, AChainOfExplicitLoopsIsEvaluatedAsItGrows) {
  constexpr int kCalls = 3000;
  const auto step = [](const Tensor& /*i*/, const Tensors& s) {
    return Tensors{s[0] + 1, s[1] + s[0]};
  };
  Tensors state = {tensor<int>({0}), tensor<int>({0})};
  int64_t plans = 0;
  for (int call = 0; call < kCalls; ++call) {
    if (call == kCalls / 2) plans = frontend::open(device()).stats().plans_made;
    state = fori_loop(0, 2, step, state);
    ASSERT_LE(frontend::node_of(state[1]).depth, frontend::kFlushDepth) << call;
  }
  EXPECT_EQ(frontend::open(device()).stats().plans_made, plans);
  EXPECT_EQ(state[0].item<int>(), 2 * kCalls);
  EXPECT_EQ(state[1].item<int>(), kCalls * (2 * kCalls - 1));
}

TEST_P(Loops, AChainOfScansDoesNotPinItsSequences) {
  constexpr int64_t kLength = 1 << 16;
  constexpr int64_t kBytes = 4 * kLength * sizeof(float);
  const auto add = [](const Tensors& s, const Tensors& x) { return Scanned{{s[0] + x[0]}, {}}; };
  Tensors total = {zeros({kLength}, f32, device())};
  const int64_t in_use = start_measuring_memory();
  for (int call = 0; call < 240; ++call)
    total = scan(add, total, {full({4, kLength}, call, f32, device()).eval()}).state;
  EXPECT_THAT(total[0].to_vector<float>(), Each(2 * 240 * 239));
  EXPECT_LE(stats(device()).peak_bytes - in_use, 160 * kBytes);
}

TEST_P(Loops, ALongChainIsDroppedWithoutRecursion) {
  on_a_small_stack([] {
    const auto f = [](const Tensors& in) {
      Tensor x = in[0];
      for (int step = 0; step < 100'000; ++step) x = x + 1;
      return in;
    };
    EXPECT_EQ(compile(f, {tensor<int>({0})})(tensor<int>({4}))[0].item<int>(), 4);
  });
}

TEST_P(Loops, ReadingALossEachStepDoesNotRecomputeTheState) {
  Tensor state = tensor<int64_t>({0, 1});
  int64_t kernels = 0;
  for (int step = 1; step <= 2000; ++step) {
    if (step == 10) kernels = kernels_loaded();
    state = state + 3;
    ASSERT_EQ(sum(state * 2).item<int64_t>(), 12 * step + 2);
  }
  EXPECT_EQ(kernels_loaded(), kernels);
}

TEST_P(Loops, NewScalarsCompileNothing) {
  Tensor x = (tensor<float>({0, 1}) + 0.F).eval();
  const int64_t kernels = kernels_loaded();
  for (int t = 0; t < 1000; ++t) x = (x + static_cast<float>(t)).eval();
  EXPECT_LE(kernels_loaded() - kernels, 1);
  EXPECT_THAT(x.to_vector<float>(), ElementsAre(499500, 499501));
}

TEST_P(Loops, AThousandLengthsShareAFewKernels) {
  for (const int spacing : {1, 211}) {
    const std::vector<float> ones(size_t{1000} * spacing, 1);
    const int64_t kernels = kernels_loaded();
    for (int length = spacing; length <= 1000 * spacing; length += spacing) {
      ASSERT_EQ(sum(asarray(ones.data(), {length}, device()) * 3 - 1).item<float>(), 2 * length);
    }
    EXPECT_LE(kernels_loaded() - kernels, 8) << spacing;
  }
}

TEST_P(Loops, AccumulatingDoesNotPinItsOperands) {
  constexpr int64_t kLength = 1 << 18;
  set_memory_limit(stats(device()).bytes_in_use + 10 * kLength * 4, device());
  const absl::Cleanup lift = [] { set_memory_limit(INT64_MAX, device()); };
  Tensor total = zeros({kLength}, f32, device());
  for (int i = 0; i < 200; ++i) total += full({kLength}, i, f32, device()).eval();
  EXPECT_THAT(total.to_vector<float>(), Each(19900));
}

TEST_P(Loops, AStencilHoldsTwoBuffers) {
  constexpr int kSide = 300;
  constexpr int kSteps = 400;
  const auto relax = [](Tensor& u) {
    const Slice in(1, -1);
    u.set({in, in}, (u[{slice(0, -2), in}] + u[{slice(2, none), in}] + u[{in, slice(0, -2)}] +
                     u[{in, slice(2, none)}]) *
                        0.25);
  };
  Tensor lazy = input({kSide, kSide});
  Tensor eager = (lazy * 1).to(Device::cpu()).eval();
  for (int step = 0; step < kSteps; ++step) {
    relax(eager);
    eager.eval();
  }
  const int64_t in_use = start_measuring_memory();
  const int64_t launched = stats(device()).kernels_launched;
  for (int step = 0; step < kSteps; ++step) relax(lazy);
  lazy.eval();
  EXPECT_LE(stats(device()).peak_bytes - in_use, kSide * kSide * 4 + 256);
  EXPECT_LE(stats(device()).kernels_launched - launched, kSteps);
  EXPECT_THAT(lazy, HasBitsOf(eager));
}

TEST_P(Loops, SettingOneRowCostsTheRow) {
  Tensor table = zeros({512, 512}, f32, device()).eval();
  const int64_t in_use = start_measuring_memory();
  int64_t kernels = 0;
  for (int row = 0; row < 512; ++row) {
    if (row == 8) kernels = kernels_loaded();
    table.set(row, row).eval();
  }
  EXPECT_EQ(stats(device()).peak_bytes, in_use);
  EXPECT_EQ(kernels_loaded(), kernels);
  EXPECT_EQ(sum(table[{slice(), 7}]).item<int>(), 511 * 256);
}

TEST_P(Loops, OverlappingUpdatesReadTheOldValues) {
  for (const int side : {2, 1024}) {
    const auto fresh = [&] {
      return reshape(arange(side * side, i32, device()), {side, side}).eval();
    };
    const Tensor old = fresh();
    Tensor x = fresh();
    x += x.T();
    EXPECT_THAT(x, HasBitsOf(old + old.T()));
    x = fresh();
    x.set(slice(1, none), x[slice(1, none)] + x[slice(none, -1)]);
    EXPECT_THAT(x,
                HasBitsOf(concat({old[slice(0, 1)], old[slice(1, none)] + old[slice(none, -1)]})));
    x = fresh();
    x.set(slice(), x[roll(arange(side, i64, device()), 1)]);
    EXPECT_THAT(x, HasBitsOf(roll(old, 1, 0)));
  }
}

TEST_P(Loops, APendingReaderDoesNotSeeALaterWrite) {
  Tensor x = tensor<int>({3, 4, 5});
  const Tensor y = x * 2;
  x.set(1, 100).eval();
  EXPECT_THAT(y.to_vector<int>(), ElementsAre(6, 8, 10));
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(3, 100, 5));
}

}  // namespace
}  // namespace braze::test
