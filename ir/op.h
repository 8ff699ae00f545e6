// The operations of the graph, and the one table that describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ir/dtype.h"
#include "support/unreachable.h"

namespace braze::ir {

// Attributes are the node's integers, listed here in braces. ir/attributes.h names them.
enum class Op : uint8_t {
  // Sources.
  kParameter,   // {number, alignment, donated}: see ParameterInfo
  kScalar,      // {slot}: every element is Graph::scalars[slot], which may change between runs
  kConstant,    // {bits}: every element is this value, which is written into the kernel
  kIota,        // i64: each element's row-major position
  kUndefined,   // any values: the state of a loop that writes all of it before anything reads it
  kRandomBits,  // (seed, stream), both u64[], gives u32. Element e is word e % 4 of Philox4x32-10
                // with the key `seed` and the counter (e / 4, stream), low halves first.

  kScores,  // {which} f32: products of rows, which the contraction that reads it provides

  // Elementwise. Operands have the result's shape and, but for casts, comparisons and kSelect's
  // condition, its dtype. Half types compute in f32 and round once.
  kCast,     // see convert()
  kBitcast,  // between types of one size, neither of them bool
  kNegate,
  kAbs,
  kSign,  // NaN gives NaN, and either zero gives +0
  kNot,   // bitwise; logical on bool, as are kAnd, kOr and kXor
  kFloor,
  kCeil,
  kTrunc,
  kRound,  // ties to even
  kSqrt,
  kRsqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kLog2,
  kLog10,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kExp2,
  kCbrt,
  kErfc,
  kErf,
  kAdd,  // arithmetic takes no bools
  kSubtract,
  kMultiply,
  kDivide,       // floats only
  kFloorDivide,  // as NumPy; integer x / 0 is 0
  kRemainder,    // as NumPy, with the divisor's sign; integer x % 0 is 0
  kPow,          // integers wrap; a negative exponent gives 0 unless the base is 1 or -1
  kMaximum,      // NaN propagates, and -0 is below +0; takes bools
  kMinimum,
  kAtan2,
  kHypot,
  kCopySign,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,   // a count that is negative or too large shifts everything out
  kShiftRight,  // arithmetic on signed types
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kSelect,   // (condition, if true, if false)
  kCustom,   // (operands...) {source}: a user's CUDA function. See ir/custom.h.
  kComplex,  // (real part, imaginary part), of f32 or f64. Complex arithmetic is traced on these.
  kReal,
  kImag,
  kCosTurns,  // (k, n): cos(2 pi k / n), for whole numbers 0 <= k <= n. Only passes make these two.
  kSinTurns,

  // Views: each element of the result is one element of an operand.
  kReshape,
  kBroadcast,  // as NumPy, to the result's shape
  kPermute,    // {operand axis of each result axis}
  kSlice,      // {a WindowAxis for each axis}; keeps the rank
  kRoll,       // {axis, slot}: result[i] = operand[(i + scalars[slot]) % n], 0 <= scalars[slot] < n
  kPad,        // (operand, 0-d fill) {elements added before each axis}
  kPart,       // {0 or 1}: that element of a last axis of two; keeps the rank. Only passes make it.
  kConcat,     // (operands...) {axis}
  kUpdate,     // (base, value) {a WindowAxis for each axis}: base, with value in the window
  kGather,     // (source, indices...) {for each source axis, the result axis whose position it
               // takes, or kIndexed for the next index operand}. Indices are integers of the
               // result's shape. Negative ones wrap once; one out of range raises the node's fault
               // and reads element 0 of its axis. An indexed axis is empty only if the result is.

  // (base, updates, indices...) {as kGather, for each base axis}: base, with each update combined
  // into its place. Indices have the shape of the updates; one out of range raises the node's
  // fault and writes nothing. Types are 32 or 64 bits wide, except for kScatterSet, where updates
  // that share a place must be equal.
  kScatterAdd,
  kScatterMax,
  kScatterMin,
  kScatterSet,

  // Reductions {ascending axes}. Reduced axes stay, with extent 1. The result has the operand's
  // dtype; half types accumulate in f32 and round once.
  kSum,
  kMean,  // floats only
  kProd,
  kMax,  // kMax to kArgMin take bools, and need at least one element to reduce
  kMin,
  kArgMax,  // i64: the row-major position among the reduced axes of the first NaN or first extreme
  kArgMin,
  kSumExp,         // sum(exp(x - max(x))), in one pass
  kSumDeviation,   // sum((x - mean(x))^2), in one pass
  kMeanDeviation,  // mean((x - mean(x))^2), in one pass

  // Inclusive scans {axis}. Types are as for reductions.
  kCumulativeSum,
  kCumulativeProd,
  kCumulativeMax,
  kCumulativeMin,

  // A concat whose pieces are written one by one into the same buffer. Only passes make these.
  kPiece,     // (value) {axis, start}: has the whole's type; defined only where the value lies
  kAssemble,  // (pieces...)

