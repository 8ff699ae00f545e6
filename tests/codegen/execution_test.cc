// Memory accesses, control flow and exchanges between threads, against plain C++.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <numeric>

#include "tests/codegen/backend_fixture.h"

namespace braze::test {
namespace {

using ir::Bits;
using ir::Code;
using ir::DType;
using ir::kNoValue;
using ir::Op;
using ir::Space;
using ir::Value;

BRAZE_BACKEND_SUITE(Execution, BRAZE_CPU_RUNNERS, BRAZE_GPU_RUNNERS);
BRAZE_BACKEND_SUITE(GpuExecution, BRAZE_GPU_RUNNERS);

Elements tabulate(int64_t count, const std::function<Bits(int64_t)>& element) {
  Elements elements(count);
  for (int64_t i = 0; i < count; ++i) elements[i] = element(i);
  return elements;
}

Elements pattern(DType dtype, int64_t count) {
  return tabulate(count, [&](int64_t i) {
    return ir::from_int(dtype == DType::kBool ? i % 3 : 37 * i - 1000, dtype);
  });
}

// Thread i touches element start + i * stride if first <= i < last.
struct Walk {
  int start;
  int stride;
  int first;
  int last;
};

TEST_P(Execution, AccessesFollowTheirStridesAndMasks) {
  constexpr int kThreads = 64;
  constexpr int kLength = 200;
  const std::vector<Walk> walks = {
      {3, 1, 0, 64},  {-5, 1, 5, 41}, {70, -1, 0, 64}, {40, -1, 2, 41},    {1, 3, 0, 64},
      {-6, 3, 2, 50}, {9, 0, 0, 64},  {9, 0, 19, 20},  {1 << 30, 1, 0, 0}, {1 << 30, 0, 0, 0}};
  for (const DType dtype : {DType::kBool, DType::kI8, DType::kBF16, DType::kF32, DType::kI64}) {
    KernelBuilder builder(warp_size());
    const int source = builder.input(dtype);
    const Value i = builder.position();
    const Elements data = pattern(dtype, kLength);
    std::vector<Elements> arguments = {data};
    std::vector<Elements> expected = arguments;
    for (const Walk& walk : walks) {
      Value index = builder.index(Op::kMultiply, i, builder.integer(walk.stride));
      if (dtype == DType::kI64) index = builder.convert(index, DType::kI64);
      Value mask = kNoValue;
      if (walk.last < kThreads) {
        const Value started = builder.compute(Op::kLessEqual, {builder.integer(walk.first), i});
        mask = builder.compute(
            Op::kAnd, {started, builder.compute(Op::kLess, {i, builder.integer(walk.last)})});
      }
      const Value value = builder.load({source, index, mask, walk.start});
      builder.store({builder.output(dtype), i}, {value});
      builder.store({builder.output(dtype), index, mask, walk.start}, {value});
      Elements loaded(kThreads, 0);
      Elements stored(kLength, 1);
      arguments.insert(arguments.end(), {Elements(kThreads, 1), stored});
      for (int t = walk.first; t < walk.last; ++t) {
        loaded[t] = stored[walk.start + t * walk.stride] = data[walk.start + t * walk.stride];
      }
      expected.insert(expected.end(), {loaded, stored});
    }
    if (!run(builder.kernel, kThreads / warp_size(), arguments)) continue;
    for (size_t k = 0; k < expected.size(); ++k) {
      EXPECT_EQ(arguments[k], expected[k]) << ir::name(dtype) << " argument " << k;
    }
  }
}

TEST_P(Execution, EachThreadLoadsItsOwnNeighbours) {
  constexpr int kThreads = 32;
  constexpr int kActive = 27;
  constexpr int kStride = 31;  // also the count, which makes bundles of 16, 8 and 4
  for (const DType dtype : {DType::kBool, DType::kBF16, DType::kF32, DType::kI64}) {
    KernelBuilder builder(warp_size());
    const int source = builder.input(dtype);
    const Value i = builder.position();
    const Value index = builder.index(Op::kMultiply, i, builder.integer(kStride));
    const Value mask = builder.compute(Op::kLess, {i, builder.integer(kActive)});
    const Elements data = pattern(dtype, int64_t{kActive} * kStride);
    std::vector<Value> loads(kStride);
    for (int k = kStride; k-- > 0;) loads[k] = builder.load({source, index, mask, k});
    std::vector<Elements> arguments = {data};
    for (const Value load : loads) {
      builder.store({builder.output(dtype), i}, {load});
      arguments.emplace_back(kThreads, 1);
    }
    if (!run(builder.kernel, kThreads / warp_size(), arguments)) continue;
    for (int k = 0; k < kStride; ++k) {
      const auto element = [&](int64_t t) { return t < kActive ? data[t * kStride + k] : 0; };
      EXPECT_EQ(arguments[k + 1], tabulate(kThreads, element)) << ir::name(dtype) << " " << k;
    }
  }
}

TEST_P(Execution, ScalarsOfEveryTypeArriveWhereAUniformMaskAllows) {
  KernelBuilder builder(warp_size());
  const Value i = builder.position();
  const Value second = builder.convert(builder.block(), DType::kBool);
  std::vector<Elements> arguments;
  std::vector<Elements> expected;
  for (const DType dtype : every_dtype()) {
    const Value value = builder.scalar(dtype);
    builder.store({builder.output(dtype), i, second}, {value});
    const Bits bits = ir::from_int(-3, dtype);
    arguments.insert(arguments.end(), {{bits}, Elements(2L * warp_size())});
    expected.insert(expected.end(), {{bits}, tabulate(2L * warp_size(), [&](int64_t e) {
                                       return e < warp_size() ? 0 : bits;
                                     })});
  }
  if (!run(builder.kernel, 2, arguments)) return;
  EXPECT_EQ(arguments, expected);
}

TEST_P(Execution, AReadKeepsItsValueWhenTheVariableChanges) {
  // (a, b) = (b, a + b) in a loop, where only b starts different in each thread.
  KernelBuilder builder(warp_size());
  const Value rounds = builder.scalar(DType::kI32);
  const Value thread = builder.thread();
  const Value a = builder.apply(Code::kVariable, {builder.integer(1)});
  const Value b = builder.apply(Code::kVariable, {thread});
  const Value first = builder.apply(Code::kRead, {a});
  builder.apply(Code::kFor, {builder.integer(0), rounds, builder.integer(2)});
  const Value old_a = builder.apply(Code::kRead, {a});
  const Value old_b = builder.apply(Code::kRead, {b});
  const Value sum = builder.compute(Op::kAdd, {builder.compute(Op::kAdd, {old_a, old_b}), first});
  builder.apply(Code::kWrite, {a, old_b});
  builder.apply(Code::kWrite, {b, sum});
  builder.end();
  builder.store({builder.output(DType::kI32), thread}, {builder.apply(Code::kRead, {a})});
  for (const Bits count : {0, 9}) {
    std::vector<Elements> arguments = {{count}, Elements(warp_size())};
    if (!run(builder.kernel, 1, arguments)) return;
    EXPECT_EQ(arguments[1], tabulate(warp_size(), [&](Bits y) {
                Bits x = 1;
                for (Bits round = 0; round < count; round += 2) x = std::exchange(y, x + y + 1);
                return x;
              }));
  }
}

TEST_P(Execution, ALoopRunsUntilItsBreak) {
  // Counts the odd numbers met while halving.
  KernelBuilder builder(warp_size());
  const Value one = builder.integer(1);
  const Value rest = builder.apply(Code::kVariable, {builder.block()});
  const Value count = builder.apply(Code::kVariable, {builder.thread()});
  builder.add({.code = Code::kLoop});
  const Value now = builder.apply(Code::kRead, {rest});
  builder.apply(Code::kBreakIf, {builder.compute(Op::kLess, {now, one})});
  builder.apply(Code::kWrite, {rest, builder.compute(Op::kShiftRight, {now, one})});
  builder.apply(Code::kIf, {builder.convert(builder.compute(Op::kAnd, {now, one}), DType::kBool)});
  builder.apply(Code::kWrite,
                {count, builder.compute(Op::kAdd, {builder.apply(Code::kRead, {count}), one})});
  builder.end();
  builder.end();
  builder.store({builder.output(DType::kI32), builder.position()},
                {builder.apply(Code::kRead, {count})});
  std::vector<Elements> arguments = {Elements(12L * warp_size())};
  if (!run(builder.kernel, 12, arguments)) return;
  EXPECT_EQ(arguments[0], tabulate(12L * warp_size(), [](Bits i) {
              return i % warp_size() + std::popcount(i / warp_size());
            }));
}

TEST_P(Execution, ShufflesMoveEveryType) {
  KernelBuilder builder(warp_size());
  const Value thread = builder.thread();
  std::vector<Elements> arguments;
  std::vector<Elements> expected;
  for (const DType dtype : every_dtype()) {
    if (ir::is_narrow_float(dtype)) continue;
    const Value value = builder.load({builder.input(dtype), thread});
    for (const Code code : {Code::kShuffleXor, Code::kShuffleUp, Code::kShuffleFrom}) {
      builder.store({builder.output(dtype), thread}, {builder.apply(code, {value}, 5)});
    }
    const Elements data = pattern(dtype, warp_size());
    arguments.insert(arguments.end(), 4, data);
    expected.insert(expected.end(),
                    {data, tabulate(warp_size(), [&](int64_t t) { return data[t ^ 5]; }),
                     tabulate(warp_size(), [&](int64_t t) { return data[t < 5 ? t : t - 5]; }),
                     Elements(warp_size(), data[5])});
  }
  if (!run(builder.kernel, 1, arguments)) return;
  EXPECT_EQ(arguments, expected);
}

TEST_P(Execution, AtomicsCombineTheThreadsOfEveryBlock) {
  constexpr int kCount = 4000;
  KernelBuilder builder(warp_size());
  const Value i = builder.position();
  const Value odd = builder.compute(Op::kAnd, {i, builder.integer(1)});
  const Value mask = builder.compute(Op::kLess, {i, builder.integer(kCount)});
  std::vector<Elements> arguments;
  std::vector<Elements> expected;
  for (const DType dtype :
       {DType::kI32, DType::kU32, DType::kI64, DType::kU64, DType::kF32, DType::kF64}) {
    const auto numbers = [&](int even_threads, int odd_threads) {
      return Elements{ir::from_int(even_threads, dtype), ir::from_int(odd_threads, dtype)};
    };
    for (const Op op : {Op::kAdd, Op::kMaximum, Op::kMinimum}) {
      builder.atomic(op, {builder.output(dtype), odd, mask}, builder.convert(i, dtype));
    }
    arguments.insert(arguments.end(), {numbers(0, 7), numbers(-1, 0), numbers(-1, 9)});
    const bool wraps = ir::is_unsigned_integer(dtype);
    expected.insert(expected.end(), {numbers(3998000, 4000007), numbers(wraps ? -1 : 3998, 3999),
                                     numbers(wraps ? 0 : -1, 1)});
  }
  const Value counter = builder.atomic(
      Op::kAdd, {builder.output(DType::kI32), builder.integer(0), mask}, builder.integer(1));
  builder.store({builder.output(DType::kBool), counter, mask}, {builder.integer(1, DType::kBool)});
  arguments.insert(arguments.end(), {{0}, Elements(kCount, 0)});
  expected.insert(expected.end(), {{kCount}, Elements(kCount, 1)});
  if (!run(builder.kernel, 4096 / warp_size(), arguments)) return;
  EXPECT_EQ(arguments, expected);
}

TEST_P(Execution, FloatAtomicsKeepNaNsZerosAndSubnormals) {
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    KernelBuilder builder(warp_size());
    const Value thread = builder.thread();
    const Value mask = builder.compute(Op::kLess, {thread, builder.integer(5)});
    const Value value = builder.load({builder.input(dtype), thread, mask});
    for (const Op op : {Op::kAdd, Op::kMaximum, Op::kMinimum}) {
      builder.atomic(op, {builder.output(dtype), thread, mask}, value);
    }
    const Bits nan = ir::from_double(std::nan(""), dtype);
    const Bits one = ir::from_int(1, dtype);
    const Bits negative_zero = ir::from_double(-0.0, dtype);
    std::vector<Elements> arguments(4, {negative_zero, 0, 2, nan, one});
    arguments[0] = {0, negative_zero, 3, one, nan};
    if (!run(builder.kernel, 1, arguments)) continue;
    for (Elements& results : arguments) {
      std::ranges::replace_if(
          results, [&](Bits x) { return std::isnan(ir::to_double(x, dtype)); }, nan);
    }
    EXPECT_EQ(arguments[1], (Elements{0, 0, 5, nan, nan}));
    EXPECT_EQ(arguments[2], (Elements{0, 0, 3, nan, nan}));
    EXPECT_EQ(arguments[3], (Elements{negative_zero, negative_zero, 2, nan, nan}));
  }
}

TEST_P(Execution, EachPartOfABatchHasItsOwnArgumentsAndBlocks) {
  KernelBuilder builder(warp_size());
  builder.kernel.batch = 8;
  const Value offset = builder.convert(builder.scalar(DType::kI8), DType::kI32);
  const Value i = builder.position();
  builder.store({builder.output(DType::kI32), i}, {builder.compute(Op::kAdd, {i, offset})});
  std::vector<TestPart> parts;
  for (const Bits blocks : {2, 1, 5, 3, 4}) {
    parts.push_back({static_cast<int64_t>(blocks), {{blocks}, Elements(blocks * warp_size())}});
  }
  if (!run(builder.kernel, parts)) return;
  for (const TestPart& part : parts) {
    EXPECT_EQ(part.arguments[1],
              tabulate(part.blocks * warp_size(), [&](int64_t e) { return e + part.blocks; }));
  }
}

// Each of the first 20 threads reverses its own run of elements.
TEST_P(GpuExecution, WideAccessesKeepTheOrderOfTheirLanes) {
  for (const Space space : {Space::kGlobal, Space::kCoherent}) {
    KernelBuilder builder(32);
    const Value thread = builder.thread();
    const Value mask = builder.compute(Op::kLess, {thread, builder.integer(20)});
    std::vector<Elements> arguments;
    std::vector<Elements> expected;
    for (const DType dtype : every_dtype()) {
      for (int width = 1; width * ir::byte_size(dtype) <= 16; width *= 2) {
        const Value index = builder.index(Op::kMultiply, thread, builder.integer(width));
        const KernelBuilder::At at{builder.output(dtype), index, mask, 0, space};
        const Value wide = builder.load(at, width);
        std::vector<Value> lanes(width, wide);
        for (int k = 0; k < width && width > 1; ++k) {
          lanes[k] = builder.apply(Code::kLane, {wide}, width - 1 - k);
          if (ir::is_half(dtype) && k > 0) {
            lanes[k] = builder.convert(builder.convert(lanes[k], DType::kF32), dtype);
          }
        }
        builder.store(at, lanes);
        const Elements data = pattern(dtype, 24L * width);
        arguments.push_back(data);
        expected.push_back(tabulate(
            24L * width, [&](int64_t e) { return data[e / width < 20 ? e ^ (width - 1) : e]; }));
      }
    }
    if (!run(builder.kernel, 1, arguments)) continue;
    EXPECT_EQ(arguments, expected);
  }
}

// Each thread reverses its column in place, so it holds more values than its share of registers.
TEST_P(GpuExecution, ALargeBlockLaunchesHoweverManyValuesItHolds) {
  constexpr int64_t kRows = 150;
  for (const int threads : {416, 512, 1024}) {
    KernelBuilder builder(threads);
    const int table = builder.output(DType::kI32);
    const Value column = builder.thread();
    std::vector<Value> values(kRows);
    for (int64_t row = 0; row < kRows; ++row) {
      values[row] = builder.load({table, column, kNoValue, row * threads});
    }
    builder.add({.code = Code::kBarrier});
    for (int64_t row = 0; row < kRows; ++row) {
      builder.store({table, column, kNoValue, row * threads}, {values[kRows - 1 - row]});
    }
    const Elements data = pattern(DType::kI32, kRows * threads);
    std::vector<Elements> arguments = {data};
    if (!run(builder.kernel, 1, arguments)) continue;
    EXPECT_EQ(arguments[0], tabulate(kRows * threads, [&](int64_t e) {
                return data[(kRows - 1 - e / threads) * threads + e % threads];
              }));
  }
}

TEST_P(GpuExecution, ThreadsMeetInStaticAndDynamicSharedMemory) {
  KernelBuilder builder(64);
  const int fixed = builder.shared(DType::kI16, 128);
  const int dynamic = builder.shared(DType::kI16, 0);
  const Value thread = builder.thread();
  const Value pair = builder.index(Op::kAdd, thread, thread);
  const Value mirror = builder.index(Op::kSubtract, builder.integer(63), thread);
  const Value low = builder.compute(Op::kLess, {thread, builder.integer(50)});
  const Value own = builder.convert(thread, DType::kI16);
  builder.store({fixed, pair, kNoValue, 0, Space::kShared}, {own, own});
  builder.add({.code = Code::kBarrier});
  builder.store({dynamic, thread, kNoValue, 0, Space::kShared},
                {builder.load({fixed, mirror, low, 64, Space::kShared})});
  builder.add({.code = Code::kFence});
  builder.add({.code = Code::kBarrier});
  builder.store({builder.output(DType::kI16), thread},
                {builder.load({dynamic, mirror, kNoValue, 0, Space::kShared})});
  std::vector<TestPart> parts = {{1, {Elements(64, 1)}}};
  if (!run(builder.kernel, parts, 128)) return;
  EXPECT_EQ(parts[0].arguments[0],
            tabulate(64, [](int64_t t) { return 63 - t < 50 ? (t + 64) / 2 : 0; }));
}

}  // namespace
}  // namespace braze::test
