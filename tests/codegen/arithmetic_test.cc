// Every arithmetic instruction on every type, against the reference interpreter or plain C++.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "ir/kernel_verify.h"
#include "tests/codegen/backend_fixture.h"
#include "tests/support/reference.h"

namespace braze::test {
namespace {

using ir::Bits;
using ir::Code;
using ir::DType;
using ir::Op;
using ir::Value;

BRAZE_BACKEND_SUITE(Arithmetic, BRAZE_CPU_RUNNERS, BRAZE_GPU_RUNNERS);
BRAZE_BACKEND_SUITE(CpuMaths, BRAZE_CPU_RUNNERS);

constexpr int64_t kSampleCount = 32;
constexpr int64_t kPairCount = kSampleCount * kSampleCount;

Elements awkward_values(DType dtype) {
  Elements values = {ir::lowest(dtype), ir::highest(dtype), 1};
  if (ir::is_float(dtype)) {
    values.push_back(ir::highest(dtype) - 1);
    for (const double x :
         {0.0,  -0.0,  1.0,    -1.0,  0.5,     -2.5,   3.0,     -3.0,        1.5,    0.3,
          -0.9, 127.5, -129.0, 256.0, 65520.0, 0x1p31, -0x1p31, 0x1p32,      0x1p63, 0x1p64,
          88.6, -89.2, -100.0, 709.5, -710.2,  1e-20,  3e38,    std::nan("")}) {
      values.push_back(ir::from_double(x, dtype));
    }
  } else {
    for (const int64_t x : {0, -1, 2, -2, 3, 7, -7, 127, 128, 255, 16777217}) {
      values.push_back(ir::from_int(x, dtype));
    }
  }
  std::mt19937_64 random(1);
  while (values.size() < kSampleCount) values.push_back(ir::convert(random(), DType::kU64, dtype));
  return values;
}

// Two arrays that between them hold every pair of awkward values.
std::vector<Elements> awkward_pairs(DType dtype) {
  const Elements values = awkward_values(dtype);
  std::vector<Elements> pairs(2);
  for (int64_t i = 0; i < kPairCount; ++i) {
    pairs[0].push_back(values[i % kSampleCount]);
    pairs[1].push_back(values[i / kSampleCount]);
  }
  return pairs;
}

Array array_of(DType dtype, const Elements& elements) {
  return {{dtype, {std::ssize(elements)}}, elements};
}

// A kernel and a graph that apply the same operations to two arrays.
class Twins {
 public:
  Twins(DType dtype, int threads, std::vector<Elements> operands)
      : builder(threads), arguments(std::move(operands)), position_(builder.position()) {
    for (const Elements& operand : arguments) {
      parameters_.push_back(array_of(dtype, operand));
      const ir::NodeId node = graph_.add({.op = Op::kParameter,
                                          .type = parameters_.back().type,
                                          .attributes = {graph_.size(), 1, 0}});
      inputs.push_back({builder.load({builder.input(dtype), position_}), node});
    }
  }

  struct Pair {
    Value value;
    ir::NodeId node;
  };

  // Adds nothing, and gives nothing, if a kernel may not hold this instruction.
  std::optional<Pair> apply(Op op, DType result, const std::vector<Pair>& operands) {
    ir::Instruction instruction{.code = Code::kCompute, .dtype = result, .op = op};
    ir::Node node{.op = op, .type = {result, parameters_[0].type.shape}};
    for (const Pair& operand : operands) {
      instruction.operands.push_back(operand.value);
      node.operands.push_back(operand.node);
    }
    const Value value = builder.add(instruction);
    if (!ir::verify(builder.kernel).ok()) {
      builder.kernel.body.pop_back();
      return std::nullopt;
    }
    builder.store({builder.output(result), position_}, {value});
    arguments.emplace_back(arguments[0].size());
    graph_.outputs.push_back(graph_.add(node));
    return Pair{value, graph_.outputs.back()};
  }

  Pair constant(Bits bits, DType dtype) {
    return {builder.bits(bits, dtype), graph_.add({.op = Op::kConstant,
                                                   .type = {dtype, parameters_[0].type.shape},
                                                   .attributes = {static_cast<int64_t>(bits)}})};
  }

  [[nodiscard]] int64_t blocks() const { return std::ssize(arguments[0]) / builder.kernel.threads; }

  void expect_agreement() const {
    const std::vector<Expected> expected = interpret(graph_, parameters_);
    for (size_t i = 0; i < expected.size(); ++i) {
      const ir::Node& node = graph_[graph_.outputs[i]];
      const Array actual = array_of(node.type.dtype, arguments[parameters_.size() + i]);
      EXPECT_EQ(differences(actual, expected[i]), "")
          << ir::name(node.op) << " of " << ir::to_string(parameters_[0].type) << " giving "
          << ir::name(node.type.dtype);
    }
  }