  // These have a last axis of two more than their operands, and each point of their kernel stores
  // both elements. Only passes make them.
  kInterleave,  // (first, second)
  kFourier,  // (real, imaginary), both [outer, n, inner]: their forward transform along axis 1, in
             // one block. See ir/fourier.h.

  // (starts, ends, terms [n, columns], sums of pieces...) {the size of each level's pieces} gives
  // [rows, columns, lanes], like the starts and ends. Lane l sums terms[start + l : end : lanes]. A
  // range that is longer than a piece ends at the first multiple of that size, and goes on with the
  // pieces that start within it, as a range of the next operand. A range that is not within the
  // terms raises the node's fault. Only a row's first start and end are read. Only passes make it.
  kRangeSum,

  // Contractions, whose kernel computes their operands where it needs them, and multiplies them on
  // tensor cores. Only routing makes these. See ir/contraction.h.
  kProduct,
  kFusedAttention,
  kScoreProduct,
  kSoftmaxState,  // (kFusedAttention) {a SoftmaxState}: what its kernel knows of each row

  // Library calls, whose operands and result are stored. See ir/library/descriptor.h.
  kMatmul,     // [batch..., m, k] by [batch..., k, n], with equal batch axes and dtypes. It has no
               // attribute, or {Precision}. Routing replaces it.
  kGemm,       // {a Gemm}. Only routing makes these four.
  kAttention,  // {an Attention}
  kConvolution,  // (x, filters, [bias]) {a Convolution}
  kFftCall,      // {an FftKind}: of the rows of [rows, n] floats, or of [rows, n, 2] pairs

  // The first passes replace these two.
  kFft,         // {axis, an FftKind}, without any scale. See ir/fourier.h.
  kSegmentSum,  // (x [n, columns], i32 or i64 offsets [rows + 1]) gives [rows, columns]; faults at
                // offsets that decrease or are not from 0 to n

  // Solvers, for f32, f64 and complex numbers. They take and give matrices transposed, which is
  // LAPACK's order. Below, k is min(m, n). See ir/library/solver.h for their attribute.
  kSolve,  // (a [batch..., n, n], b [batch..., r, n]) gives x like b; faults if a is singular
  kTriangularSolve,  // the same, for the lower triangle of a; faults at a zero on its diagonal
  kLu,           // [batch..., n, n] gives getrf's factors, and its i32 pivots [batch..., n], from 1
  kDeterminant,  // [batch..., n, n] gives [batch...]
  kCholesky,     // l, whose other triangle is undefined; faults unless a is positive definite
  kQr,           // [batch..., n, m] gives r [batch..., n, m], undefined below its diagonal, and
                 // q [batch..., k, m]
  kSvd,  // [batch..., n, m], m >= n, gives u [batch..., n, m], vt [batch..., n, n], s [batch..., n]
  kEigh,  // gives the vectors [batch..., n, n] and the ascending values [batch..., n]
  // Stable, along the last axis {1 if descending, else 0}. See ir/library/sorting.h.
  kSort,
  kArgSort,  // i64: where along the axis each element of kSort's result comes from

  kCustomKernel,  // (inputs..., 0-d scalars...) {a CustomLaunch}: a user's CUDA kernel

  // Between ranks. Each gives a value and a token. See ir/library/collective.h.
  kCollective,  // {a Collective}
  kExchange,    // (vector, [token]) {an Exchange}. Only a pass makes it.

  // Loops {a CallAttributes}, which give their last state. See ir/library/loop.h.
  kRepeat,  // (state..., captures..., count). The count is an i64[], or a bool[] for a branch.
  kWhile,   // (state..., captures...), for as long as the first of the state, a bool[], is true

