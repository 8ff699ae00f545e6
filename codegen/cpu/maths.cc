#include "codegen/cpu/maths.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <initializer_list>
#include <limits>
#include <numbers>

#include "codegen/cpu/imports.h"

namespace braze::codegen {
namespace {

using ir::Op;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
// ln 2 in two parts. The first is short, so its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

// Constants and bit patterns that take their type from another value.
class Terms {
 public:
  explicit Terms(IrBuilder& builder) : b(builder) {}

  static Value* number(Value* like, double value) {
    return llvm::ConstantFP::get(like->getType(), value);
  }
  static Value* integer(Value* like, uint64_t value) {
    return llvm::ConstantInt::get(like->getType(), value);
  }
  Value* bits(Value* x) {
    llvm::Type* type = x->getType();
    return b.CreateBitCast(x, type->getWithNewType(b.getIntNTy(type->getScalarSizeInBits())));
  }
  Value* floats(Value* bits) {
    const bool single = bits->getType()->getScalarSizeInBits() == 32;
    return b.CreateBitCast(
        bits, bits->getType()->getWithNewType(single ? b.getFloatTy() : b.getDoubleTy()));
  }
  Value* plus(Value* x, double y) { return b.CreateFAdd(x, number(x, y)); }
  Value* times(Value* x, double y) { return b.CreateFMul(x, number(x, y)); }
  Value* below(Value* x, double y) { return b.CreateFCmpOLT(x, number(x, y)); }
  Value* above(Value* x, double y) { return b.CreateFCmpOGT(x, number(x, y)); }
  Value* equals(Value* x, double y) { return b.CreateFCmpOEQ(x, number(x, y)); }
  Value* replace(Value* condition, double y, Value* x) {
    return b.CreateSelect(condition, number(x, y), x);
  }
  Value* at_most(Value* x, double y) { return replace(above(x, y), y, x); }  // keeps a NaN
  Value* abs(Value* x) { return b.CreateUnaryIntrinsic(intrinsic::fabs, x); }
  Value* sqrt(Value* x) { return b.CreateUnaryIntrinsic(intrinsic::sqrt, x); }

  IrBuilder& b;
};

// The coefficients are minimax fits, each within a tenth of an f32 ulp on its interval.
class Maths : Terms {
 public:
  Maths(IrBuilder& builder, CpuLevel level) : Terms(builder), level_(level) {}

  Value* apply(Op op, Operands operands) {
    Value* x = operands[0];
    if (op == Op::kRsqrt) return rsqrt(x);
    if (x->getType()->getScalarType()->isFloatTy()) {
      if (op == Op::kExp) return exp(x);
      if (op == Op::kLog) return log(x);
      if (op == Op::kTanh) return tanh(x);
      if (op == Op::kErf) return erf(x);
      if (op == Op::kErfc) return erfc(x);
      if (op == Op::kPow) return pow(x, operands[1]);
    }
    if (op == Op::kPow) return double_pow(x, operands[1]);
    if (op == Op::kExp || op == Op::kSinh || op == Op::kCosh) return exponential(op, x);
    if (op == Op::kAsinh || op == Op::kAcosh || op == Op::kLog1p) return logarithmic(op, x);
    Value* y = sleef(op, operands);
    return op == Op::kAtanh || op == Op::kExpm1 || op == Op::kTanh || op == Op::kTan
               ? keep_tiny(x, y)
               : y;
  }

 private:
  [[nodiscard]] bool is_avx512_float(Value* x) const {
    return level_ == CpuLevel::kAvx512 && x->getType()->getScalarType()->isFloatTy();
  }

  // Applies `call`, which takes whole registers, to each register of the operands.
  Value* by_register(Operands operands, llvm::function_ref<Value*(Operands)> call) {
    auto* type = llvm::cast<llvm::FixedVectorType>(operands[0]->getType());
    const unsigned lanes = 8 * vector_bytes(level_) / type->getScalarSizeInBits();
    const unsigned count = type->getNumElements();
    std::vector<Value*> results;
    for (unsigned first = 0; first < count; first += lanes) {
      std::vector<Value*> registers;
      // Half a register is repeated to fill it.
      for (Value* operand : operands) {
        registers.push_back(
            b.CreateShuffleVector(operand, operand, llvm::createSequentialMask(first, lanes, 0)));
      }
      results.push_back(call(registers));
    }
    if (results.size() > 1) return llvm::concatenateVectors(b, results);
    return b.CreateShuffleVector(results[0], llvm::createSequentialMask(0, count, 0));
  }

