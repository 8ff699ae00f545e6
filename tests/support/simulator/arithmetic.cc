#include "tests/support/simulator/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <stdexcept>
#include <type_traits>

namespace braze::test {
namespace {

using ir::Bits;
using ir::Code;
using ir::DType;
using ir::Op;

struct Lanes {
  absl::Span<const int> threads;
  Registers registers;

  template <class Function>
  void apply(Function function) const {
    const auto [result, a, b, c] = registers;
    for (const int t : threads) result[t] = function(a[t], b[t], c[t]);
  }

  template <class Predicate>
  void require(const char* message, Predicate holds) const {
    for (const int t : threads) {
      if (!holds(registers.a[t], registers.b[t])) throw ThreadFault{t, message};
    }
  }
};

// Rounding these once more, to f32, stays far inside every device's bound.
double maths(Op op, double x, double y) {
  switch (op) {
      // clang-format off
    case Op::kFloor: return std::floor(x);
    case Op::kCeil: return std::ceil(x);
    case Op::kTrunc: return std::trunc(x);
    case Op::kRound: return std::nearbyint(x);
    case Op::kSqrt: return std::sqrt(x);
    case Op::kRsqrt: return 1 / std::sqrt(x);
    case Op::kExp: return std::exp(x);
    case Op::kExpm1: return std::expm1(x);
    case Op::kLog: return std::log(x);
    case Op::kLog1p: return std::log1p(x);
    case Op::kLog2: return std::log2(x);
    case Op::kLog10: return std::log10(x);
    case Op::kSin: return std::sin(x);
    case Op::kCos: return std::cos(x);
    case Op::kTan: return std::tan(x);
    case Op::kAsin: return std::asin(x);
    case Op::kAcos: return std::acos(x);
    case Op::kAtan: return std::atan(x);
    case Op::kSinh: return std::sinh(x);
    case Op::kCosh: return std::cosh(x);
    case Op::kTanh: return std::tanh(x);
    case Op::kAsinh: return std::asinh(x);
    case Op::kAcosh: return std::acosh(x);
    case Op::kAtanh: return std::atanh(x);
    case Op::kExp2: return std::exp2(x);
    case Op::kCbrt: return std::cbrt(x);
    case Op::kErfc: return std::erfc(x);
    case Op::kErf: return std::erf(x);
    case Op::kPow: return std::pow(x, y);
    case Op::kAtan2: return std::atan2(x, y);
    case Op::kHypot: return std::hypot(x, y);
    case Op::kCopySign: return std::copysign(x, y);
    case Op::kAbs: return std::fabs(x);
    case Op::kNegate: return -x;
    default: throw std::logic_error("the simulator has no float " + std::string(ir::name(op)));
      // clang-format on
  }
}

template <class Float>
void on_floats(const ir::Instruction& instruction, const Lanes& lanes) {
  using Word = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;
  const auto number = [](Bits bits) { return std::bit_cast<Float>(static_cast<Word>(bits)); };
  const auto binary = [&](auto function) {
    lanes.apply([&](Bits a, Bits b, Bits) {
      return std::bit_cast<Word>(static_cast<Float>(function(number(a), number(b))));
    });
  };
  const auto compare = [&](auto function) {
    lanes.apply([&](Bits a, Bits b, Bits) { return function(number(a), number(b)); });
  };
  if (instruction.code == Code::kFma) {
    return lanes.apply([&](Bits a, Bits b, Bits c) {
      return std::bit_cast<Word>(std::fma(number(a), number(b), number(c)));
    });
  }
  if (instruction.code == Code::kRoughExp2) {
    return binary([](Float a, Float) { return a < -126 ? 0 : std::exp2(a); });
  }
  if (instruction.code == Code::kRoughReciprocal) {
    const auto flushed = [](Float a) { return std::fpclassify(a) == FP_SUBNORMAL ? a * 0 : a; };
    return binary([=](Float a, Float) { return flushed(1 / flushed(a)); });
  }
  if (instruction.code == Code::kModulo) {
    return binary([](Float a, Float b) { return std::fmod(a, b); });
  }
  if (instruction.code == Code::kPackHalves) {
    const auto half = [&](Bits a) {
      return ir::convert(a, DType::kF32, static_cast<DType>(instruction.immediate));
    };
    return lanes.apply([&](Bits a, Bits b, Bits) { return half(a) | half(b) << 16; });
  }
  switch (const Op op = instruction.op) {
    case Op::kAdd:
      return binary(std::plus());
    case Op::kSubtract:
      return binary(std::minus());
    case Op::kMultiply:
      return binary(std::multiplies());
    case Op::kDivide:
      return binary(std::divides());
    case Op::kMaximum:
    case Op::kMinimum:
      return binary([op, drops_nan = instruction.code == Code::kExtremeNumber](Float a, Float b) {
        if (std::isnan(a) || std::isnan(b)) return !drops_nan ? a + b : std::isnan(a) ? b : a;
        const bool less = a < b || (a == b && std::signbit(a));
        return less == (op == Op::kMinimum) ? a : b;
      });
    case Op::kEqual:
      return compare(std::equal_to());
    case Op::kNotEqual:
      return compare(std::not_equal_to());
    case Op::kLess:
      return compare(std::less());
    case Op::kLessEqual:
      return compare(std::less_equal());
    default:
      return binary([op](Float a, Float b) { return maths(op, a, b); });
  }
}

// Every integer type fits in 128 signed bits, as do the results that are checked for overflow.
class Integers {
 public:
  using Wide = __int128_t;

