// Plans written by hand, which use every kind of binding and step.
#include "runtime/execute/executable.h"

#include <numeric>

#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using ir::Code;
using ::testing::Each;
using ::testing::ElementsAre;
using enum ir::Binding::Kind;
using Words = std::vector<int32_t>;

// out[block] = in[block] + amount
std::shared_ptr<const ir::Kernel> add_kernel(const ir::Target& target, int batch) {
  using Kind = ir::Argument::Kind;
  return std::make_shared<ir::Kernel>(ir::Kernel{
      .name = "add_to_block",
      .threads = target.warp_size,
      .batch = batch,
      .arguments = {{"in", Kind::kInput}, {"amount", Kind::kScalar}, {"out", Kind::kOutput}},
      .body = {{.code = Code::kBlock},
               {.code = Code::kLoad, .target = 0, .operands = {0, ir::kNoValue}},
               {.code = Code::kArgument, .target = 1},
               {.code = Code::kCompute, .op = ir::Op::kAdd, .operands = {1, 2}},
               {.code = Code::kStore, .target = 2, .operands = {0, ir::kNoValue, 3}}}});
}

class HandMadePlan : public DeviceTest {
 protected:
  static runtime::Backend& backend() {
    return runtime::Backend::of(**runtime::get_device(on_gpu() ? 0 : runtime::kCpuIndex));
  }

  static runtime::Buffer upload(const Words& words) {
    return *backend().upload(words.data(), std::ssize(words) * 4);
  }

  static Words download(const runtime::Buffer& buffer) {
    Words words(buffer.bytes() / 4);
    EXPECT_EQ(backend().download(buffer, 0, buffer.bytes(), words.data()), absl::OkStatus());
    return words;
  }

  // An i32 vector in a buffer of its own.
  ir::NodeId value(int64_t length, int parameter = -1) {
    plan_.places.push_back({.buffer = static_cast<int>(plan_.buffers.size())});
    plan_.buffers.push_back({.bytes = 4 * length, .parameter = parameter});
    return plan_.graph.add({.type = {ir::DType::kI32, {length}}});
  }

  ir::NodeId output(int64_t length) {
    plan_.output_checks.emplace_back();
    return plan_.graph.outputs.emplace_back(value(length));
  }

  // Its domain makes it look worth the CPU's threads.
  static ir::Part part(int64_t blocks, ir::Binding in, ir::Binding amount, ir::Binding out) {
    return {.group = {.domain = {.axes = {{blocks * 4096, false}}}},
            .blocks = blocks,
            .bindings = {in, amount, out}};
  }

  ir::Step& launch(std::vector<ir::Part> parts, int batch = 0) {
    return plan_.steps.emplace_back(
        ir::Step{.kernel = add_kernel(backend().target(), batch), .parts = std::move(parts)});
  }

  runtime::RunResult run(const Words& parameter, const std::vector<ir::Bits>& scalars = {}) {
    if (executable_ == nullptr) {
      plan_.graph.scalars = scalars;
      executable_ = runtime::Executable::prepare(backend(), plan_).value();
    }
    const runtime::Buffer buffer = upload(parameter);
    runtime::RunResult result;
    EXPECT_EQ(executable_->run({&buffer}, scalars, result), absl::OkStatus());
    return result;
  }

  ir::Plan plan_;
  std::shared_ptr<const runtime::Executable> executable_;
};
BRAZE_ON_EVERY_DEVICE(HandMadePlan);

TEST_P(HandMadePlan, EachRunHasItsOwnParametersScalarsAndOutputs) {
  const ir::NodeId in = value(3, 0);
  launch({part(3, {kBuffer, in}, {kScalar, 1}, {kBuffer, output(3)})});
  const runtime::RunResult first = run({1, 2, 3}, {0, 10});
  const runtime::RunResult second = run({4, 5, 6}, {0, 20});
  EXPECT_THAT(download(first.outputs[0]), ElementsAre(11, 12, 13));
  EXPECT_THAT(download(second.outputs[0]), ElementsAre(24, 25, 26));
}

TEST_P(HandMadePlan, ABatchIsOneLaunchWhosePartsCountTheirOwnBlocks) {
  const ir::NodeId in = value(1000, 0);
  const std::vector<int> lengths = {1000, 1, 0, 333, 2};
  std::vector<ir::Part> parts;
  parts.reserve(lengths.size());
  for (const int length : lengths) {
    parts.push_back(part(length, {kBuffer, in}, {kLiteral, length}, {kBuffer, output(length)}));
  }
  launch(parts, 8);
  Words positions(1000);
  std::iota(positions.begin(), positions.end(), 0);

  const int64_t before = backend().stats().kernels_launched;
  const runtime::RunResult result = run(positions);
  EXPECT_EQ(backend().stats().kernels_launched, before + 1);
  for (size_t i = 0; i < lengths.size(); ++i) {
    Words expected(lengths[i]);
    std::iota(expected.begin(), expected.end(), lengths[i]);
    EXPECT_EQ(download(result.outputs[i]), expected);
  }
}

