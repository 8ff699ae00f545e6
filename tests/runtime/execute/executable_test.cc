// Plans written by hand, which use every kind of binding and step.
#include "runtime/execute/run.h"

#include <numeric>

#include "frontend/device/devices.h"
#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using ir::Code;
using ::testing::Each;
using ::testing::ElementsAre;
using enum ir::Binding::Kind;
using Words = std::vector<int32_t>;
using runtime::Values;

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
  static runtime::Device& home() { return frontend::open(device()); }

  static runtime::Buffer upload(const Words& words) {
    return *home().upload(words.data(), std::ssize(words) * 4);
  }

  static Words download(const runtime::Buffer& buffer) {
    Words words(buffer.bytes() / 4);
    EXPECT_EQ(home().download(buffer, 0, buffer.bytes(), words.data()), absl::OkStatus());
    return words;
  }

  // An i32 vector in a buffer of its own.
  ir::NodeId value(int64_t length, int parameter = -1) {
    plan_.places.push_back({.buffer = static_cast<int>(plan_.buffers.size())});
    plan_.buffers.push_back({.bytes = 4 * length, .parameter = parameter});
    return plan_.graph.add({.op = ir::Op::kIota, .type = {ir::DType::kI32, {length}}});
  }

  ir::NodeId output(int64_t length) {
    plan_.output_checks.emplace_back();
    return plan_.graph.outputs.emplace_back(value(length));
  }

  static ir::Launch::Part part(int64_t blocks, ir::Binding in, ir::Binding amount,
                               ir::Binding out) {
    return {.blocks = blocks, .bindings = {in, amount, out}};
  }

  ir::Step& launch(std::vector<ir::Launch::Part> parts, int batch = 0) {
    ir::Step& step = plan_.steps.emplace_back(ir::Step{.nodes = {0}});
    // The domains make it look worth the CPU's threads.
    for (const ir::Launch::Part& each : parts)
      step.parts.push_back({.group = {.domain = {.axes = {{each.blocks * 4096, false}}}}});
    step.launches.push_back(
        {.kernel = add_kernel(home().target(), batch), .parts = std::move(parts)});
    return step;
  }

  Values run(const runtime::Value& parameter, const std::vector<ir::Bits>& scalars) {
    if (executable_ == nullptr) {
      plan_.graph.scalars = scalars;
      executable_ = runtime::Executable::prepare(home(), plan_, {}).value();
    }
    const runtime::WholeGraph computation(plan_.graph);
    const runtime::Argument argument{&parameter};
    Values outputs;
    EXPECT_EQ(runtime::run(*executable_, {computation, {&argument, 1}, scalars}, outputs),
              absl::OkStatus());
    return outputs;
  }

  std::vector<Words> results_for(const Words& parameter,
                                 const std::vector<ir::Bits>& scalars = {}) {
    std::vector<Words> results;
    for (const runtime::Value& output : run({upload(parameter)}, scalars))
      results.push_back(download(output.buffer));
    return results;
  }

  ir::Plan plan_;
  std::shared_ptr<const runtime::Executable> executable_;
};
BRAZE_ON_EVERY_DEVICE(HandMadePlan);

TEST_P(HandMadePlan, EachRunHasItsOwnParametersScalarsAndOutputs) {
  const ir::NodeId in = value(3, 0);
  launch({part(3, {kBuffer, in}, {kScalar, 1}, {kBuffer, output(3)})});
  const Values first = run({upload({1, 2, 3})}, {0, 10});
  const Values second = run({upload({4, 5, 6})}, {0, 20});
  EXPECT_THAT(download(first[0].buffer), ElementsAre(11, 12, 13));
  EXPECT_THAT(download(second[0].buffer), ElementsAre(24, 25, 26));
}

TEST_P(HandMadePlan, ABatchIsOneLaunchWhosePartsCountTheirOwnBlocks) {
  const ir::NodeId in = value(1000, 0);
  const std::vector<int> lengths = {1000, 1, 0, 333, 2};
  std::vector<ir::Launch::Part> parts;
  parts.reserve(lengths.size());
  for (const int length : lengths) {
    parts.push_back(part(length, {kBuffer, in}, {kLiteral, length}, {kBuffer, output(length)}));
  }
  launch(parts, 8);
  Words positions(1000);
  std::iota(positions.begin(), positions.end(), 0);

  const int64_t before = home().stats().kernels_launched;
  const std::vector<Words> results = results_for(positions);
  EXPECT_EQ(home().stats().kernels_launched, before + 1);
  for (size_t i = 0; i < lengths.size(); ++i) {
    Words expected(lengths[i]);
    std::iota(expected.begin(), expected.end(), lengths[i]);
    EXPECT_EQ(results[i], expected);
  }
}

