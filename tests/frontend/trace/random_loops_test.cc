// Random loops, left to evaluate themselves, against the same loops with every statement evaluated.
#include <random>

#include "absl/cleanup/cleanup.h"

#include <functional>
#include "tests/support/device_test.h"

namespace braze::test {
namespace {

BRAZE_DEVICE_SUITE(RandomLoops);

constexpr int kRows = 128;
constexpr int kColumns = 640;  // so that a row is set in place
constexpr int64_t kMatrixBytes = int64_t{kRows} * kColumns * 4;
constexpr int kCollected = 8;
constexpr int64_t kScalarBytes = 4096;  // of the small values that pending work may hold

// Its values are integers, or small whole floats, so every order of evaluation gives the same.
class RandomLoop {
 public:
  enum class Statement : uint8_t {
    kAdvance,
    kAccumulate,
    kBatch,
    kSet,
    kSwap,
    kRead,
    kChunk,
    kMask,
    kCollect,
    kCount
  };

  RandomLoop(uint32_t seed, Device device) : device_(device) {
    std::mt19937 random(seed);
    for (size_t left = 3 + random() % 4; left > 0; --left) {
      body_.push_back(static_cast<Statement>(random() % static_cast<int>(Statement::kCount)));
    }
  }

  std::vector<int64_t> run(int steps, bool is_eager,
                           const std::function<void(int)>& after_step = {}) {
    is_eager_ = is_eager;
    state_ =
        (reshape(arange(kRows * kColumns, DType::i32, device_), {kRows, kColumns}) % 13).eval();
    total_ = zeros_like(state_).eval();
    count_ = zeros({}, DType::i64, device_);
    collected_.assign(kCollected, count_);
    read_ = 0;
    for (int step = 0; step < steps; ++step) {
      for (const Statement statement : body_) execute(statement, step);
      if (after_step) after_step(step);
    }
    std::vector<int64_t> results = {read_};
    for (const Tensor& result : {state_, total_, count_, stack(collected_)})
      results.push_back(sum(result).item<int64_t>());
    state_ = total_ = count_ = {};
    collected_.clear();
    return results;
  }

 private:
  [[nodiscard]] Tensor now(const Tensor& x) const { return is_eager_ ? x.eval() : x; }

  void execute(Statement statement, int step) {
    const int row = step * 7 % kRows;
    switch (statement) {
      case Statement::kAdvance:
        state_ = now(now(now(roll(state_, 1, 0)) + now(roll(state_, 1, 1))) % 13);
        break;
      case Statement::kAccumulate:
        total_ = now(state_ + total_);
        break;
      case Statement::kBatch: {
        const Tensor batch = asarray(std::vector<int>(size_t{kRows} * kColumns, step), device_);
        count_ = now(count_ + now(sum(batch)));
        total_ = now(total_ + now(max(batch)));
        break;
      }
      case Statement::kSet:
        state_ = now(state_.set(row, step % 13));
        count_ = now(count_ + now(sum(state_[row])));
        break;
      case Statement::kSwap: {
        const Tensor first = now(total_[row]);
        total_ = now(total_.set(row, total_[kRows - 1 - row]));
        total_ = now(total_.set(kRows - 1 - row, first));
        break;
      }
      case Statement::kRead:
        read_ += max(state_).item<int64_t>() + state_[{row, 3}].item<int64_t>();
        break;
      case Statement::kChunk: {
        const Tensor floats = now(state_.astype(DType::f32));
        const Tensor product =
            now(matmul(floats[slice(step % 4 * 32, step % 4 * 32 + 32)], floats.T()));
        count_ = now(count_ + now(sum(argmax(product, -1))));
        break;
      }
      case Statement::kMask:
        // The same number of elements in each step, since each new shape needs a plan.
        count_ = now(count_ +
                     now(sum(state_[row][arange(kColumns, DType::i32, device_) % 4 == step % 4])));
        break;
      case Statement::kCollect:
        collected_[step % kCollected] = now(sum(now(state_ * 3)));
        break;
      case Statement::kCount:
        break;
    }
  }

  Device device_;
  std::vector<Statement> body_;
  bool is_eager_ = false;
  Tensor state_;
  Tensor total_;
  Tensor count_;
  Tensors collected_;
  int64_t read_ = 0;
};

struct Measured {
  std::vector<int64_t> results;
  int64_t peak = 0;
};

Measured measure(RandomLoop& loop, int steps, bool is_eager, Device device, int64_t limit = 0) {
  reset_peak_bytes(device);
  const Stats before = stats(device);
  if (limit > 0) set_memory_limit(before.bytes_in_use + limit, device);
  const absl::Cleanup lift = [device] { set_memory_limit(INT64_MAX, device); };
  std::vector<int64_t> results = loop.run(steps, is_eager);
  const Stats after = stats(device);
  return {std::move(results), after.peak_bytes - before.bytes_in_use};
}

TEST_P(RandomLoops, GiveTheValuesOfProgramOrderInItsMemory) {
  constexpr int kSteps = 24;
  for (uint32_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    RandomLoop loop(seed, device());
    const Measured eager = measure(loop, kSteps, /*is_eager=*/true, device());
    const Measured lazy = measure(loop, kSteps, /*is_eager=*/false, device());
    EXPECT_EQ(lazy.results, eager.results);
    // Besides a plan's allowance, pending work may keep each batch.
    EXPECT_LE(lazy.peak, 2 * eager.peak + (32 << 20) + kSteps * kMatrixBytes);
    EXPECT_EQ(
        measure(loop, kSteps, /*is_eager=*/false, device(), eager.peak + kScalarBytes).results,
        eager.results);
  }
}

// The limit is ample, and only scales the bounds on pending work to these small tensors.
TEST_P(RandomLoops, TakeNoMoreMemoryOrKernelsForTenTimesTheSteps) {
  constexpr int kSteps = 1200;
  set_memory_limit(stats(device()).bytes_in_use + (64 << 20), device());
  const absl::Cleanup lift = [] { set_memory_limit(INT64_MAX, device()); };
  for (uint32_t seed = 100; seed < 102; ++seed) {
    SCOPED_TRACE(seed);
    reset_peak_bytes(device());
    std::vector<Stats> seen;
    RandomLoop(seed, device()).run(10 * kSteps, /*is_eager=*/false, [&](int step) {
      if (step % kSteps == kSteps - 1) seen.push_back(stats(device()));
    });
    EXPECT_EQ(seen.back().peak_bytes, seen.front().peak_bytes);
    EXPECT_EQ(seen.back().kernels_compiled, seen.front().kernels_compiled);
    EXPECT_EQ(seen.back().disk_cache_hits, seen.front().disk_cache_hits);
  }
}

}  // namespace
}  // namespace braze::test