  Value* multiply_add(Value* x, Value* y, Value* z) {
    if (level_ == CpuLevel::kSse2) return b.CreateFAdd(b.CreateFMul(x, y), z);
    return b.CreateIntrinsic(intrinsic::fma, {x->getType()}, {x, y, z});
  }

  // Highest power first.
  Value* polynomial(Value* x, std::initializer_list<double> coefficients) {
    Value* sum = nullptr;
    for (const double coefficient : coefficients) {
      sum = sum == nullptr ? number(x, coefficient) : multiply_add(sum, x, number(x, coefficient));
    }
    return sum;
  }

  Value* rsqrt(Value* x) {
    if (!is_avx512_float(x)) return b.CreateFDiv(number(x, 1), sqrt(x));
    // One Newton step from 14 bits. It makes NaN of the estimates for 0 and infinity, which are
    // right.
    Value* y = by_register(x, [&](Operands in) {
      return b.CreateIntrinsic(intrinsic::x86_avx512_rsqrt14_ps_512, {},
                               {in[0], number(in[0], 0), b.getInt16(0xffff)});
    });
    Value* error = multiply_add(b.CreateFNeg(b.CreateFMul(x, y)), y, number(x, 1));
    Value* refined = multiply_add(times(y, 0.5), error, y);
    return b.CreateSelect(b.CreateFCmpUNO(error, error), y, refined);
  }

  // e^x = 2^n * e^r, for |x| up to 104. Unless `extreme`, the result must be a normal number.
  Value* bounded_exp(Value* x, bool extreme) {
    constexpr double kRounder = 0x1.8p23;  // a sum with it has an integer in its low bits
    Value* shifted = multiply_add(x, number(x, std::numbers::log2e), number(x, kRounder));
    Value* n = plus(shifted, -kRounder);
    Value* r = multiply_add(n, number(x, -kLn2Low), multiply_add(n, number(x, -kLn2High), x));
    Value* power =
        polynomial(r, {0.0013820743, 0.008368676, 0.041668266, 0.16666521, 0.49999994, 1, 1});
    if (is_avx512_float(x)) {
      constexpr int kCurrentRounding = 4;
      return by_register({power, n}, [&](Operands in) {
        return b.CreateIntrinsic(
            intrinsic::x86_avx512_mask_scalef_ps_512, {},
            {in[0], in[1], in[0], b.getInt16(0xffff), b.getInt32(kCurrentRounding)});
      });
    }
    const auto scale = [&](Value* value, Value* exponent) {
      return b.CreateFMul(value,
                          floats(b.CreateAdd(b.CreateShl(exponent, 23), bits(number(x, 1)))));
    };
    if (!extreme) return scale(power, bits(shifted));
    Value* half = b.CreateLShr(bits(shifted), 1);
    return scale(scale(power, half), b.CreateSub(bits(shifted), half));
  }

  Value* exp(Value* x) {
    // Computing an underflow takes the processor's slow path, and masked scores are often -inf.
    Value* vanishes = below(x, -104);
    return replace(vanishes, 0, bounded_exp(replace(vanishes, 0, at_most(x, 89)), true));
  }

  Value* tanh(Value* x) {
    Value* a = at_most(abs(x), 10);
    Value* square = b.CreateFMul(a, a);
    Value* series =
        polynomial(square, {-0.005716203, 0.020649709, -0.053743172, 0.13331486, -0.33333284});
    Value* near = multiply_add(b.CreateFMul(series, square), a, a);
    Value* far =
        plus(b.CreateFDiv(number(x, -2), plus(bounded_exp(b.CreateFAdd(a, a), false), 1)), 1);
    return b.CreateCopySign(b.CreateSelect(below(a, 0.625), near, far), x);
  }