TEST_P(HandMadePlan, TicketsAndClearedScratchStartAsZero) {
  const ir::NodeId in = value(128, 0);
  const ir::NodeId arena = value(256);
  launch({part(128, {kBuffer, in}, {kLiteral, 0}, {kScratch, 0})}).scratch = plan_.places[arena];
  ir::Step& reader = launch({part(32, {kScratch, 16}, {kLiteral, 1}, {kBuffer, output(32)})});
  reader.scratch = {.buffer = plan_.places[arena].buffer, .offset = 256};
  reader.scratch_bytes = 16 + 4 * 32;
  reader.blocks_wait = true;
  launch({part(ir::kArrivalCounterCount, {kArrivalCounters}, {kLiteral, 2},
               {kBuffer, output(ir::kArrivalCounterCount)})});

  const runtime::RunResult result = run(Words(128, 7));
  EXPECT_THAT(download(result.outputs[0]), Each(1));
  EXPECT_THAT(download(result.outputs[1]), Each(2));
}

TEST_P(HandMadePlan, ACopyCanBeChangedInPart) {
  const ir::NodeId in = value(3, 0);
  const ir::NodeId out = output(3);
  plan_.steps.push_back({.kind = ir::Step::Kind::kCopy, .inputs = {in}, .outputs = {out}});
  launch({part(1, {kBuffer, in}, {kLiteral, 100}, {kBuffer, out})});
  EXPECT_THAT(download(run({1, 2, 3}).outputs[0]), ElementsAre(101, 2, 3));
}

// A flag that was dropped while its kernel was still queued must not be raised in a later run.
TEST_P(HandMadePlan, AFaultBelongsToItsOwnRunAndOutput) {
  const ir::NodeId in = value(1, 0);
  plan_.graph.outputs = {in, in};
  plan_.graph.nodes[in].origin = 42;
  plan_.checks = {in};
  plan_.output_checks = {{}, {0}};
  launch({part(1, {kBuffer, in}, {kScalar, 0}, {kFault, 0})});
  const runtime::RunResult raised = run({0}, {1});

  std::vector<runtime::OutputCheck> clear;
  const runtime::Buffer zero = upload({0});
  for (ir::Bits turn = 0; turn < 10'000; ++turn) {
    runtime::RunResult result;
    ASSERT_EQ(executable_->run({&zero}, {turn % 2}, result), absl::OkStatus());
    if (turn % 2 == 0) clear.insert(clear.end(), result.checks.begin(), result.checks.end());
  }
  ASSERT_EQ(backend().synchronize(), absl::OkStatus());

  ASSERT_EQ(raised.checks.size(), 1);
  EXPECT_EQ(raised.checks[0].output, 1);
  EXPECT_EQ(raised.checks[0].origin, 42);
  EXPECT_EQ(raised.checks[0].fault->state(), runtime::Fault::State::kRaised);
  for (const runtime::OutputCheck& check : clear) {
    ASSERT_EQ(check.fault->state(), runtime::Fault::State::kClear);
  }
}

TEST_P(HandMadePlan, ThePlanCacheChoosesAVariantByItsGuards) {
  runtime::PlanCache cache(1000);
  const support::Digest key = support::Digest::of("graph");
  const auto add = [&](const support::Digest& under, bool is_two) {
    plan_.graph.guards = {{.slot = 0, .bits = 2, .equal = is_two}};
    auto executable = runtime::Executable::prepare(backend(), plan_).value();
    cache.add(under, executable);
    return executable;
  };
  const auto for_two = add(key, true);
  EXPECT_EQ(cache.find(key, {3}), nullptr);
  const auto for_others = add(key, false);
  EXPECT_EQ(cache.find(key, {2}), for_two);
  EXPECT_EQ(cache.find(key, {3}), for_others);

  for (uint64_t other = 0; other < 100; ++other) add({.low = other}, true);
  EXPECT_EQ(cache.find(key, {2}), nullptr);
}

TEST_P(HandMadePlan, BuffersMoveBetweenDevices) {
  runtime::Device& cpu = **runtime::get_device(runtime::kCpuIndex);
  Words words(3'000'001);
  std::iota(words.begin(), words.end(), 0);
  const runtime::Buffer on_host = *runtime::transfer(upload(words), backend(), cpu);
  const runtime::Buffer back = *runtime::transfer(on_host, cpu, backend());
  const runtime::Buffer again = *runtime::transfer(back, backend(), backend());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(again.data()) % 256, 0);
  EXPECT_TRUE(download(again) == words);
}

TEST_P(HandMadePlan, MoreThanTheDeviceHasIsRefused) {
  EXPECT_TRUE(absl::IsResourceExhausted(backend().allocate(int64_t{1} << 50).status()));
  EXPECT_THAT(download(upload({1, 2})), ElementsAre(1, 2));
}

}  // namespace
}  // namespace braze::test
