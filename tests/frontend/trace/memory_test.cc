// Ordinary loops take the memory of one step, compute each step once, and stop compiling.
#include <functional>
#include <thread>

#include <future>
#include "absl/cleanup/cleanup.h"
#include "frontend/device/devices.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;

class LoopMemory : public DeviceTest {
 protected:
  // Beyond what is in use now.
  static int64_t peak_of(const std::function<Tensor()>& work) {
    reset_peak_bytes(device());
    const int64_t before = stats(device()).bytes_in_use;
    work().eval();
    return stats(device()).peak_bytes - before;
  }
  static Tensor within(int64_t bytes, const std::function<Tensor()>& work) {
    set_memory_limit(stats(device()).bytes_in_use + bytes, device());
    const absl::Cleanup lift = [] { set_memory_limit(INT64_MAX, device()); };
    return work().eval();
  }
  static int64_t plans_made() { return frontend::open(device()).stats().plans_made; }
  static Tensor batch(int64_t size, float value) {
    return asarray(std::vector<float>(size, value), device());
  }
};
BRAZE_ON_EVERY_DEVICE(LoopMemory);

TEST_P(LoopMemory, UnderALimitAScanStoresNoTransposedCopy) {
  if (device() != Device::cpu()) GTEST_SKIP() << "only a CPU chooses whether to make that copy";
  const Tensor x = input({1024, 1024}, DType::i32, -9, 9);
  const auto sums = [&] { return cumulative_sum(x.T(), 1).astype(DType::i16); };
  EXPECT_THAT(within(3 * kMiB, sums), HasBitsOf(sums()));
}

TEST_P(LoopMemory, APlanTakesAtMostTwiceWhatProgramOrderWould) {
  constexpr int64_t kProduct = 16 * kMiB;
  const Tensor w = input({2048, 8});
  const auto product = [&](int i) { return matmul(w + i, w.T()); };
  const auto expect_peak = [](const Tensor& y, int64_t in_program_order) {
    for (const char* target : {"cpu", "sm_90"}) {
      EXPECT_LE(explain({y}, target).peak_bytes(), 2 * in_program_order + 32 * kMiB) << target;
    }
  };
  Tensor added = zeros({2048, 2048}, f32, device());
  Tensor prepended = added;
  Tensors nearest;
  Tensor twice = zeros({}, f32, device());
  for (int i = 0; i < 40; ++i) added += abs(product(i));
  for (int i = 0; i < 40; ++i) prepended = abs(product(i)) + prepended;
  for (int i = 0; i < 40; ++i) nearest.push_back(argmax(product(i), -1));
  // The second pass has the same products, which must not be kept for it.
  const Tensor rows = input({40, 2048, 8});
  for (int i = 0; i < 80; ++i) twice = sum(abs(matmul(rows[i % 40], w.T()) - twice));
  expect_peak(added, 3 * kProduct);
  expect_peak(prepended, 3 * kProduct);
  expect_peak(concat(nearest), kProduct + kMiB);
  expect_peak(twice, 2 * kProduct);
}

TEST_P(LoopMemory, WhatProgramOrderFitsDoesNotThrow) {
  constexpr int64_t kMatrix = 256 * kKiB;
  const Tensor w = input({256, 8}, f32, 0, 1);
  const auto loop = [](const Tensors& in) {
    Tensor total = zeros({256, 256}, f32, in[0].device());
    for (int i = 0; i < 12; ++i) total += cumulative_sum(matmul(in[0] + i, in[0].T()), 1);
    return Tensors{total};
  };
  const Tensor expected = loop({w})[0].eval();
  const Program program = compile(loop, {w});
  // The total, the product and its scan, and then the scan and both totals.
  constexpr int64_t kLimit = 3 * kMatrix + 32 * kKiB;
  EXPECT_TRUE(allclose(within(kLimit, [&] { return loop({w})[0]; }), expected));
  EXPECT_TRUE(allclose(within(kLimit, [&] { return program(w)[0]; }), expected));
  EXPECT_THROW(within(kMatrix / 2, [&] { return loop({w})[0]; }), OutOfMemory);
}

TEST_P(LoopMemory, TheBoundsCoverEveryAccumulatorAndEveryCollectedResult) {
  const Tensor result = within(2 * kMiB, [] {
    Tensor first = zeros({}, f32, device());
    Tensor second = first;
    Tensors losses;
    for (int i = 0; i < 200; ++i) {
      const Tensor data = batch(kMiB / 4, 2);
      first += sum(data);
      second += max(data * data);
      losses.push_back(mean(data));
    }
    return stack({first, second, sum(stack(losses))});
  });
  EXPECT_THAT(result.to_vector<float>(), ::testing::ElementsAre(100 * kMiB, 800, 400));
  EXPECT_LE(peak_of([] {
              Tensors losses;
              for (int i = 0; i < 80; ++i) losses.push_back(mean(batch(kMiB, 1)));
              return stack(losses);
            }),
            140 * kMiB);
}