  KernelBuilder builder;
  std::vector<Elements> arguments;
  std::vector<Pair> inputs;

 private:
  Value position_;
  ir::Graph graph_;
  std::vector<Array> parameters_;
};

void apply_every_operation(Twins& twins, DType dtype) {
  const Twins::Pair a = twins.inputs[0];
  const Twins::Pair b = twins.inputs[1];
  for (const DType to : every_dtype()) {
    twins.apply(Op::kCast, to, {a});
    twins.apply(Op::kBitcast, to, {a});
  }
  for (Op op = Op::kNegate; op < Op::kSelect; op = static_cast<Op>(static_cast<int>(op) + 1)) {
    std::vector<Twins::Pair> operands = {a, b};
    operands.resize(ir::info(op).arity);
    if ((op == Op::kShiftLeft || op == Op::kShiftRight) && ir::is_integer(dtype)) {
      const Twins::Pair longest = twins.constant(8 * ir::byte_size(dtype) - 1, dtype);
      operands[1] = *twins.apply(Op::kAnd, dtype, {b, longest});
    }
    twins.apply(op, ir::is_comparison(op) ? DType::kBool : dtype, operands);
  }
  const Twins::Pair number = ir::is_half(dtype) ? *twins.apply(Op::kCast, DType::kF32, {b}) : b;
  const Twins::Pair condition = *twins.apply(Op::kCast, DType::kBool, {number});
  for (const Bits constant : {ir::lowest(dtype), Bits{1}, ir::from_double(-1 / 3.0, dtype)}) {
    twins.apply(Op::kSelect, dtype, {condition, a, twins.constant(constant, dtype)});
  }
}

TEST_P(Arithmetic, EveryOperationMatchesTheReference) {
  for (const DType dtype : every_dtype()) {
    Twins twins(dtype, warp_size(), awkward_pairs(dtype));
    apply_every_operation(twins, dtype);
    if (run(twins.builder.kernel, twins.blocks(), twins.arguments)) twins.expect_agreement();
  }
}

TEST_P(CpuMaths, TwoVectorsAtOnceMatchTheReference) {
  for (const DType dtype : {DType::kBool, DType::kF16, DType::kF32, DType::kF64, DType::kI64}) {
    Twins twins(dtype, 2 * warp_size(), awkward_pairs(dtype));
    apply_every_operation(twins, dtype);
    if (run(twins.builder.kernel, twins.blocks(), twins.arguments)) twins.expect_agreement();
  }
}

TEST_P(Arithmetic, HalfTypesConvertExactlyAndRoundToEven) {
  Elements every_half(1 << 16);
  std::iota(every_half.begin(), every_half.end(), 0);
  for (const DType half : {DType::kF16, DType::kBF16}) {
    Twins twins(half, warp_size(), {every_half});
    const Twins::Pair wide = *twins.apply(Op::kCast, DType::kF32, {twins.inputs[0]});
    const Twins::Pair bits = *twins.apply(Op::kBitcast, DType::kU32, {wide});
    const Bits tie = half == DType::kF16 ? 0x1000 : 0x8000;
    for (const Bits step : {tie, tie + 1, tie << 3}) {
      const Twins::Pair near =
          *twins.apply(Op::kAdd, DType::kU32, {bits, twins.constant(step, DType::kU32)});
      twins.apply(Op::kCast, half, {*twins.apply(Op::kBitcast, DType::kF32, {near})});
    }
    if (run(twins.builder.kernel, twins.blocks(), twins.arguments)) twins.expect_agreement();
  }
}

TEST_P(Arithmetic, IntegersDivideAsInC) {
  for (const DType dtype : every_dtype()) {
    if (!ir::is_integer(dtype)) continue;
    std::vector<Elements> arguments = awkward_pairs(dtype);
    const auto number = [&](Bits bits) -> __int128_t {
      if (ir::is_signed_integer(dtype)) return ir::to_int(bits, dtype);
      return bits;
    };
    for (Bits& divisor : arguments[1]) {
      if (divisor == 0 || number(divisor) == -1) divisor = 5;
    }
    KernelBuilder builder(warp_size());
    const Value i = builder.position();
    const Value a = builder.load({builder.input(dtype), i});
    const Value b = builder.load({builder.input(dtype), i});
    for (const Code code : {Code::kQuotient, Code::kModulo}) {
      builder.store({builder.output(dtype), i}, {builder.apply(code, {a, b})});
    }
    arguments.resize(4, Elements(kPairCount));
    if (!run(builder.kernel, kPairCount / warp_size(), arguments)) continue;
    for (int64_t e = 0; e < kPairCount; ++e) {
      ASSERT_TRUE(number(arguments[2][e]) == number(arguments[0][e]) / number(arguments[1][e]) &&
                  number(arguments[3][e]) == number(arguments[0][e]) % number(arguments[1][e]))
          << ir::name(dtype) << " element " << e;
    }
  }
}

TEST_P(Arithmetic, FusedProductsKeepEveryBit) {
  KernelBuilder builder(warp_size());
  const Value i = builder.position();
  const auto add = [&](Code code, DType dtype, int arity) {
    const int buffer = builder.output(dtype);
    std::vector<Value> operands(arity);
    for (int k = 0; k < arity; ++k) operands[k] = builder.load({buffer, i, ir::kNoValue, 32 * k});
    builder.store({buffer, i}, {builder.apply(code, operands)});
  };
  add(Code::kFma, DType::kF32, 3);
  add(Code::kFma, DType::kF64, 3);
  add(Code::kMulHigh, DType::kU32, 2);
  add(Code::kMulHigh, DType::kU64, 2);
  add(Code::kModulo, DType::kF32, 2);
  add(Code::kModulo, DType::kF64, 2);
  const auto f32 = [](float x) -> Bits { return std::bit_cast<uint32_t>(x); };
  const auto f64 = [](double x) { return std::bit_cast<Bits>(x); };
  std::vector<Elements> arguments;
  for (const Elements& operands :
       std::vector<Elements>{{f32(4097), f32(4097), f32(-16785408)},
                             {f64(0x1p30 + 1), f64(0x1p30 - 1), f64(-0x1p60)},
                             {0xffffffff, 0x80000001},
                             {~Bits{0}, ~Bits{0}},
                             {f32(-0x1p100F), f32(3)},
                             {f64(0x1p1001), f64(-3)}}) {
    arguments.emplace_back();
    for (const Bits operand : operands)
      arguments.back().insert(arguments.back().end(), 32, operand);
  }
  if (!run(builder.kernel, 1, arguments)) return;
  const Elements expected = {f32(1), f64(-1), 0x80000000, ~Bits{1}, f32(-1), f64(2)};
  for (size_t k = 0; k < expected.size(); ++k) EXPECT_EQ(arguments[k][7], expected[k]) << k;
}

std::vector<Op> maths_functions() {
  std::vector<Op> ops = {Op::kPow, Op::kAtan2, Op::kHypot};
  for (int op = static_cast<int>(Op::kRsqrt); op <= static_cast<int>(Op::kErf); ++op) {
    ops.push_back(static_cast<Op>(op));
  }
  return ops;
}

// Half of them have any magnitude, and half lie where the functions change.
Elements random_floats(DType dtype, int64_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  Elements values(count);
  for (Bits& value : values) {
    const double moderate = std::ldexp(std::uniform_real_distribution(-1.0, 1.0)(random),
                                       static_cast<int>(random() % 9) - 1);
    value = random() % 2 == 0 ? ir::from_double(moderate, dtype)
                              : random() >> (64 - 8 * ir::byte_size(dtype));
  }
  return values;
}

TEST_P(CpuMaths, FunctionsKeepTheirBoundsEverywhere) {
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    const int64_t count = dtype == DType::kF32 ? 1 << 14 : 1 << 11;
    Twins twins(dtype, warp_size(),
                {random_floats(dtype, count, 1), random_floats(dtype, count, 2)});
    for (const Op op : maths_functions()) {
      twins.apply(op, dtype, {twins.inputs.begin(), twins.inputs.begin() + ir::info(op).arity});
    }
    if (run(twins.builder.kernel, twins.blocks(), twins.arguments)) twins.expect_agreement();
  }
}

TEST_P(CpuMaths, AUniformValueGetsTheBitsOfAVectorLane) {
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    KernelBuilder builder(warp_size());
    const int input = builder.input(dtype);
    const Value position = builder.position();
    const Value block = builder.block();
    const Value is_lane = builder.compute(Op::kLess, {position, builder.integer(kPairCount)});
    const Value vector = builder.load({input, position, is_lane});
    const Value uniform = builder.load({input, block});
    for (const Op op : maths_functions()) {
      const size_t arity = ir::info(op).arity;
      builder.store({builder.output(dtype), position, is_lane},
                    {builder.compute(op, std::vector(arity, vector))});
      builder.store({builder.output(dtype), block},
                    {builder.compute(op, std::vector(arity, uniform))});
    }
    std::vector<Elements> arguments(builder.kernel.arguments.size(),
                                    random_floats(dtype, kPairCount, 3));
    ASSERT_TRUE(run(builder.kernel, kPairCount, arguments));
    for (size_t i = 1; i < arguments.size(); i += 2) {
      EXPECT_EQ(differences(array_of(dtype, arguments[i]), array_of(dtype, arguments[i + 1])), "")
          << ir::name(maths_functions()[i / 2]) << " of " << ir::name(dtype);
    }
  }
}

}  // namespace
}  // namespace braze::test
