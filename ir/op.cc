#include "ir/op.h"

#include <algorithm>
#include <array>

namespace braze::ir {
namespace {

using S = SourceOp;
using E = ElementwiseOp;
using V = ViewOp;
using R = ReductionOp;
using L = LibraryOp;
using enum Takes;

constexpr unsigned kSavedComplex = kSaved | kTakesComplex;

// clang-format off
constexpr auto kTable = std::to_array<OpInfo>({
    {Op::kParameter, "parameter", S::kParameter, 0, kAny, 0, kSaved | kReadInPlace},
    {Op::kScalar, "scalar", S::kScalar, 0, kAny, 0, kSaved | kReadInPlace, "", {}, Slots::kFirst},
    {Op::kConstant, "constant", S::kConstant, 0, kAny, 0, kSaved | kReadInPlace},
    {Op::kIota, "iota", S::kIota, 0, kAny, 1, kSaved | kReadInPlace},
    {Op::kUndefined, "undefined", S::kUndefined, 0, kAny, 0, kSaved | kReadInPlace},
    {Op::kRandomBits, "random_bits", S::kRandomBits, 2, kIntegers, 20, kSaved},
    {Op::kScores, "scores", S::kScores, 0, kAny, 0},
    {Op::kCast, "cast", E::kCast, 1, kAny, 1, kSaved},
    {Op::kBitcast, "bitcast", E::kBitcast, 1, kNumbers, 0, kSaved},
    {Op::kNegate, "negate", E::kNegate, 1, kNumbers, 1, kSaved},
    {Op::kAbs, "abs", E::kAbs, 1, kNumbers, 1, kSaved, "fabs"},
    {Op::kSign, "sign", E::kSign, 1, kNumbers, 3, kSaved | kExpanded},
    {Op::kNot, "not", E::kNot, 1, kIntegersAndBool, 1, kSaved},
    {Op::kFloor, "floor", E::kFloor, 1, kFloats, 1, kSaved, "floor"},
    {Op::kCeil, "ceil", E::kCeil, 1, kFloats, 1, kSaved, "ceil"},
    {Op::kTrunc, "trunc", E::kTrunc, 1, kFloats, 1, kSaved, "trunc"},
    {Op::kRound, "round", E::kRound, 1, kFloats, 1, kSaved, "rint"},
    {Op::kSqrt, "sqrt", E::kSqrt, 1, kFloats, 8, kSaved, "sqrt"},
    {Op::kRsqrt, "rsqrt", E::kMaths, 1, kFloats, 4, kSaved, "rsqrt"},
    {Op::kExp, "exp", E::kMaths, 1, kFloats, 10, kSaved, "exp"},
    {Op::kExpm1, "expm1", E::kMaths, 1, kFloats, 20, kSaved, "expm1"},
    {Op::kLog, "log", E::kMaths, 1, kFloats, 20, kSaved, "log"},
    {Op::kLog1p, "log1p", E::kMaths, 1, kFloats, 25, kSaved, "log1p"},
    {Op::kLog2, "log2", E::kMaths, 1, kFloats, 20, kSaved, "log2"},
    {Op::kLog10, "log10", E::kMaths, 1, kFloats, 20, kSaved, "log10"},
    {Op::kSin, "sin", E::kMaths, 1, kFloats, 25, kSaved, "sin"},
    {Op::kCos, "cos", E::kMaths, 1, kFloats, 25, kSaved, "cos"},
    {Op::kTan, "tan", E::kMaths, 1, kFloats, 30, kSaved, "tan"},
    {Op::kAsin, "asin", E::kMaths, 1, kFloats, 25, kSaved, "asin"},
    {Op::kAcos, "acos", E::kMaths, 1, kFloats, 25, kSaved, "acos"},
    {Op::kAtan, "atan", E::kMaths, 1, kFloats, 20, kSaved, "atan"},
    {Op::kSinh, "sinh", E::kMaths, 1, kFloats, 25, kSaved, "sinh"},
    {Op::kCosh, "cosh", E::kMaths, 1, kFloats, 15, kSaved, "cosh"},
    {Op::kTanh, "tanh", E::kMaths, 1, kFloats, 16, kSaved, "tanh"},
    {Op::kAsinh, "asinh", E::kMaths, 1, kFloats, 40, kSaved, "asinh"},
    {Op::kAcosh, "acosh", E::kMaths, 1, kFloats, 40, kSaved, "acosh"},
    {Op::kAtanh, "atanh", E::kMaths, 1, kFloats, 35, kSaved, "atanh"},
    {Op::kExp2, "exp2", E::kMaths, 1, kFloats, 6, kSaved, "exp2"},
    {Op::kCbrt, "cbrt", E::kMaths, 1, kFloats, 25, kSaved, "cbrt"},
    {Op::kErfc, "erfc", E::kMaths, 1, kFloats, 45, kSaved, "erfc"},
    {Op::kErf, "erf", E::kMaths, 1, kFloats, 22, kSaved, "erf"},
    {Op::kAdd, "add", E::kAdd, 2, kNumbers, 1, kSaved},
    {Op::kSubtract, "subtract", E::kSubtract, 2, kNumbers, 1, kSaved},
    {Op::kMultiply, "multiply", E::kMultiply, 2, kNumbers, 1, kSaved},
    {Op::kDivide, "divide", E::kDivide, 2, kFloats, 9, kSaved},
    {Op::kFloorDivide, "floor_divide", E::kFloorDivide, 2, kNumbers, 40, kSaved | kExpanded},
    {Op::kRemainder, "remainder", E::kRemainder, 2, kNumbers, 30, kSaved | kExpanded},
    {Op::kPow, "pow", E::kMaths, 2, kNumbers, 60, kSaved, "pow"},
    {Op::kMaximum, "maximum", E::kMaximum, 2, kAny, 1, kSaved},
    {Op::kMinimum, "minimum", E::kMinimum, 2, kAny, 1, kSaved},
    {Op::kAtan2, "atan2", E::kMaths, 2, kFloats, 40, kSaved, "atan2"},
    {Op::kHypot, "hypot", E::kMaths, 2, kFloats, 20, kSaved, "hypot"},
    {Op::kCopySign, "copysign", E::kCopySign, 2, kFloats, 1, kSaved, "copysign"},
    {Op::kAnd, "and", E::kAnd, 2, kIntegersAndBool, 1, kSaved},
    {Op::kOr, "or", E::kOr, 2, kIntegersAndBool, 1, kSaved},
    {Op::kXor, "xor", E::kXor, 2, kIntegersAndBool, 1, kSaved},
    {Op::kShiftLeft, "shift_left", E::kShiftLeft, 2, kIntegers, 2, kSaved},
    {Op::kShiftRight, "shift_right", E::kShiftRight, 2, kIntegers, 2, kSaved},
    {Op::kEqual, "equal", E::kEqual, 2, kAny, 1, kSaved | kComparison},
    {Op::kNotEqual, "not_equal", E::kNotEqual, 2, kAny, 1, kSaved | kComparison},
    {Op::kLess, "less", E::kLess, 2, kAny, 1, kSaved | kComparison},
    {Op::kLessEqual, "less_equal", E::kLessEqual, 2, kAny, 1, kSaved | kComparison},
    {Op::kSelect, "select", E::kSelect, 3, kAny, 1, kSaved},
    {Op::kCustom, "custom", E::kCustom, kVariadic, kNumbers, 30, kSaved},
    {Op::kComplex, "complex", E::kOfParts, 2, kWideFloats, 0, kSaved | kExpanded},
    {Op::kReal, "real", E::kOfParts, 1, kNone, 0, kSavedComplex | kExpanded},
    {Op::kImag, "imag", E::kOfParts, 1, kNone, 0, kSavedComplex | kExpanded},
    {Op::kCosTurns, "cos_turns", E::kTurns, 2, kWideFloats, 12, kExpanded},
    {Op::kSinTurns, "sin_turns", E::kTurns, 2, kWideFloats, 12, kExpanded},
    {Op::kReshape, "reshape", V::kReshape, 1, kAny, 0, kSavedComplex | kReadInPlace},
    {Op::kBroadcast, "broadcast", V::kBroadcast, 1, kAny, 0, kSavedComplex | kReadInPlace},
    {Op::kPermute, "permute", V::kPermute, 1, kAny, 0, kSavedComplex | kReadInPlace},
    {Op::kSlice, "slice", V::kSlice, 1, kAny, 0, kSavedComplex | kReadInPlace, "", {},
     Slots::kWindows},
    {Op::kRoll, "roll", V::kRoll, 1, kAny, 2, kSavedComplex, "", {}, Slots::kAllButFirst},
    {Op::kPad, "pad", V::kPad, 2, kAny, 3, kSavedComplex},
    {Op::kPart, "part", V::kPart, 1, kAny, 0, kReadInPlace},
    {Op::kConcat, "concat", V::kConcat, kVariadic, kAny, 3, kSavedComplex},
    {Op::kUpdate, "update", V::kUpdate, 2, kAny, 3, kSavedComplex, "", {}, Slots::kWindows},
    {Op::kGather, "gather", V::kGather, kVariadic, kAny, 6, kSavedComplex},
    {Op::kScatterAdd, "scatter_add", OpKind::kScatter, kVariadic, kNumbers, 10, kSavedComplex, "",
     Op::kAdd},
    {Op::kScatterMax, "scatter_max", OpKind::kScatter, kVariadic, kNumbers, 10, kSaved, "",
     Op::kMaximum},
    {Op::kScatterMin, "scatter_min", OpKind::kScatter, kVariadic, kNumbers, 10, kSaved, "",
     Op::kMinimum},
    {Op::kScatterSet, "scatter_set", OpKind::kScatter, kVariadic, kAny, 6, kSavedComplex},
    {Op::kSum, "sum", R::kSum, 1, kNumbers, 1, kSaved, "", Op::kAdd},
    {Op::kMean, "mean", R::kMean, 1, kFloats, 1, kSaved, "", Op::kAdd},
    {Op::kProd, "prod", R::kProd, 1, kNumbers, 1, kSaved, "", Op::kMultiply},
    {Op::kMax, "max", R::kMax, 1, kAny, 1, kSaved | kNeedsElements, "", Op::kMaximum},
    {Op::kMin, "min", R::kMin, 1, kAny, 1, kSaved | kNeedsElements, "", Op::kMinimum},
    {Op::kArgMax, "argmax", R::kArgMax, 1, kAny, 4, kSaved | kFindsPosition | kNeedsElements, "",
     Op::kMaximum},
    {Op::kArgMin, "argmin", R::kArgMin, 1, kAny, 4, kSaved | kFindsPosition | kNeedsElements, "",
     Op::kMinimum},
    {Op::kSumExp, "sum_exp", R::kSumExp, 1, kFloats, 14, 0, "", Op::kAdd},
    {Op::kSumDeviation, "sum_deviation", R::kSumDeviation, 1, kFloats, 4, 0, "", Op::kAdd},
    {Op::kMeanDeviation, "mean_deviation", R::kMeanDeviation, 1, kFloats, 4, 0, "", Op::kAdd},
    {Op::kCumulativeSum, "cumulative_sum", OpKind::kScan, 1, kNumbers, 4, kSaved, "", Op::kAdd},
    {Op::kCumulativeProd, "cumulative_prod", OpKind::kScan, 1, kNumbers, 4, kSaved, "",
     Op::kMultiply},
    {Op::kCumulativeMax, "cumulative_max", OpKind::kScan, 1, kNumbers, 4, kSaved, "", Op::kMaximum},
    {Op::kCumulativeMin, "cumulative_min", OpKind::kScan, 1, kNumbers, 4, kSaved, "", Op::kMinimum},
    {Op::kPiece, "piece", OpKind::kAssembly, 1, kAny, 0},
    {Op::kAssemble, "assemble", OpKind::kAssembly, kVariadic, kAny, 0},
    {Op::kInterleave, "interleave", OpKind::kPairs, 2, kWideFloats, 0},
    {Op::kFourier, "fourier", OpKind::kPairs, 2, kWideFloats, 100},
    {Op::kRangeSum, "range_sum", OpKind::kRangeSum, kVariadic, kNumbers, 100},
    {Op::kProduct, "product", OpKind::kContraction, 2, kNumbers, 2},
    {Op::kFusedAttention, "fused_attention", OpKind::kContraction, 8, kFloats, 4},
    {Op::kScoreProduct, "score_product", OpKind::kContraction, kVariadic, kFloats, 4},
    {Op::kSoftmaxState, "softmax_state", OpKind::kResult, 1, kAny, 0},

    {Op::kMatmul, "matmul", L::kReplaced, 2, kNumbers, 2, kSaved},
    {Op::kGemm, "gemm", L::kGemm, kVariadic, kFloats, 2},
    {Op::kAttention, "attention", L::kAttention, kVariadic, kFloats, 4},
    {Op::kConvolution, "convolution", L::kConvolution, kVariadic, kFloats, 2},
    {Op::kFftCall, "fft_call", L::kFft, 1, kWideFloats, 100},
    {Op::kFft, "fft", L::kReplaced, 1, kWideFloats, 100, kSavedComplex},
    {Op::kSegmentSum, "segment_sum", L::kReplaced, 2, kNumbers, 2, kSaved},
    {Op::kSolve, "solve", L::kSolver, 2, kFloats, 2, kSavedComplex},
    {Op::kTriangularSolve, "triangular_solve", L::kSolver, 2, kFloats, 2, kSavedComplex},
    {Op::kLu, "lu", L::kSolver, 1, kFloats, 2, kSavedComplex},
    {Op::kDeterminant, "determinant", L::kSolver, 1, kFloats, 2, kSaved},
    {Op::kCholesky, "cholesky", L::kSolver, 1, kFloats, 2, kSavedComplex},
    {Op::kQr, "qr", L::kSolver, 1, kFloats, 2, kSavedComplex},
    {Op::kSvd, "svd", L::kSolver, 1, kFloats, 2, kSavedComplex},
    {Op::kEigh, "eigh", L::kSolver, 1, kFloats, 2, kSavedComplex},
    {Op::kSort, "sort", L::kSort, 1, kAny, 2, kSaved},
    {Op::kArgSort, "argsort", L::kSort, 1, kAny, 2, kSaved},
    {Op::kCustomKernel, "custom_kernel", L::kCustomKernel, kVariadic, kAny, 2, kSaved},
    {Op::kCollective, "collective", L::kReplaced, 1, kAny, 2, kSavedComplex},
    {Op::kExchange, "exchange", L::kExchange, kVariadic, kAny, 2},
    {Op::kRepeat, "repeat", L::kLoop, kVariadic, kAny, 2, kSavedComplex, "", {},
     Slots::kAllButFirst},
    {Op::kWhile, "while", L::kLoop, kVariadic, kAny, 2, kSavedComplex, "", {}, Slots::kAllButFirst},
    {Op::kCall, "call", OpKind::kCall, kVariadic, kAny, 0, kSavedComplex, "", {}, Slots::kAllButFirst},
    {Op::kResult, "result", OpKind::kResult, 1, kAny, 0, kSavedComplex},
});
// clang-format on
static_assert(support::follows_enum(kTable, &OpInfo::op));

}  // namespace

constinit const std::span<const OpInfo> kOps = kTable;

std::optional<Op> parse_op(std::string_view text) {
  const auto* found = std::ranges::find(kTable, text, &OpInfo::name);
  if (found == kTable.end()) return std::nullopt;
  return found->op;
}

bool takes(Op op, DType dtype) {
  if (is_complex(dtype)) return has_flag(op, kTakesComplex);
  switch (info(op).takes) {
    case kAny:
      return true;
    case kNumbers:
      return dtype != DType::kBool;
    case kFloats:
      return is_float(dtype);
    case kWideFloats:
      return is_wide_float(dtype);
    case kNone:
      return false;
    case kIntegers:
      return is_integer(dtype);
    case kIntegersAndBool:
      return is_integer(dtype) || dtype == DType::kBool;
  }
  support::unreachable();
}

}  // namespace braze::ir
