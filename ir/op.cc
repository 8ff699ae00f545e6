#include "ir/op.h"

#include <algorithm>
#include <array>

namespace braze::ir {
namespace {

using enum OpKind;
using enum Takes;

constexpr auto kTable = std::to_array<OpInfo>({
    {Op::kParameter, "parameter", kSource, 0, kAny, 0},
    {Op::kScalar, "scalar", kSource, 0, kAny, 0},
    {Op::kConstant, "constant", kSource, 0, kAny, 0},
    {Op::kIota, "iota", kSource, 0, kAny, 1},
    {Op::kRandomBits, "random_bits", kSource, 2, kIntegers, 20},
    {Op::kCast, "cast", kElementwise, 1, kAny, 1},
    {Op::kBitcast, "bitcast", kElementwise, 1, kNumbers, 0},
    {Op::kNegate, "negate", kElementwise, 1, kNumbers, 1},
    {Op::kAbs, "abs", kElementwise, 1, kNumbers, 1},
    {Op::kSign, "sign", kElementwise, 1, kNumbers, 3},
    {Op::kNot, "not", kElementwise, 1, kIntegersAndBool, 1},
    {Op::kFloor, "floor", kElementwise, 1, kFloats, 1},
    {Op::kCeil, "ceil", kElementwise, 1, kFloats, 1},
    {Op::kTrunc, "trunc", kElementwise, 1, kFloats, 1},
    {Op::kRound, "round", kElementwise, 1, kFloats, 1},
    {Op::kSqrt, "sqrt", kElementwise, 1, kFloats, 8},
    {Op::kRsqrt, "rsqrt", kElementwise, 1, kFloats, 4},
    {Op::kExp, "exp", kElementwise, 1, kFloats, 10},
    {Op::kExpm1, "expm1", kElementwise, 1, kFloats, 20},
    {Op::kLog, "log", kElementwise, 1, kFloats, 20},
    {Op::kLog1p, "log1p", kElementwise, 1, kFloats, 25},
    {Op::kLog2, "log2", kElementwise, 1, kFloats, 20},
    {Op::kLog10, "log10", kElementwise, 1, kFloats, 20},
    {Op::kSin, "sin", kElementwise, 1, kFloats, 25},
    {Op::kCos, "cos", kElementwise, 1, kFloats, 25},
    {Op::kTan, "tan", kElementwise, 1, kFloats, 30},
    {Op::kAsin, "asin", kElementwise, 1, kFloats, 25},
    {Op::kAcos, "acos", kElementwise, 1, kFloats, 25},
    {Op::kAtan, "atan", kElementwise, 1, kFloats, 20},
    {Op::kSinh, "sinh", kElementwise, 1, kFloats, 25},
    {Op::kCosh, "cosh", kElementwise, 1, kFloats, 15},
    {Op::kTanh, "tanh", kElementwise, 1, kFloats, 16},
    {Op::kAsinh, "asinh", kElementwise, 1, kFloats, 40},
    {Op::kAcosh, "acosh", kElementwise, 1, kFloats, 40},
    {Op::kAtanh, "atanh", kElementwise, 1, kFloats, 35},
    {Op::kErf, "erf", kElementwise, 1, kFloats, 22},
    {Op::kAdd, "add", kElementwise, 2, kNumbers, 1},
    {Op::kSubtract, "subtract", kElementwise, 2, kNumbers, 1},
    {Op::kMultiply, "multiply", kElementwise, 2, kNumbers, 1},
    {Op::kDivide, "divide", kElementwise, 2, kFloats, 9},
    {Op::kFloorDivide, "floor_divide", kElementwise, 2, kNumbers, 40},
    {Op::kRemainder, "remainder", kElementwise, 2, kNumbers, 30},
    {Op::kPow, "pow", kElementwise, 2, kNumbers, 60},
    {Op::kMaximum, "maximum", kElementwise, 2, kAny, 1},
    {Op::kMinimum, "minimum", kElementwise, 2, kAny, 1},
    {Op::kAtan2, "atan2", kElementwise, 2, kFloats, 40},
    {Op::kHypot, "hypot", kElementwise, 2, kFloats, 20},
    {Op::kCopySign, "copysign", kElementwise, 2, kFloats, 1},
    {Op::kAnd, "and", kElementwise, 2, kIntegersAndBool, 1},
    {Op::kOr, "or", kElementwise, 2, kIntegersAndBool, 1},
    {Op::kXor, "xor", kElementwise, 2, kIntegersAndBool, 1},
    {Op::kShiftLeft, "shift_left", kElementwise, 2, kIntegers, 2},
    {Op::kShiftRight, "shift_right", kElementwise, 2, kIntegers, 2},
    {Op::kEqual, "equal", kElementwise, 2, kAny, 1},
    {Op::kNotEqual, "not_equal", kElementwise, 2, kAny, 1},
    {Op::kLess, "less", kElementwise, 2, kAny, 1},
    {Op::kLessEqual, "less_equal", kElementwise, 2, kAny, 1},
    {Op::kSelect, "select", kElementwise, 3, kAny, 1},
    {Op::kCustom, "custom", kElementwise, kVariadic, kNumbers, 30},
    {Op::kReshape, "reshape", kView, 1, kAny, 0},
    {Op::kBroadcast, "broadcast", kView, 1, kAny, 0},
    {Op::kPermute, "permute", kView, 1, kAny, 0},
    {Op::kSlice, "slice", kView, 1, kAny, 0},
    {Op::kRoll, "roll", kView, 1, kAny, 2},
    {Op::kPad, "pad", kView, 2, kAny, 3},
    {Op::kConcat, "concat", kView, kVariadic, kAny, 3},
    {Op::kUpdate, "update", kView, 2, kAny, 3},
    {Op::kGather, "gather", kView, kVariadic, kAny, 6},
    {Op::kScatterAdd, "scatter_add", kScatter, kVariadic, kNumbers, 10},
    {Op::kScatterMax, "scatter_max", kScatter, kVariadic, kNumbers, 10},
    {Op::kScatterMin, "scatter_min", kScatter, kVariadic, kNumbers, 10},
    {Op::kScatterSet, "scatter_set", kScatter, kVariadic, kAny, 6},
    {Op::kSum, "sum", kReduction, 1, kNumbers, 1},
    {Op::kMean, "mean", kReduction, 1, kFloats, 1},
    {Op::kProd, "prod", kReduction, 1, kNumbers, 1},
    {Op::kMax, "max", kReduction, 1, kAny, 1},
    {Op::kMin, "min", kReduction, 1, kAny, 1},
    {Op::kArgMax, "argmax", kReduction, 1, kAny, 4},
    {Op::kArgMin, "argmin", kReduction, 1, kAny, 4},
    {Op::kSumExp, "sum_exp", kReduction, 1, kFloats, 14},
    {Op::kSumDeviation, "sum_deviation", kReduction, 1, kFloats, 4},
    {Op::kMeanDeviation, "mean_deviation", kReduction, 1, kFloats, 4},
    {Op::kCumulativeSum, "cumulative_sum", kScan, 1, kNumbers, 4},
    {Op::kCumulativeProd, "cumulative_prod", kScan, 1, kNumbers, 4},
    {Op::kPiece, "piece", kAssembly, 1, kAny, 0},
    {Op::kAssemble, "assemble", kAssembly, kVariadic, kAny, 0},
    {Op::kMatmul, "matmul", kLibrary, 2, kNumbers, 2},
    {Op::kGemm, "gemm", kLibrary, kVariadic, kFloats, 2},
    {Op::kAttention, "attention", kLibrary, kVariadic, kFloats, 4},
    {Op::kSolve, "solve", kLibrary, 2, kFloats, 2},
    {Op::kDeterminant, "determinant", kLibrary, 1, kFloats, 2},
    {Op::kCholesky, "cholesky", kLibrary, 1, kFloats, 2},
    {Op::kQr, "qr", kLibrary, 1, kFloats, 2},
    {Op::kSvd, "svd", kLibrary, 1, kFloats, 2},
    {Op::kEigh, "eigh", kLibrary, 1, kFloats, 2},
    {Op::kSort, "sort", kLibrary, 1, kAny, 2},
    {Op::kArgSort, "argsort", kLibrary, 1, kAny, 2},
    {Op::kCustomKernel, "custom_kernel", kLibrary, kVariadic, kAny, 2},
});

constexpr bool table_follows_the_enum() {
  for (size_t i = 0; i < kTable.size(); ++i) {
    if (static_cast<size_t>(kTable[i].op) != i) return false;
  }
  return true;
}
static_assert(table_follows_the_enum());

}  // namespace

const OpInfo& info(Op op) { return kTable[static_cast<size_t>(op)]; }

int op_count() { return static_cast<int>(kTable.size()); }

std::optional<Op> parse_op(std::string_view text) {
  const auto* found = std::ranges::find(kTable, text, &OpInfo::name);
  if (found == kTable.end()) return std::nullopt;
  return found->op;
}

bool takes(Op op, DType dtype) {
  switch (info(op).takes) {
    case kAny:
      return true;
    case kNumbers:
      return dtype != DType::kBool;
    case kFloats:
      return is_float(dtype);
    case kIntegers:
      return is_integer(dtype);
    case kIntegersAndBool:
      return !is_float(dtype);
  }
  return false;
}

}  // namespace braze::ir
