// The caches, the memory limit and threads, as a user meets them.
#include <xmmintrin.h>

#include <limits>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "frontend/device/devices.h"
#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using ::testing::ElementsAre;

class Running : public DeviceTest {
 protected:
  static runtime::DeviceStats counts() { return frontend::open(device()).stats(); }

  // Allows this many more bytes until the end of the scope.
  [[nodiscard]] static auto allow(int64_t bytes) {
    set_memory_limit(stats(device()).bytes_in_use + bytes, device());
    return absl::Cleanup([] { set_memory_limit(std::numeric_limits<int64_t>::max(), device()); });
  }

  static void on_threads(int count, const std::function<void(int)>& work) {
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  }
};
BRAZE_ON_EVERY_DEVICE(Running);

TEST_P(Running, ACachedKernelSeesNewScalars) {
  const Tensor x = tensor<float>({-8, 2, 8});
  EXPECT_THAT(clip(x, -1.0, 1.0).to_vector<float>(), ElementsAre(-1, 1, 1));
  EXPECT_THAT(clip(x, -3.0, 3.0).to_vector<float>(), ElementsAre(-3, 2, 3));
  EXPECT_THAT(clip(x, -5.0, 5.0).to_vector<float>(), ElementsAre(-5, 2, 5));
}

TEST_P(Running, NewScalarsPlanAndCompileNothing) {
  Tensor x = tensor<float>({0, 1});
  runtime::DeviceStats warm;
  for (int t = 0; t < 1000; ++t) {
    if (t == 5) warm = counts();
    x = x + static_cast<float>(t);
    x.eval();
  }
  EXPECT_THAT(x.to_vector<float>(), ElementsAre(499500, 499501));
  EXPECT_EQ(counts().plans_made, warm.plans_made);
  EXPECT_EQ(counts().kernels_compiled, warm.kernels_compiled);
  EXPECT_EQ(counts().bytes_in_use, warm.bytes_in_use);
}

TEST_P(Running, IdleMemoryIsNotOutOfMemory) {
  const auto limit = allow(4'000'000);
  ones({500'000}, DType::f32, device()).eval();
  EXPECT_EQ(sum(ones({800'000}, DType::f32, device()).eval()).item<float>(), 800'000);
}

TEST_P(Running, OutOfMemoryLeavesEveryTensorValid) {
  Tensor x = ones({1000}, DType::f32, device()).eval();
  x += 1;  // may overwrite its input, but only once the run has all of its memory
  const Tensor large = x[{slice(), newaxis}] * x;
  {
    const auto limit = allow(100'000);
    EXPECT_THROW(eval({x, large}), OutOfMemory);
    EXPECT_EQ(sum(x).item<float>(), 2000);
  }
  EXPECT_EQ(sum(large.eval()).item<float>(), 4'000'000);
}

TEST_P(Running, ThreadsShareTensorsKernelsAndLibraryHandles) {
  const Tensor a = (eye(64, DType::f32, device()) * 2).eval();
  on_threads(4, [&](int thread) {
    const int k = thread + 3;
    for (int round = 0; round < 250; ++round) {
      ASSERT_EQ(sum(matmul(a * k, a)).item<float>(), 64 * 4 * k);
    }
  });
}

TEST_P(Running, ThreadsThatNeedOneKernelLoadItOnce) {
  const Tensor x = tensor<int16_t>({1, 2, 3, 4, 5});
  const auto loaded = [] { return counts().kernels_compiled + counts().disk_cache_hits; };
  const int64_t before = loaded();
  on_threads(8, [&](int /*thread*/) {
    EXPECT_THAT(((x ^ (x * x)) | (x - 7)).to_vector<int16_t>(), ElementsAre(-6, -1, -2, -3, -2));
  });
  EXPECT_LE(loaded(), before + 1);
}

TEST_P(Running, ThreadsMayRunLargeKernelsAtOnce) {
  const Tensor x = arange(1 << 20, DType::i64, device()).eval();
  on_threads(3, [&](int thread) {
    for (int64_t step = 0; step < 10; ++step) {
      const int64_t offset = 10 * thread + step;
      ASSERT_EQ(sum((x + offset).eval() - x).item<int64_t>(), offset << 20);
    }
  });
}

TEST_P(Running, KernelsNeitherChangeNorFollowTheHostsFloatingPointMode) {
  const Tensor tiny = tensor<float>({2e-38F});
  const unsigned standard = _mm_getcsr();
  const unsigned flushing = standard | _MM_FLUSH_ZERO_ON;
  EXPECT_EQ((tiny / 4).item<float>(), 2e-38F / 4);
  EXPECT_EQ(_mm_getcsr() & ~_MM_EXCEPT_MASK, standard & ~_MM_EXCEPT_MASK);

  _mm_setcsr(flushing);
  const Tensor quarter = (tiny / 4).eval();
  const unsigned after = _mm_getcsr();
  _mm_setcsr(standard);
  EXPECT_EQ(quarter.item<float>(), 2e-38F / 4);
  EXPECT_EQ(after & ~_MM_EXCEPT_MASK, flushing & ~_MM_EXCEPT_MASK);
}

}  // namespace
}  // namespace braze::test
