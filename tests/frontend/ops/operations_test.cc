// Every elementwise operation on every dtype, at the values where implementations go wrong. One
// plan holds many operations, which keeps the number of kernels small.
#include <cmath>
#include <limits>

#include "frontend/trace/trace.h"
#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using frontend::is_float;
using frontend::is_integer;

std::vector<uint64_t> special_floats(ir::DType dtype) {
  const ir::Bits infinity = ir::highest(dtype);
  const ir::Bits smallest_normal = ir::Bits{1} << ir::info(dtype).fraction_bits;
  const ir::Bits one = ir::from_double(1, dtype);
  std::vector<uint64_t> values = {0,       1,   smallest_normal - 1, smallest_normal, one - 1,
                                  one + 1, one, infinity - 1,        infinity};
  // Ties, the limits of integer types, and the points where exponentials overflow.
  for (const double value :
       {1e-5,   0.1,    0.5,    1.5,        2.0,   2.5,   3.0,     3.14159265358979,
        88.6,   89.2,   100.0,  709.782712, 128.0, 710.0, 65520.0, 0x1p31,
        0x1p32, 0x1p63, 0x1p64, 1e30,       1e200}) {
    values.push_back(ir::from_double(value, dtype));
  }
  const ir::Bits sign = ir::from_double(-0.0, dtype);
  for (size_t i = values.size(); i-- > 0;) values.push_back(values[i] | sign);
  values.push_back(ir::from_double(std::numeric_limits<double>::quiet_NaN(), dtype));
  return values;
}

std::vector<uint64_t> special_values(DType public_dtype) {
  const ir::DType dtype = frontend::to_ir(public_dtype);
  if (ir::is_float(dtype)) return special_floats(dtype);
  std::vector<uint64_t> values = {ir::lowest(dtype), ir::lowest(dtype) + 1, ir::highest(dtype),
                                  ir::highest(dtype) - 1};
  // Shift counts, and numbers that a conversion in two steps would round twice.
  for (const int64_t value : {0L,
                              1L,
                              2L,
                              3L,
                              7L,
                              8L,
                              15L,
                              16L,
                              31L,
                              32L,
                              63L,
                              64L,
                              100L,
                              257L,
                              2049L,
                              0x1010001L,
                              0x101000000000001L,
                              0x1000001000000001L,
                              -1L,
                              -2L,
                              -7L,
                              -100L,
                              -0x1010001L}) {
    values.push_back(ir::from_int(value, dtype));
  }
  return values;
}

Tensors maths_functions(const Tensor& x) {
  return {sqrt(x),  rsqrt(x), exp(x),  expm1(x), log(x),   log1p(x), log2(x),
          log10(x), sin(x),   cos(x),  tan(x),   asin(x),  acos(x),  atan(x),
          sinh(x),  cosh(x),  tanh(x), asinh(x), acosh(x), atanh(x), erf(x)};
}

class Operations : public DeviceTest {
 protected:
  static Tensor stored(const std::vector<uint64_t>& elements, DType dtype) {
    return from_bits(elements, {elements.size()}, dtype, device());
  }

  // Two tensors that hold every pair of special values.
  static std::pair<Tensor, Tensor> special_pairs(DType dtype) {
    const std::vector<uint64_t> values = special_values(dtype);
    std::vector<uint64_t> first;
    std::vector<uint64_t> second;
    for (const uint64_t value : values) {
      first.insert(first.end(), values.size(), value);
      second.insert(second.end(), values.begin(), values.end());
    }
    return {stored(first, dtype), stored(second, dtype)};
  }

  // The special values, then bit patterns spread over the whole type, then everyday numbers.
  static Tensor sweep(DType dtype) {
    const ir::DType type = frontend::to_ir(dtype);
    std::vector<uint64_t> values = special_values(dtype);
    for (uint64_t i = 0; i < 1000; ++i) {
      values.push_back(i * 0x9e3779b97f4a7c15 >> (64 - 8 * ir::byte_size(type)));
      values.push_back(ir::from_double(std::pow(static_cast<double>(i) / 201 - 2.4, 3), type));
    }
    return stored(values, dtype);
  }
};
BRAZE_ON_EVERY_DEVICE(Operations);

TEST_P(Operations, ExactOnesGiveTheReferenceBits) {
  for (const DType dtype : kRealDTypes) {
    const auto [a, b] = special_pairs(dtype);
    Tensors results = {a == b,        a != b,        a<b, a <= b, a> b,  a >= b, a && b, a || b,
                       maximum(a, b), minimum(a, b), where(a < b, a, b), !a};
    const auto also = [&](const Tensors& more) {
      results.insert(results.end(), more.begin(), more.end());
    };
    if (dtype != DType::boolean) {
      also({a + b, a - b, a * b, a / b, a % b, floor_divide(a, b), -a, abs(a), sign(a)});
    }
    if (!is_float(dtype)) also({a & b, a | b, a ^ b, ~a});
    if (is_integer(dtype)) also({a << b, a >> b, pow(a, b)});
    if (is_float(dtype)) {
      also(
          {floor(a), ceil(a), trunc(a), round(a), copysign(a, b), isnan(a), isinf(a), isfinite(a)});
    }
    EXPECT_THAT(results, MatchesReference()) << dtype;
  }
}