TEST_P(HandMadePlan, CountersAndClearedScratchStartAsZero) {
  if (on_opencl()) GTEST_SKIP() << "its blocks do not cooperate";
  const ir::NodeId in = value(128, 0);
  const ir::NodeId arena = value(256);
  launch({part(128, {kBuffer, in}, {kLiteral, 0}, {kScratch, 0})}).scratch = plan_.places[arena];
  ir::Step& reader = launch({part(32, {kScratch, 16}, {kLiteral, 1}, {kBuffer, output(32)})});
  reader.scratch = {.buffer = plan_.places[arena].buffer, .offset = 256};
  reader.scratch_bytes = 16 + 4 * 32;
  reader.blocks_wait = true;
  launch({part(ir::kArrivalCounterCount, {kArrivalCounters}, {kLiteral, 2},
               {kBuffer, output(ir::kArrivalCounterCount)})});

  const std::vector<Words> results = results_for(Words(128, 7));
  EXPECT_THAT(results[0], Each(1));
  EXPECT_THAT(results[1], Each(2));
}

TEST_P(HandMadePlan, ACopyCanBeChangedInPart) {
  const ir::NodeId in = value(3, 0);
  const ir::NodeId out = output(3);
  plan_.steps.push_back({.kind = ir::Step::Kind::kCopy, .inputs = {in}, .outputs = {out}});
  launch({part(1, {kBuffer, in}, {kLiteral, 100}, {kBuffer, out})});
  EXPECT_THAT(results_for({1, 2, 3})[0], ElementsAre(101, 2, 3));
}

// A flag that was dropped while its kernel was still queued must not be raised in a later run.
TEST_P(HandMadePlan, AFaultBelongsToItsOwnRunAndOutput) {
  const ir::NodeId in = value(1, 0);
  plan_.graph.outputs = {in, in};
  plan_.graph.lines = {{.file = "model.cc", .line = 42}};
  plan_.checks = {in};
  plan_.output_checks = {{}, {0}};
  launch({part(1, {kBuffer, in}, {kScalar, 0}, {kFault, 0})});
  const runtime::Value zero{upload({0})};
  const Values raised = run(zero, {1});

  std::vector<runtime::Checks> clear;
  for (ir::Bits turn = 0; turn < 10'000; ++turn) {
    const Values outputs = run(zero, {turn % 2});
    if (turn % 2 == 0) clear.push_back(outputs[1].checks);
  }
  ASSERT_EQ(home().synchronize(), absl::OkStatus());

  EXPECT_EQ(raised[0].checks, nullptr);
  ASSERT_NE(runtime::first_failure(raised[1].checks), nullptr);
  EXPECT_EQ(runtime::first_failure(raised[1].checks)->line.line, 42);
  for (const runtime::Checks& checks : clear) ASSERT_EQ(runtime::unsettled(checks), nullptr);
}

TEST_P(HandMadePlan, ThePlanCacheChoosesAVariantByItsGuards) {
  runtime::PlanCache cache(1000);
  const support::Digest key = support::Digest::of("graph");
  const auto add = [&](const support::Digest& under, bool is_two) {
    plan_.graph.guards = {{.slot = 0, .bits = 2, .equal = is_two}};
    auto executable = runtime::Executable::prepare(home(), plan_, {}).value();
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
  runtime::Device& cpu = frontend::open(Device::cpu());
  Words words(3'000'001);
  std::iota(words.begin(), words.end(), 0);
  const runtime::Buffer on_host = *runtime::transfer(upload(words), home(), cpu);
  const runtime::Buffer back = *runtime::transfer(on_host, cpu, home());
  const runtime::Buffer again = *runtime::transfer(back, home(), home());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(again.data()) % 256, 0);
  EXPECT_TRUE(download(again) == words);
}

TEST_P(HandMadePlan, MoreThanTheDeviceHasIsRefused) {
  EXPECT_TRUE(absl::IsResourceExhausted(home().allocate(int64_t{1} << 50).status()));
  EXPECT_THAT(download(upload({1, 2})), ElementsAre(1, 2));
}

}  // namespace
}  // namespace braze::test