TEST_P(LoopMemory, ResultsOfThreadsThatHaveEndedAreBoundedToo) {
  const Tensor total = within(4 * kMiB, [] {
    Tensors losses(40);
    for (Tensor& loss : losses) std::thread([&loss] { loss = mean(batch(kMiB / 4, 1)); }).join();
    return sum(stack(losses));
  });
  EXPECT_EQ(total.item<float>(), 40);
}

TEST_P(LoopMemory, VeryManySmallResultsAreEvaluatedInGroups) {
  const Tensor x = input({4});
  Tensors results;
  int64_t plans = 0;
  for (int i = 0; i < 40'000; ++i) {
    if (i == 20'000) plans = plans_made();
    results.push_back(x + i);
  }
  EXPECT_EQ(plans_made(), plans);
  EXPECT_EQ(explain({results[20'000]}).kernel_count(), 0);
  EXPECT_THAT(results[20'000], HasBitsOf(x + 20'000));
}

TEST_P(LoopMemory, ASolverComputesEachStepOnceAndKeepsNoOldStates) {
  constexpr int64_t kState = 512 * 512 * 4;
  const Tensor a = (input({512, 512}) / 64).eval();
  const auto solve = [&](int steps) {
    Tensor x = zeros_like(a);
    Tensor r = (a * 2).eval();
    Tensor p = r;
    for (int i = 0; i < steps; ++i) {
      const Tensor product = matmul(a, p);
      const Tensor rate = 1 / (1 + sum(product * product));
      x += rate * p;
      r = r - rate * product;
      p = r + (sum(r * r).item<float>() > 0 ? 0.5 : 0.25) * p;
    }
    return x;
  };
  solve(20).eval();
  const int64_t calls = stats(device()).library_calls;
  const int64_t plans = plans_made();
  EXPECT_LE(peak_of([&] { return solve(100); }), 12 * kState);
  EXPECT_LE(stats(device()).library_calls - calls, 101);
  EXPECT_LE(plans_made() - plans, 4);
}

TEST_P(LoopMemory, AStepsTemporariesAreNotStored) {
  Tensor u = input({64});
  for (int i = 0; i < 8; ++i) {
    const Tensor change = roll(u, 1) - u;
    u = u + 0.25 * change;
    const Tensor residual = max(u);
    if (i > 2) {
      EXPECT_EQ(explain({residual}).bytes_moved(), 2 * 64 * 4 + 4) << i;
    }
    residual.eval();
  }
}

TEST_P(LoopMemory, AFewRowsOfALargeLazyTensorAreAllThatIsComputed) {
  // Their products are exact, so differences of those do not depend on the order of the sums.
  const Tensor points = (floor(input({4000, 8}, f32, 0, 16)) / 16).eval();
  const Tensor rows = tensor<int>({7, -1, 7});
  const std::vector<std::function<Tensor(const Tensor&)>> matrices = {
      [&](const Tensor& p) { return abs(p[{slice(), slice(0, 1)}] - points[{slice(), 0}]); },
      [&](const Tensor& p) { return sqrt(sum(square(p[{slice(), newaxis}] - points), -1)); },
      [&](const Tensor& p) { return nn::softmax(matmul(p, points.T())); },
      [&](const Tensor& p) { return diff(flip(roll(matmul(p, points.T()), 3, 1), 1)); },
      [&](const Tensor& p) {
        return reshape(pad(matmul(p, points.T()), {{0, 0}, {1, 3}}), {-1, 4, 1001});
      },
      [&](const Tensor& p) { return concat({matmul(stack({p, p * 2}), points.T())[1], p}, 1); },
      [&](const Tensor& p) { return sort(cumulative_sum(matmul(points, p.T()).T(), 1)); }};
  for (const auto& matrix_of : matrices) {
    const Tensor expected = matrix_of(points[tensor<int>({0, 1, 2, 7, -1, 7})].eval()).eval();
    const Tensor found = within(4 * kMiB, [&] {
      const Tensor matrix = matrix_of(points);
      return concat({matrix[slice(0, 1)].eval(), matrix[1].eval()[newaxis],
                     matrix[slice(2, 3)].eval(), matrix[rows].eval()});
    });
    EXPECT_TRUE(allclose(found, expected, 1e-4));
  }
  const Tensor sums = cumulative_sum(matmul(points[slice(0, 300)], points.T()), 1);
  EXPECT_THAT((sums[{slice(5, 1, -2), slice(10, 20)}]), IsWithin(1e-5));
}

TEST_P(LoopMemory, OneElementOfEachOfManyLazyTensorsStoresNone) {
  const Tensor x = input({kMiB / 4});
  Tensors lazy(150);
  for (int i = 0; i < 150; ++i) lazy[i] = x * i;
  Tensor total = zeros({}, f32, device());
  for (const Tensor& each : lazy) total += each[7];
  EXPECT_LT(explain({total}).peak_bytes(), kMiB);
}

TEST_P(LoopMemory, BatchesThatAnotherThreadPreparesAreBoundedToo) {
  EXPECT_LE(peak_of([] {
              Tensor total = zeros({}, f32, device());
              for (int i = 0; i < 80; ++i)
                total += sum(std::async([] { return batch(kMiB, 1) * 2; }).get());
              return total;
            }),
            140 * kMiB);
}

TEST_P(LoopMemory, AChangeInPlaceLeavesAReaderOfBorrowedMemoryPending) {
  if (on_gpu()) GTEST_SKIP() << "the memory is the host's";
  float memory = 0;
  Tensor table = ones({kMiB}, f32, device()).eval();
  const Tensor reader = sum(borrow(&memory, {1}, device()) * table);
  table.set(0, 5).eval();
  memory = 1;
  EXPECT_EQ(reader.item<float>(), kMiB);
}

TEST_P(LoopMemory, SetsAndReadsWorkInPlace) {
  Tensor table = reshape(arange(512 * 512, f32, device()), {512, 512}).eval();
  Tensor total = zeros({}, f32, device());
  const auto swap_rows = [&](int i, bool reads) {
    const Tensor first = table[i];
    total += first[0];
    table.set(i, table[511 - i]);
    table.set(511 - i, first);
    if (reads) {
      EXPECT_EQ((table[{i, 1}].item<float>()), (511 - i) * 512 + 1);
    }
  };
  EXPECT_LE(peak_of([&] {
              for (int i = 0; i < 256; ++i) swap_rows(i, i >= 200);
              return total + table[{0, 0}];
            }),
            128 * kKiB);
  EXPECT_EQ(total.item<float>(), 512 * (255 * 128));
  EXPECT_THAT(table, HasBitsOf(flip(reshape(arange(512 * 512, f32, device()), {512, 512}), 0)));
}

TEST_P(LoopMemory, EinsumKeepsItsIntermediatesSmall) {
  std::string subscripts;
  Tensors operands;
  for (int i = 0; i < 8; ++i) {
    const auto letter = [](char first, int number) {
      return static_cast<char>(first + number % 8);
    };
    subscripts += {letter('a', i), letter('A', i), letter('a', i + 1), ',', letter('A', i), ','};
    operands.push_back(full({64, 2, 64}, 1.0 / 64, f32, device()).eval());
    operands.push_back(tensor<float>({0.25, 0.75}));
  }
  subscripts.pop_back();
  const Tensor ring = einsum(subscripts + "->", operands);
  EXPECT_LE(explain({ring}).peak_bytes(), 256 * kKiB);
  EXPECT_EQ(ring.item<float>(), 1);
}

// With many layers, one step is deeper than pending work may be.
TEST_P(LoopMemory, ATrainingLoopStopsPlanning) {
  for (const int layers : {2, 70}) {
    const Tensor x = input({24, 16});
    Tensors weights;
    Tensors momenta(layers, zeros({16, 16}, f32, device()));
    for (int i = 0; i < layers; ++i) weights.push_back(input({16, 16}, f32, -0.4, 0.4));
    Tensors losses;
    const int steps = layers == 2 ? 400 : 12;
    int64_t plans = 0;
    for (int step = 0; step < steps; ++step) {
      if (step == steps / 2) plans = plans_made();
      Tensors h = {x};
      for (const Tensor& w : weights) h.push_back(tanh(matmul(h.back(), w) * 1.1 + 0.1));
      losses.push_back(mean(square(h.back())));
      Tensor gradient = h.back();
      for (int i = layers; i-- > 0;) {
        gradient = gradient * (1 - h[i + 1] * h[i + 1]) * 0.9;
        momenta[i] = 0.9 * momenta[i] + matmul(h[i].T(), gradient);
        gradient = matmul(gradient, weights[i].T());
        weights[i] -= 1e-3 * momenta[i];
      }
    }
    EXPECT_EQ(plans_made(), plans) << layers;
    EXPECT_LT(losses.back().item<float>(), losses.front().item<float>());
  }
}

TEST_P(LoopMemory, ADroppedResultOfADecompositionIsNotKeptForItsSibling) {
  const Tensor a = input({2000, 8});
  const int64_t before = stats(device()).bytes_in_use;
  Tensor kept;
  {
    const auto [u, s, vh] = linalg::svd(a);
    s.eval();
    kept = vh;
  }
  EXPECT_LE(stats(device()).bytes_in_use - before, 512);
}

}  // namespace
}  // namespace braze::test