TEST_P(Operations, NarrowResultsWrapOrRoundBeforeTheyAreUsed) {
  for (const DType dtype : {DType::i8, DType::u8, DType::i16, DType::u16, DType::f16, DType::bf16,
                            DType::f8e4m3, DType::f8e5m2}) {
    const auto [a, b] = special_pairs(dtype);
    EXPECT_THAT((Tensors{(a + b).astype(DType::f64), a * b < a, floor_divide(a - b, 3),
                         maximum(-a, abs(b)), (a * a + b) / 2}),
                MatchesReference())
        << dtype;
  }
}

TEST_P(Operations, EveryDTypeCastsToEveryOther) {
  for (const DType from : kRealDTypes) {
    const Tensor x = from == DType::boolean ? stored({0, 1, 1}, from) : sweep(from);
    Tensors results;
    for (const DType to : kRealDTypes) {
      if (to == from) continue;
      results.push_back(x.astype(to));
      const bool same_size =
          ir::byte_size(frontend::to_ir(from)) == ir::byte_size(frontend::to_ir(to));
      if (same_size && from != DType::boolean && to != DType::boolean) {
        results.push_back(bitcast(x, to));
      }
    }
    EXPECT_THAT(results, MatchesReference()) << from;
  }
}

TEST_P(Operations, MathsFunctionsAreWithinTheirBounds) {
  for (const DType dtype : kFloatDTypes) {
    EXPECT_THAT(maths_functions(sweep(dtype)), MatchesReference()) << dtype;
    const auto [a, b] = special_pairs(dtype);
    EXPECT_THAT((Tensors{pow(a, b), atan2(a, b), hypot(a, b)}), MatchesReference()) << dtype;
  }
}

TEST(CpuMaths, ErfcIsWithinAnUlpToTheEndOfItsTail) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> values = {-kInfinity, -1e30F, -0.0F, 1e-40F, 1e30F, kInfinity};
  for (int i = -5000; i < 11'000; ++i) values.push_back(static_cast<float>(i) / 1000);
  const auto found = erfc(asarray(values).to(Device::cpu())).to_vector<float>();
  for (size_t i = 0; i < values.size(); ++i) {
    const double exact = std::erfc(static_cast<double>(values[i]));
    const auto rounded = static_cast<float>(exact);
    ASSERT_LT(std::abs(found[i] - exact), std::nextafter(rounded, kInfinity) - rounded)
        << values[i];
  }
  EXPECT_TRUE(std::isnan(erfc(full({}, NAN, DType::f32, Device::cpu())).item<float>()));
}

// The same elements go through a vector body, a strided loop and a kernel of one element.
TEST_P(Operations, AMathsFunctionHasOneValueHoweverItIsReached) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor x = input({1031}, dtype, -1, 3);
    const Tensors whole = maths_functions(x);
    eval(whole);
    for (const Index& part : {Index(slice(none, none, -3)), Index(517)}) {
      Tensors expected;
      for (const Tensor& result : whole) expected.push_back(result[part]);
      EXPECT_THAT(maths_functions(x[part]), HasBitsOf(expected)) << dtype;
    }
  }
}

// A compiler that knows an operand evaluates the function itself, and rounds in its own way.
TEST_P(Operations, AMathsFunctionHasOneValueWhateverTheCompilerKnows) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor loaded = input({8}, dtype, -1, 1);
    const auto constant = [&](double value) { return frontend::constant_like(value, loaded); };
    const auto functions = [&](const Tensor& x) {
      Tensors results = maths_functions(x);
      results.insert(results.end(), {pow(x, x), atan2(x, x * x), hypot(x, x * x)});
      // A shared input makes them one kernel.
      for (Tensor& result : results) result = copysign(result, loaded);
      return results;
    };
    const Tensor bytes = input({8}, DType::u8);
    const auto operands = [&] {
      return Tensors{-constant(-0.3), bytes.astype(dtype) * constant(0) + constant(2),
                     where(loaded < 0, constant(0.3), constant(11.1))};
    };
    for (size_t i = 0; i < operands().size(); ++i) {
      EXPECT_THAT(functions(operands()[i]), HasBitsOf(functions(operands()[i].eval())))
          << dtype << " " << i;
    }
  }
}

TEST_P(Operations, EveryDTypeReducesAndScans) {
  for (const DType dtype : kRealDTypes) {
    const auto [a, b] = special_pairs(dtype);
    const Tensor x = reshape(stack({a, b, input(a.shape(), dtype), a}, 1), {-1, 2}).eval();
    const Tensor y = input({5, 131}, dtype);
    EXPECT_THAT((Tensors{max(x, {1}), min(x, {1}), argmax(x, 1), argmin(x, 1), sum(x, 1),
                         prod(x, 1), all(x, 1), any(x, 1)}),
                MatchesReference())
        << dtype;
    EXPECT_THAT(
        (Tensors{max(y, {1}), min(y, {1}), argmax(y, 1), argmin(y, 1), sum(y, 1), prod(y, 1),
                 mean(y, 1), var(y, 1), cumulative_sum(y, 1), cumulative_prod(y, 1)}),
        MatchesReference())
        << dtype;
  }
}

}  // namespace
}  // namespace braze::test