  Value* erf(Value* x) {
    Value* a = at_most(abs(x), 4);
    Value* series =
        polynomial(b.CreateFMul(a, a), {7.920368e-05, -0.00080307614, 0.005190734, -0.026855126,
                                        0.11283618, -0.3761263, 0.12837917});
    Value* log_of_rest = polynomial(a, {0.00018556567, -0.002939547, 0.021805152, -0.103037156,
                                        -0.6382258, -1.12704, -0.00035370892});
    Value* far = b.CreateFSub(number(x, 1), bounded_exp(log_of_rest, false));
    return b.CreateCopySign(b.CreateSelect(below(a, 1), multiply_add(series, a, a), far), x);
  }

  // 2^t in f64, but only exact enough to round to f32. The result must be a normal number.
  Value* wide_exp2(Value* t) {
    constexpr double kRounder = 0x1.8p52 + 1023;  // leaves the biased exponent in the low bits
    Value* shifted = plus(t, kRounder);
    Value* power = polynomial(b.CreateFSub(t, plus(shifted, -kRounder)),
                              {0.000153533654769277, 0.0013398874773406981, 0.009618437345470477,
                               0.055503324699035496, 0.24022647913719625, 0.6931472028559706, 1});
    return b.CreateFMul(power, floats(b.CreateShl(bits(shifted), 52)));
  }

  // e^(-a^2) times a polynomial in 3 / (3 + a), in f64 so that the square loses nothing.
  Value* erfc(Value* x) {
    // As in exp(), an underflow is not computed.
    Value* vanishes = above(abs(x), 10.1);
    Value* a =
        b.CreateFPExt(replace(vanishes, 0, abs(x)), x->getType()->getWithNewType(b.getDoubleTy()));
    Value* u = b.CreateFDiv(number(a, 3), plus(a, 3));
    Value* series = polynomial(
        u, {0.0556291713163, -0.291664325035, 0.534578622278, -0.439632020069, 0.402217789061,
            -0.00122648738404, 0.191906553957, 0.171473972279, 0.188680727837, 0.188035993759});
    Value* gaussian = wide_exp2(times(b.CreateFMul(a, a), -std::numbers::log2e));
    Value* tail = replace(vanishes, 0, b.CreateFMul(b.CreateFMul(series, u), gaussian));
    return b.CreateFPTrunc(b.CreateSelect(below(x, 0), b.CreateFSub(number(a, 2), tail), tail),
                           x->getType());
  }

  // x = fraction * 2^exponent, with the fraction between the roots of a half and of two.
  struct Split {
    Value* fraction;
    Value* exponent;
  };
  Split split(Value* x) {
    Value* tiny = below(x, std::numeric_limits<float>::min());
    Value* word = bits(b.CreateSelect(tiny, times(x, 0x1p24), x));
    Value* exponent = b.CreateAShr(b.CreateSub(word, bits(number(x, std::numbers::sqrt2 / 2))), 23);
    Value* whole = b.CreateSIToFP(exponent, x->getType());
    Value* ordinary = b.CreateAnd(above(x, 0), below(x, kInfinity));
    // The exponent carries the logarithm of what is not positive and finite.
    Value* special = replace(equals(x, 0), -kInfinity, replace(below(x, 0), kNaN, x));
    return {floats(b.CreateSub(word, b.CreateShl(exponent, 23))),
            b.CreateSelect(ordinary, b.CreateSelect(tiny, plus(whole, -24), whole), special)};
  }

  Value* log(Value* x) {
    const auto [fraction, exponent] = split(x);
    Value* f = plus(fraction, -1);
    Value* series = polynomial(f, {-0.07622862, 0.12908499, -0.13244689, 0.14181219, -0.16608763,
                                   0.20002, -0.250016, 0.33333325, -0.49999988});
    return multiply_add(exponent, number(x, std::numbers::ln2),
                        multiply_add(b.CreateFMul(series, f), f, f));
  }

