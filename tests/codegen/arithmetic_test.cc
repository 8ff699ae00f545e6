// Every arithmetic instruction on every type, against the reference interpreter or plain C++.
#include <gtest/gtest.h>

#include <bit>
#include <numeric>

#include "tests/codegen/backend_fixture.h"
#include "tests/codegen/twins.h"

namespace braze::test {
namespace {

using ir::Bits;
using ir::Code;
using ir::DType;
using ir::Op;
using ir::Value;

BRAZE_BACKEND_SUITE(Arithmetic, BRAZE_CPU_RUNNERS, BRAZE_GPU_RUNNERS);
BRAZE_BACKEND_SUITE(CpuMaths, BRAZE_CPU_RUNNERS);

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

TEST_P(CpuMaths, FunctionsKeepTheirBoundsEverywhere) {
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    const int64_t count = dtype == DType::kF32 ? 1 << 14 : 1 << 11;
    Twins twins(dtype, warp_size(),
                {random_elements(dtype, count, 1), random_elements(dtype, count, 2)});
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
                                    random_elements(dtype, kPairCount, 3));
    ASSERT_TRUE(run(builder.kernel, kPairCount, arguments));
    for (size_t i = 1; i < arguments.size(); i += 2) {
      EXPECT_EQ(differences(array_of(dtype, arguments[i]), array_of(dtype, arguments[i + 1])), "")
          << ir::name(maths_functions()[i / 2]) << " of " << ir::name(dtype);
    }
  }
}

}  // namespace
}  // namespace braze::test