  explicit Integers(DType dtype)
      : bit_count_(dtype == DType::kBool ? 1 : 8 * ir::byte_size(dtype)),
        mask_(~Bits{0} >> (64 - bit_count_)),
        sign_(ir::is_signed_integer(dtype) ? ir::lowest(dtype) : 0) {}

  [[nodiscard]] Wide value(Bits bits) const { return Wide{bits ^ sign_} - sign_; }
  [[nodiscard]] Bits wrap(Wide value) const { return static_cast<Bits>(value) & mask_; }
  [[nodiscard]] bool holds(Wide number) const { return value(wrap(number)) == number; }
  [[nodiscard]] int bit_count() const { return bit_count_; }

 private:
  int bit_count_;
  Bits mask_;
  Bits sign_;
};
using Wide = Integers::Wide;

constexpr const char* kOverflow = "index arithmetic overflows";

void on_integers(const ir::Instruction& instruction, DType dtype, const Lanes& lanes) {
  const Integers type(dtype);
  const auto exact = [&](auto function) {
    lanes.apply(
        [&](Bits a, Bits b, Bits) { return type.wrap(function(type.value(a), type.value(b))); });
  };
  const auto checked = [&](auto function) {
    if (instruction.no_wrap) {
      lanes.require(kOverflow, [&](Bits a, Bits b) {
        return type.holds(function(type.value(a), type.value(b)));
      });
    }
    exact(function);
  };
  const auto product = [](Wide a, Wide b) { return static_cast<__uint128_t>(a) * b; };
  if (instruction.code == Code::kPopCount)
    return lanes.apply([](Bits a, Bits, Bits) { return std::popcount(a); });
  if (instruction.code == Code::kMulHigh) {
    return exact([&](Wide a, Wide b) { return product(a, b) >> type.bit_count(); });
  }
  if (instruction.code == Code::kQuotient || instruction.code == Code::kModulo) {
    lanes.require("the divisor is 0, or the quotient overflows", [&](Bits a, Bits b) {
      return b != 0 && (type.value(b) != -1 || type.holds(-type.value(a)));
    });
    return instruction.code == Code::kQuotient ? exact(std::divides()) : exact(std::modulus());
  }
  switch (instruction.op) {
    case Op::kNegate:
      return checked([](Wide a, Wide) { return -a; });
    case Op::kAbs:
      return exact([](Wide a, Wide) { return a < 0 ? -a : a; });
    case Op::kNot:
      return exact([](Wide a, Wide) { return ~a; });
    case Op::kAdd:
      return checked(std::plus());
    case Op::kSubtract:
      return checked(std::minus());
    case Op::kMultiply:
      return checked(product);
    case Op::kMaximum:
      return exact([](Wide a, Wide b) { return std::max(a, b); });
    case Op::kMinimum:
      return exact([](Wide a, Wide b) { return std::min(a, b); });
    case Op::kAnd:
      return exact(std::bit_and());
    case Op::kOr:
      return exact(std::bit_or());
    case Op::kXor:
      return exact(std::bit_xor());
    case Op::kEqual:
      return exact(std::equal_to());
    case Op::kNotEqual:
      return exact(std::not_equal_to());
    case Op::kLess:
      return exact(std::less());
    case Op::kLessEqual:
      return exact(std::less_equal());
    case Op::kShiftLeft:
    case Op::kShiftRight:
      lanes.require("the shift count is out of range",
                    [&](Bits, Bits b) { return b < static_cast<Bits>(type.bit_count()); });
      if (instruction.op == Op::kShiftRight) return exact([](Wide a, Wide b) { return a >> b; });
      return exact([](Wide a, Wide b) { return static_cast<Bits>(a) << b; });
    default:
      throw std::logic_error("the simulator has no integer " +
                             std::string(ir::name(instruction.op)));
  }
}

void cast(const ir::Instruction& instruction, DType from, const Lanes& lanes) {
  const DType to = instruction.dtype;
  if (!ir::is_integer(from) || !ir::is_integer(to)) {
    return lanes.apply([&](Bits a, Bits, Bits) { return ir::convert(a, from, to); });
  }
  const Integers source(from);
  const Integers result(to);
  if (instruction.no_wrap) {
    lanes.require(kOverflow, [&](Bits a, Bits) { return result.holds(source.value(a)); });
  }
  lanes.apply([&](Bits a, Bits, Bits) { return result.wrap(source.value(a)); });
}

}  // namespace

void simulate_arithmetic(const ir::Instruction& instruction, DType operand_type,
                         absl::Span<const int> threads, const Registers& registers) {
  const Lanes lanes{threads, registers};
  const auto is = [&](Op op) { return instruction.code == Code::kCompute && instruction.op == op; };
  if (is(Op::kCast)) return cast(instruction, operand_type, lanes);
  if (is(Op::kBitcast)) return lanes.apply([](Bits a, Bits, Bits) { return a; });
  if (is(Op::kSelect)) return lanes.apply([](Bits a, Bits b, Bits c) { return a != 0 ? b : c; });
  if (instruction.code == Code::kPickBytes) {
    return lanes.apply([digits = instruction.immediate](Bits a, Bits b, Bits) {
      Bits result = 0;
      for (int i = 0; i < 4; ++i)
        result |= ((b << 32 | a) >> 8 * (digits >> 4 * i & 7) & 0xff) << 8 * i;
      return result;
    });
  }
  if (instruction.code == Code::kFmaPairs) {
    return lanes.apply([half = static_cast<DType>(instruction.immediate)](Bits a, Bits b, Bits c) {
      const auto fma = [&](int shift) {
        const auto number = [&](Bits pair) { return ir::to_double(pair >> shift & 0xffff, half); };
        return ir::from_double(std::fma(number(a), number(b), number(c)), half) << shift;
      };
      return fma(0) | fma(16);
    });
  }
  if (operand_type == DType::kF32) return on_floats<float>(instruction, lanes);
  if (operand_type == DType::kF64) return on_floats<double>(instruction, lanes);
  on_integers(instruction, operand_type, lanes);
}

}  // namespace braze::test