  kCall,    // (arguments...) {a CallAttributes}: the outputs of one of Graph::functions
  kResult,  // (node with several results) {which}. Nothing else may read such a node.
};

inline constexpr int64_t kIndexed = -1;

enum class OpKind : uint8_t {
  kSource,
  kElementwise,
  kView,
  kScatter,
  kReduction,
  kScan,
  kAssembly,
  kPairs,
  kRangeSum,
  kContraction,
  kLibrary,
  kCall,
  kResult,
};

// The ops of one kind, for switches that have to handle all of them. An op's row in the table names
// its member, so a new op needs a new member, and the compiler then finds each switch that lacks
// it.
// clang-format off
enum class SourceOp : uint8_t { kParameter, kScalar, kConstant, kIota, kUndefined, kRandomBits, kScores };
enum class ElementwiseOp : uint8_t {
  kCast, kBitcast, kNegate, kAbs, kSign, kNot, kFloor, kCeil, kTrunc, kRound, kSqrt,
  kMaths,  // every function that need not round correctly on floats: see OpInfo::maths_function
  kAdd, kSubtract, kMultiply, kDivide, kFloorDivide, kRemainder, kMaximum, kMinimum, kCopySign,
  kAnd, kOr, kXor, kShiftLeft, kShiftRight, kEqual, kNotEqual, kLess, kLessEqual, kSelect, kCustom,
  kOfParts, kTurns,
};
enum class ViewOp : uint8_t {
  kReshape, kBroadcast, kPermute, kSlice, kRoll, kPad, kPart, kConcat, kUpdate, kGather,
};
enum class ReductionOp : uint8_t {
  kSum, kMean, kProd, kMax, kMin, kArgMax, kArgMin, kSumExp, kSumDeviation, kMeanDeviation,
};
enum class LibraryOp : uint8_t {
  kReplaced,  // by a pass, with other calls or with generated code
  kGemm, kAttention, kConvolution, kFft, kSolver, kSort, kCustomKernel, kExchange, kLoop,
};
// clang-format on

struct OpClass {
  constexpr OpClass(OpKind of) : kind(of) {}
  constexpr OpClass(SourceOp op) : kind(OpKind::kSource), member(static_cast<uint8_t>(op)) {}
  constexpr OpClass(ElementwiseOp op)
      : kind(OpKind::kElementwise), member(static_cast<uint8_t>(op)) {}
  constexpr OpClass(ViewOp op) : kind(OpKind::kView), member(static_cast<uint8_t>(op)) {}
  constexpr OpClass(ReductionOp op) : kind(OpKind::kReduction), member(static_cast<uint8_t>(op)) {}
  constexpr OpClass(LibraryOp op) : kind(OpKind::kLibrary), member(static_cast<uint8_t>(op)) {}

  OpKind kind;
  uint8_t member = 0;
};

// Which operand dtypes an op takes. Complex ones are apart from these: see kTakesComplex.
enum class Takes : uint8_t {
  kAny,
  kNumbers,
  kFloats,
  kWideFloats,
  kIntegers,
  kIntegersAndBool,
  kNone
};

// Which attributes are numbers of scalar slots.
enum class Slots : uint8_t { kNone, kFirst, kAllButFirst, kWindows };

enum OpFlag : uint8_t {
  // Programs trace it, and a saved program may hold it. Its name, attributes and meaning are then
  // part of the saved format: see frontend/program/saved_graph.h.
  kSaved = 1,
  kComparison = 2,
  // It only makes up elements or finds them in its operand, so storing its result saves nothing.
  kReadInPlace = 4,
  kFindsPosition = 8,   // a reduction whose result is an i64 position
  kNeedsElements = 16,  // a reduction that has no identity
  kExpanded = 32,       // lowering writes it with other operations, so kernel IR lacks it
  kTakesComplex = 64,
};

struct OpInfo {
  Op op;
  std::string_view name;
  OpClass op_class;
  int arity;  // kVariadic: one or more
  Takes takes;
  int cost;  // about how many instructions one f32 element takes
  unsigned flags = 0;
  std::string_view maths_function;  // its name in C, for doubles, where there is one
  std::optional<Op> combiner;       // the elementwise step of a reduction, a scan or a scatter
  Slots slots = Slots::kNone;
};
inline constexpr int kVariadic = -1;
inline constexpr int kPhiloxWords = 4;  // in one block of kRandomBits

extern const std::span<const OpInfo> kOps;  // in the order of Op

inline const OpInfo& info(Op op) { return kOps[static_cast<size_t>(op)]; }
inline std::string_view name(Op op) { return info(op).name; }
inline OpKind kind(Op op) { return info(op).op_class.kind; }
inline bool has_flag(Op op, OpFlag flag) { return (info(op).flags & flag) != 0; }
std::optional<Op> parse_op(std::string_view text);
bool takes(Op op, DType dtype);

template <class Member>
Member member_of(Op op) {
  if (kind(op) != OpClass(Member()).kind) support::unreachable();
  return static_cast<Member>(info(op).op_class.member);
}
inline SourceOp as_source(Op op) { return member_of<SourceOp>(op); }
inline ElementwiseOp as_elementwise(Op op) { return member_of<ElementwiseOp>(op); }
inline ViewOp as_view(Op op) { return member_of<ViewOp>(op); }
inline ReductionOp as_reduction(Op op) { return member_of<ReductionOp>(op); }
inline LibraryOp as_library(Op op) { return member_of<LibraryOp>(op); }

inline bool is_saved(Op op) { return has_flag(op, kSaved); }
inline bool is_comparison(Op op) { return has_flag(op, kComparison); }
inline bool is_read_in_place(Op op) { return has_flag(op, kReadInPlace); }
// On floats, whether it is a maths function that need not round correctly.
inline bool is_approximate(Op op) {
  return kind(op) == OpKind::kElementwise && as_elementwise(op) == ElementwiseOp::kMaths;
}
inline bool is_loop(Op op) { return op == Op::kRepeat || op == Op::kWhile; }
// Whether its first attribute is the number of one of Graph::functions.
inline bool has_function(Op op) { return op == Op::kCall || is_loop(op); }
inline bool is_sort(Op op) {
  return kind(op) == OpKind::kLibrary && as_library(op) == LibraryOp::kSort;
}

}  // namespace braze::ir
