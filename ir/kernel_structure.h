// The table that describes kernel instructions, and how a kernel's regions nest.
#pragma once

#include <vector>

#include "ir/kernel.h"

namespace braze::ir {

enum class CodeKind : uint8_t {
  kLeaf,        // has no operand, and one value in a thread
  kArithmetic,  // a function of its operands
  kAccess,      // to memory: its operands start with an index and a mask
  kControl,
  kSynchronisation,
  kExchange,  // between the threads of a warp, which all reach it
  kMatrix,    // of tensor cores, or of the copies that feed them, but for kCopyAsync
  kOther,
};

// The codes of CodeKind::kArithmetic, for switches that have to handle all of them.
// clang-format off
enum class Arithmetic : uint8_t {
  kCompute, kFma, kRoughExp2, kRoughReciprocal, kMulHigh, kQuotient, kModulo, kPopCount,
  kExtremeNumber, kPackHalves, kFmaPairs, kPickBytes,
};
// clang-format on

enum CodeFlag : uint8_t {
  kHasResult = 1,
  kHasEffect = 2,  // it stays, and keeps its place, even if nothing reads it
  kOpensRegion = 4,
  kLegalisedOnly = 8,
  kWritesVariables = 16,  // those among its operands
};

struct CodeInfo {
  Code code;
  std::string_view name;
  CodeKind kind;
  int operands;
  unsigned flags;
  std::optional<Arithmetic> arithmetic;
};
inline constexpr int kVaries = -1;  // with the op, or with the width

inline constexpr auto kCodeTable = std::to_array<CodeInfo>({
    {Code::kConstant, "constant", CodeKind::kLeaf, 0, kHasResult},
    {Code::kArgument, "argument", CodeKind::kLeaf, 0, kHasResult},
    {Code::kThread, "thread", CodeKind::kLeaf, 0, kHasResult},
    {Code::kBlock, "block", CodeKind::kLeaf, 0, kHasResult},
    {Code::kPart, "part", CodeKind::kLeaf, 0, kHasResult},
    {Code::kCompute, "compute", CodeKind::kArithmetic, kVaries, kHasResult, Arithmetic::kCompute},
    {Code::kFma, "fma", CodeKind::kArithmetic, 3, kHasResult, Arithmetic::kFma},
    {Code::kRoughExp2, "rough_exp2", CodeKind::kArithmetic, 1, kHasResult, Arithmetic::kRoughExp2},
    {Code::kRoughReciprocal, "rough_reciprocal", CodeKind::kArithmetic, 1, kHasResult,
     Arithmetic::kRoughReciprocal},
    {Code::kMulHigh, "mul_high", CodeKind::kArithmetic, 2, kHasResult, Arithmetic::kMulHigh},
    {Code::kQuotient, "quotient", CodeKind::kArithmetic, 2, kHasResult, Arithmetic::kQuotient},
    {Code::kModulo, "modulo", CodeKind::kArithmetic, 2, kHasResult, Arithmetic::kModulo},
    {Code::kPopCount, "pop_count", CodeKind::kArithmetic, 1, kHasResult, Arithmetic::kPopCount},
    {Code::kLoad, "load", CodeKind::kAccess, 2, kHasResult},
    {Code::kLane, "lane", CodeKind::kOther, 1, kHasResult},
    {Code::kStore, "store", CodeKind::kAccess, kVaries, kHasEffect},
    {Code::kAtomic, "atomic", CodeKind::kAccess, 3, kHasResult | kHasEffect},
    {Code::kVariable, "variable", CodeKind::kOther, 1, kHasResult},
    {Code::kRead, "read", CodeKind::kOther, 1, kHasResult},
    {Code::kWrite, "write", CodeKind::kOther, 2, kHasEffect | kWritesVariables},
    {Code::kFor, "for", CodeKind::kControl, 3, kHasResult | kHasEffect | kOpensRegion},
    {Code::kIf, "if", CodeKind::kControl, 1, kHasEffect | kOpensRegion},
    {Code::kLoop, "loop", CodeKind::kControl, 0, kHasEffect | kOpensRegion},
    {Code::kBreakIf, "break_if", CodeKind::kControl, 1, kHasEffect},
    {Code::kRole, "role", CodeKind::kControl, 1, kHasEffect | kOpensRegion},
    {Code::kEnd, "end", CodeKind::kControl, 0, kHasEffect},
    {Code::kBarrier, "barrier", CodeKind::kSynchronisation, 0, kHasEffect},
    {Code::kWarpBarrier, "warp_barrier", CodeKind::kSynchronisation, 0, kHasEffect},
    {Code::kFence, "fence", CodeKind::kSynchronisation, 0, kHasEffect},
    {Code::kShuffleXor, "shuffle_xor", CodeKind::kExchange, 1, kHasResult},
    {Code::kShuffleUp, "shuffle_up", CodeKind::kExchange, 1, kHasResult},
    {Code::kShuffleFrom, "shuffle_from", CodeKind::kExchange, 1, kHasResult},
    {Code::kMatchBit, "match_bit", CodeKind::kExchange, 1, kHasResult},
    {Code::kPackHalves, "pack_halves", CodeKind::kArithmetic, 2, kHasResult,
     Arithmetic::kPackHalves},
    {Code::kFmaPairs, "fma_pairs", CodeKind::kArithmetic, 3, kHasResult, Arithmetic::kFmaPairs},
    {Code::kPickBytes, "pick_bytes", CodeKind::kArithmetic, 2, kHasResult, Arithmetic::kPickBytes},
    {Code::kCopyAsync, "copy_async", CodeKind::kAccess, 3, kHasEffect},
    {Code::kCommitCopies, "commit_copies", CodeKind::kMatrix, 0, kHasEffect},
    {Code::kAwaitCopies, "await_copies", CodeKind::kMatrix, 0, kHasEffect},
    {Code::kLoadMatrices, "load_matrices", CodeKind::kMatrix, 1, kHasResult | kHasEffect},
    {Code::kMultiply, "multiply_matrices", CodeKind::kMatrix, 10, kHasEffect | kWritesVariables},
    {Code::kMultiplyAsync, "multiply_async", CodeKind::kMatrix, kVaries,
     kHasEffect | kWritesVariables},
    {Code::kFenceShared, "fence_shared", CodeKind::kMatrix, 0, kHasEffect},
    {Code::kFenceProducts, "fence_products", CodeKind::kMatrix, kVaries,
     kHasEffect | kWritesVariables},
    {Code::kCommitProducts, "commit_products", CodeKind::kMatrix, 0, kHasEffect},
    {Code::kAwaitProducts, "await_products", CodeKind::kMatrix, kVaries,
     kHasEffect | kWritesVariables},
    {Code::kInitBarrier, "init_barrier", CodeKind::kMatrix, 1, kHasEffect},
    {Code::kArrive, "arrive", CodeKind::kMatrix, 2, kHasEffect},
    {Code::kAwaitBarrier, "await_barrier", CodeKind::kMatrix, 2, kHasEffect},
    {Code::kCopyTile, "copy_tile", CodeKind::kMatrix, 9, kHasEffect},
    {Code::kFirstBlock, "first_block", CodeKind::kOther, 1, kHasResult | kLegalisedOnly},
    {Code::kSelectPart, "select_part", CodeKind::kOther, 1, kHasEffect | kLegalisedOnly},
    {Code::kCompareSwap, "compare_swap", CodeKind::kAccess, 4,
     kHasResult | kHasEffect | kLegalisedOnly},
    {Code::kExtremeNumber, "extreme_number", CodeKind::kArithmetic, 2, kHasResult | kLegalisedOnly,
     Arithmetic::kExtremeNumber},
});
static_assert(support::follows_enum(kCodeTable, &CodeInfo::code));

constexpr const CodeInfo& info(Code code) { return kCodeTable[static_cast<size_t>(code)]; }
constexpr std::string_view name(Code code) { return info(code).name; }
constexpr CodeKind kind(Code code) { return info(code).kind; }
constexpr bool has_result(Code code) { return (info(code).flags & kHasResult) != 0; }
constexpr bool has_effect(Code code) { return (info(code).flags & kHasEffect) != 0; }
constexpr bool opens_region(Code code) { return (info(code).flags & kOpensRegion) != 0; }
constexpr bool writes_variables(Code code) { return (info(code).flags & kWritesVariables) != 0; }
constexpr bool is_leaf(Code code) { return kind(code) == CodeKind::kLeaf; }
constexpr bool is_arithmetic(Code code) { return kind(code) == CodeKind::kArithmetic; }
constexpr bool is_access(Code code) { return kind(code) == CodeKind::kAccess; }
constexpr bool is_exchange(Code code) { return kind(code) == CodeKind::kExchange; }
inline Arithmetic as_arithmetic(Code code) {
  if (!is_arithmetic(code)) support::unreachable();
  return *info(code).arithmetic;
}

// Whether its `target` is among Kernel::arguments.
constexpr bool names_argument(const Instruction& instruction) {
  return instruction.code == Code::kArgument || instruction.code == Code::kCopyTile ||
         (is_access(instruction.code) && instruction.space != Space::kShared);
}

struct Regions {
  // By value: what opens the innermost region around it, or kNoValue. A kEnd is in its region.
  std::vector<Value> owner;
  std::vector<Value> end;  // by the value that opens a region: its kEnd

  // The kernel's regions must be balanced.
  explicit Regions(const Kernel& kernel)
      : owner(kernel.body.size(), kNoValue), end(kernel.body.size(), kNoValue) {
    Value open = kNoValue;
    for (Value value = 0; value < std::ssize(kernel.body); ++value) {
      owner[value] = open;
      if (opens_region(kernel.body[value].code)) {
        open = value;
      } else if (kernel.body[value].code == Code::kEnd) {
        end[open] = value;
        open = owner[open];
      }
    }
  }
};

}  // namespace braze::ir