  // 2^(y * log2 a), in f64 so that the product loses nothing.
  Value* positive_pow(Value* a, Value* y) {
    llvm::Type* doubles = a->getType()->getWithNewType(b.getDoubleTy());
    const auto [fraction, exponent] = split(a);
    Value* m = b.CreateFPExt(fraction, doubles);
    Value* z = b.CreateFDiv(plus(m, -1), plus(m, 1));
    Value* series =
        polynomial(b.CreateFMul(z, z), {0.3407449369656484, 0.41167187907528874, 0.5770835998034392,
                                        0.9617966732581374, 2.885390081790159});
    Value* t = b.CreateFMul(b.CreateFPExt(y, doubles),
                            multiply_add(series, z, b.CreateFPExt(exponent, doubles)));
    return b.CreateFPTrunc(wide_exp2(at_most(replace(below(t, -200), -200, t), 200)), a->getType());
  }

  Value* pow(Value* x, Value* y) {
    Value* a = abs(x);
    // Every larger float is an even integer.
    Value* small = b.CreateSelect(below(abs(y), 0x1p24), y, number(y, 0));
    Value* whole = b.CreateFPToSI(small, bits(y)->getType());
    Value* fractional = b.CreateFCmpONE(b.CreateSIToFP(whole, y->getType()), small);
    Value* is_one = b.CreateOr(
        {equals(y, 0), equals(x, 1), b.CreateAnd(equals(a, 1), equals(abs(y), kInfinity))});
    Value* magnitude = replace(is_one, 1, positive_pow(a, y));
    Value* negated =
        floats(b.CreateOr(bits(magnitude), b.CreateAnd(bits(x), b.CreateShl(whole, 31))));
    Value* no_root = b.CreateAnd(below(x, 0), below(a, kInfinity));
    return b.CreateSelect(fractional, replace(no_root, kNaN, magnitude), negated);
  }

  // For a function that equals x near 0. SLEEF halves its argument, which rounds a subnormal.
  Value* keep_tiny(Value* x, Value* y) { return b.CreateSelect(below(abs(x), 0x1p-100), x, y); }

  // SLEEF overflows just before the result does. That far out, f(x) is a multiple of f(x / 2)^2.
  Value* exponential(Op op, Value* x) {
    Value* large = above(abs(x), x->getType()->getScalarType()->isFloatTy() ? 88 : 709);
    Value* y = sleef(op, b.CreateSelect(large, times(x, 0.5), x));
    y = b.CreateSelect(large, b.CreateFMul(op == Op::kExp ? y : times(y, 2), abs(y)), y);
    return op == Op::kSinh ? keep_tiny(x, y) : y;
  }

  // SLEEF's pow overflows early too. Only the result shows where, so those lanes are done again.
  Value* double_pow(Value* x, Value* y) {
    Value* first = sleef(Op::kPow, {x, y});
    Value* overflowed = equals(abs(first), kInfinity);
    llvm::BasicBlock* before = b.GetInsertBlock();
    auto* again = llvm::BasicBlock::Create(b.getContext(), "again", before->getParent());
    auto* after = llvm::BasicBlock::Create(b.getContext(), "after", before->getParent());
    b.CreateCondBr(b.CreateOrReduce(overflowed), again, after);
    b.SetInsertPoint(again);
    Value* root = sleef(Op::kPow, {abs(x), times(y, 0.5)});
    Value* second = b.CreateSelect(b.CreateAnd(overflowed, above(root, 2)),
                                   b.CreateCopySign(b.CreateFMul(root, root), first), first);
    b.CreateBr(after);
    b.SetInsertPoint(after);
    llvm::PHINode* result = b.CreatePHI(x->getType(), 2);
    result->addIncoming(first, before);
    result->addIncoming(second, again);
    return result;
  }

  // SLEEF overflows on huge arguments. There these functions are logarithms: a root halves them.
  Value* logarithmic(Op op, Value* x) {
    Value* a = op == Op::kAsinh ? abs(x) : x;
    Value* huge = above(a, x->getType()->getScalarType()->isFloatTy() ? 0x1p60 : 0x1p500);
    Value* root = b.CreateCopySign(sqrt(op == Op::kLog1p ? a : times(a, 0.5)), x);
    Value* y = sleef(op, b.CreateSelect(huge, root, x));
    y = b.CreateSelect(huge, times(y, 2), y);
    return op == Op::kAcosh ? y : keep_tiny(x, y);
  }

  Value* sleef(Op op, Operands operands) {
    const bool single = operands[0]->getType()->getScalarType()->isFloatTy();
    const std::string_view name =
        sleef_function(op, single ? ir::DType::kF32 : ir::DType::kF64, level_);
    return by_register(operands, [&](Operands in) {
      llvm::Type* type = in[0]->getType();
      llvm::CallInst* call = b.CreateCall(
          b.GetInsertBlock()->getModule()->getOrInsertFunction(
              name, llvm::FunctionType::get(type, std::vector(in.size(), type), false)),
          in);
      call->setDoesNotAccessMemory();
      call->setDoesNotThrow();
      call->addFnAttr(llvm::Attribute::WillReturn);
      return call;
    });
  }

  CpuLevel level_;
};

}  // namespace

Value* cpu_maths(IrBuilder& builder, CpuLevel level, Op op, Operands operands) {
  llvm::Type* type = operands[0]->getType();
  if (type->isVectorTy()) return Maths(builder, level).apply(op, operands);
  std::vector<Value*> vectors;
  for (Value* operand : operands) {
    vectors.push_back(
        builder.CreateVectorSplat(8 * vector_bytes(level) / type->getScalarSizeInBits(), operand));
  }
  return builder.CreateExtractElement(Maths(builder, level).apply(op, vectors), uint64_t{0});
}

// The instruction gives its second operand on a tie or a NaN, so the two orders differ only there.
// Their bitwise or is the lesser zero or a NaN, and their bitwise and the greater zero.
Value* cpu_extreme(IrBuilder& builder, Op op, Value* a, Value* b) {
  Terms terms(builder);
  const auto pick = [&](Value* x, Value* y) {
    Value* wins = op == Op::kMaximum ? builder.CreateFCmpOGT(x, y) : builder.CreateFCmpOLT(x, y);
    return terms.bits(builder.CreateSelect(wins, x, y));
  };
  Value* one = pick(a, b);
  Value* other = pick(b, a);
  if (op == Op::kMinimum) return terms.floats(builder.CreateOr(one, other));
  Value* unordered = builder.CreateFCmpUNO(a, b);
  return terms.replace(unordered, kNaN, terms.floats(builder.CreateAnd(one, other)));
}

Value* software_f16_to_float(IrBuilder& builder, Value* bits) {
  Terms terms(builder);
  Value* word = builder.CreateZExt(bits, bits->getType()->getWithNewBitWidth(32));
  // The product moves the exponent to its new bias, and normalises a subnormal.
  Value* finite =
      terms.times(terms.floats(builder.CreateShl(builder.CreateAnd(word, 0x7fff), 13)), 0x1p112);
  Value* special = terms.floats(builder.CreateOr(terms.bits(finite), 0x7f800000));
  return builder.CreateCopySign(builder.CreateSelect(terms.below(finite, 0x1p16), finite, special),
                                terms.floats(builder.CreateShl(word, 16)));
}

Value* software_float_to_f16(IrBuilder& builder, Value* value) {
  Terms terms(builder);
  Value* a = terms.at_most(terms.abs(value), 0x1p16);
  Value* word = terms.bits(a);
  const auto constant = [&](uint32_t bits) { return Terms::integer(word, bits); };
  Value* odd = builder.CreateAnd(builder.CreateLShr(word, 13), 1);
  Value* rebiased = builder.CreateSub(word, constant((112U << 23) - 0xfff));
  Value* normal = builder.CreateLShr(builder.CreateAdd(rebiased, odd), 13);
  // The last place of a half is that of the f16 subnormals, so the sum rounds as they do.
  Value* subnormal = builder.CreateAnd(terms.bits(terms.plus(a, 0.5)), 0x7ff);
  Value* magnitude =
      builder.CreateSelect(builder.CreateFCmpUNO(a, a), constant(0x7e00),
                           builder.CreateSelect(terms.below(a, 0x1p-14), subnormal, normal));
  Value* sign = builder.CreateAnd(builder.CreateLShr(terms.bits(value), 16), 0x8000);
  return builder.CreateTrunc(builder.CreateOr(magnitude, sign),
                             word->getType()->getWithNewBitWidth(16));
}

}  // namespace braze::codegen
