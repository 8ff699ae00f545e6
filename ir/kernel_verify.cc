#include "ir/kernel_verify.h"

#include <algorithm>
#include <bit>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "ir/custom.h"
#include "ir/graph.h"
#include "ir/kernel_structure.h"
#include "ir/matrix.h"
#include "ir/text/kernel_text.h"

namespace braze::ir {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxWarpSize = 64;

// Says which rule is broken, or is empty.
using Flaw = std::string_view;

Flaw expect(bool condition, Flaw flaw) { return condition ? Flaw() : flaw; }

bool is_index(DType dtype) { return dtype == DType::kI32 || dtype == DType::kI64; }

size_t operand_count(const Instruction& instruction) {
  if (instruction.code == Code::kStore) return 2 + instruction.width;
  if (writes_variables(instruction.code) && info(instruction.code).operands == kVaries)
    return instruction.operands.size();
  if (instruction.code != Code::kCompute) return info(instruction.code).operands;
  if (instruction.op == Op::kCustom) return std::max<size_t>(instruction.operands.size(), 1);
  return info(instruction.op).arity;
}

// Among the operands of a CodeKind::kMatrix.
size_t first_variable(const Instruction& instruction) {
  const size_t count = instruction.operands.size();
  if (instruction.code == Code::kMultiplyAsync)
    return count - std::min<size_t>(AsyncProduct::of(instruction.immediate).sums(), count);
  if (instruction.code == Code::kMultiply) return count - 4;
  return writes_variables(instruction.code) ? 0 : count;
}

Flaw check_heading(const Kernel& kernel) {
  if (!is_identifier(kernel.name)) return "its name is not an identifier";
  if (kernel.threads < 1 || kernel.threads > kMaxThreads) return "a block has 1 to 1024 threads";
  if (kernel.batch != 0 &&
      (kernel.batch < 2 || !std::has_single_bit(static_cast<unsigned>(kernel.batch)))) {
    return "a batch is a power of two from 2 up";
  }
  if (kernel.common_arguments < 0 || kernel.part_arguments() < 0 ||
      (kernel.common_arguments > 0 && kernel.batch == 0)) {
    return "only some arguments of a batch can be common";
  }
  absl::flat_hash_set<std::string_view> taken;
  for (const Argument& argument : kernel.arguments) {
    if (!is_identifier(argument.name) || !taken.insert(argument.name).second) {
      return "the names of its arguments are not distinct identifiers";
    }
  }
  for (const SharedArray& array : kernel.shared) {
    if (!is_identifier(array.name) || array.elements < 0) return "a shared array is malformed";
  }
  for (const auto& [value, label] : kernel.names) {
    if (value < 0 || value >= std::ssize(kernel.body) || !is_identifier(label)) {
      return "the name of a value is malformed";
    }
  }
  return {};
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), visible_(kernel.body.size()) {}

  Flaw check(Value value) {
    const Instruction& instruction = kernel_.body[value];
    Flaw flaw = check_operands(instruction);
    if (flaw.empty()) flaw = check_meaning(instruction);
    if (!flaw.empty()) return flaw;

    if (opens_region(instruction.code)) open_.push_back(value);
    if (has_result(instruction.code)) {
      visible_[value] = true;
      in_scope_.push_back(value);
    }
    if (instruction.code == Code::kEnd) {
      for (; !in_scope_.empty() && in_scope_.back() >= open_.back(); in_scope_.pop_back()) {
        visible_[in_scope_.back()] = false;
      }
      open_.pop_back();
    }
    return {};
  }

  [[nodiscard]] Value open_region() const { return open_.empty() ? kNoValue : open_.back(); }

 private:
  [[nodiscard]] DType type_of(const Instruction& instruction, size_t operand) const {
    return kernel_.body[instruction.operands[operand]].dtype;
  }

  [[nodiscard]] Flaw operands_are(const Instruction& instruction, DType dtype,
                                  size_t first = 0) const {
    for (size_t i = first; i < instruction.operands.size(); ++i) {
      if (type_of(instruction, i) != dtype) return "an operand has the wrong type";
    }
    return {};
  }

  [[nodiscard]] Flaw check_operands(const Instruction& instruction) const {
    const Code code = instruction.code;
    if (code == Code::kCompute && kind(instruction.op) != OpKind::kElementwise) {
      return "the operation is not elementwise";
    }
    if ((info(code).flags & kLegalisedOnly) != 0 && !kernel_.is_legalised) {
      return "only a legalised kernel has this instruction";
    }
    if (instruction.operands.size() != operand_count(instruction)) {
      return "the number of operands is wrong";
    }
    if (instruction.width != 1 && code != Code::kLoad && code != Code::kStore &&
        code != Code::kLoadMatrices && code != Code::kCopyAsync) {
      return "only loads, stores and copies are wide";
    }
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const Value operand = instruction.operands[i];
      if (operand == kNoValue && is_access(code) && i == 1) continue;
      if (operand < 0 || operand >= std::ssize(visible_) || !visible_[operand]) {
        return "an operand is not a value in scope";
      }
      const Instruction& source = kernel_.body[operand];
      if ((source.width > 1) != (code == Code::kLane)) {
        return "a lane, and nothing else, reads a wide load";
      }
      const bool wants_variable = i == 0 && (code == Code::kRead || code == Code::kWrite);
      const bool is_sum = kind(code) == CodeKind::kMatrix && i >= first_variable(instruction);
      if ((source.code == Code::kVariable) != (wants_variable || is_sum)) {
        return "a read, a write or a product, and nothing else, names a variable";
      }
    }
    return {};
  }

  [[nodiscard]] Flaw check_compute(const Instruction& instruction) const {
    const Op op = instruction.op;
    const DType result = instruction.dtype;
    const DType operand = type_of(instruction, 0);
    if (op == Op::kSelect) {
      if (operand != DType::kBool) return "the condition is not a bool";
      return operands_are(instruction, result, 1);
    }
    if (op == Op::kCast) {
      if (is_float8(operand) || is_float8(result)) return "lowering expands casts of 8-bit floats";
      return expect((!is_half(operand) || result == DType::kF32) &&
                        (!is_half(result) || operand == DType::kF32),
                    "half types convert only to and from f32");
    }
    if (op == Op::kBitcast) {
      return expect(byte_size(operand) == byte_size(result) && operand != DType::kBool &&
                        result != DType::kBool,
                    "a bitcast is between numbers of one size");
    }
    if (op == Op::kCustom && static_cast<size_t>(instruction.immediate) >= kernel_.sources.size()) {
      return "there is no such source";
    }
    if (!takes(op, operand)) return "the operation does not take this type";
    const bool orders =
        op == Op::kMaximum || op == Op::kMinimum || op == Op::kLess || op == Op::kLessEqual;
    if (is_narrow_float(operand) || has_flag(op, kExpanded) ||
        (op == Op::kPow && !is_float(operand)) || (orders && operand == DType::kBool)) {
      return "lowering expands this operation on this type";
    }
    if (result != (is_comparison(op) ? DType::kBool : operand)) return "the result type is wrong";
    return operands_are(instruction, operand);
  }

  [[nodiscard]] Flaw check_target(const Instruction& instruction) const {
    const auto target = static_cast<size_t>(instruction.target);
    const auto holds = [&](DType element) {
      return element == instruction.dtype || (is_unsigned_integer(instruction.dtype) &&
                                              byte_size(instruction.dtype) >= byte_size(element));
    };
    if (instruction.space == Space::kShared) {
      return expect(target < kernel_.shared.size() && holds(kernel_.shared[target].dtype),
                    "there is no such shared array of this type");
    }
    if (target >= kernel_.arguments.size() ||
        kernel_.arguments[target].kind == Argument::Kind::kScalar ||
        !holds(kernel_.arguments[target].dtype)) {
      return "there is no such buffer of this type";
    }
    return expect(instruction.code == Code::kLoad || instruction.code == Code::kCopyAsync ||
                      instruction.code == Code::kCopyTile ||
                      kernel_.arguments[target].kind == Argument::Kind::kOutput,
                  "an input is written");
  }

  [[nodiscard]] Flaw check_access(const Instruction& instruction) const {
    if (const Flaw flaw = check_target(instruction); !flaw.empty()) return flaw;
    if (!is_index(type_of(instruction, 0))) return "the index is not an i32 or an i64";
    if (instruction.operands[1] != kNoValue && type_of(instruction, 1) != DType::kBool) {
      return "the mask is not a bool";
    }
    if (!std::has_single_bit(instruction.width) ||
        instruction.width * byte_size(instruction.dtype) > kMaxAlignment) {
      return "an access is a power of two wide, and 16 bytes at most";
    }
    if (instruction.multiple == 0) return "an address is a multiple of at least one element";
    if (instruction.code == Code::kCopyAsync) {
      return expect(instruction.space == Space::kGlobal && type_of(instruction, 2) == DType::kI32 &&
                        instruction.width * byte_size(instruction.dtype) == kChunkBytes,
                    "a copy takes 16 bytes of global memory to a chunk");
    }
    if (instruction.code == Code::kAtomic) {
      const Op op = instruction.op;
      if ((op != Op::kAdd && op != Op::kMaximum && op != Op::kMinimum) ||
          byte_size(instruction.dtype) < 4) {
        return "an atomic is an add, a maximum or a minimum, of 32 or 64 bits";
      }
    }
    return operands_are(instruction, instruction.dtype, 2);
  }

  [[nodiscard]] Flaw check_product(const Instruction& product) const {
    const size_t inputs = first_variable(product);
    size_t chunks = 0;
    auto type = static_cast<DType>(product.immediate);
    if (product.code == Code::kMultiplyAsync) {
      const AsyncProduct form = AsyncProduct::of(product.immediate);
      if (form.columns < kStepColumns || form.columns > 256 || form.columns % kStepColumns != 0 ||
          (inputs != 2 && (inputs != 5 || form.a_is_transposed)) ||
          (!is_half(form.operands) && (form.a_is_transposed || form.b_is_transposed))) {
        return "the product has no such form";
      }
      type = form.operands;
      chunks = inputs == 2 ? 2 : 1;
    }
    for (size_t i = 0; i < inputs; ++i) {
      if (type_of(product, i) != (i < chunks ? DType::kI32 : DType::kU32))
        return "an operand has the wrong type";
    }
    if (!is_narrow_float(type) && type != DType::kI8) return "tensor cores do not take this type";
    return operands_are(product, type_of_sums(type), inputs);
  }

  [[nodiscard]] Flaw check_tile_copy(const Instruction& copy) const {
    if (const Flaw flaw = check_target(copy); !flaw.empty()) return flaw;
    for (const int size :
         {TileCopy::kRows, TileCopy::kColumns, TileCopy::kPitch, TileCopy::kPanelRows}) {
      if (kernel_.body[copy.operands[size]].code != Code::kArgument)
        return "a size of the matrix is not an argument";
    }
    return operands_are(copy, DType::kI32);
  }

  [[nodiscard]] Flaw check_meaning(const Instruction& instruction) const {
    const DType dtype = instruction.dtype;
    const int64_t immediate = instruction.immediate;
    const auto uniformly_typed = [&](bool allowed) {
      return allowed ? operands_are(instruction, dtype) : "the instruction does not take this type";
    };
    switch (instruction.code) {
      case Code::kConstant:
        return expect(dtype != DType::kBool || immediate == 0 || immediate == 1,
                      "a bool is 0 or 1");
      case Code::kArgument: {
        const auto target = static_cast<size_t>(instruction.target);
        return expect(target < kernel_.arguments.size() &&
                          kernel_.arguments[target].kind == Argument::Kind::kScalar &&
                          kernel_.arguments[target].dtype == dtype,
                      "there is no such scalar argument of this type");
      }
      case Code::kThread:
      case Code::kBlock:
      case Code::kPart:
      case Code::kFirstBlock:
      case Code::kSelectPart:
        return uniformly_typed(dtype == DType::kI32);
      case Code::kCompute:
        return check_compute(instruction);
      case Code::kFma:
      case Code::kExtremeNumber:
        return uniformly_typed(is_wide_float(dtype));
      case Code::kPackHalves:
        if (dtype != DType::kU32 || !is_half(DType(immediate)))
          return "the result is not two halves";
        return operands_are(instruction, DType::kF32);
      case Code::kFmaPairs:
        return uniformly_typed(dtype == DType::kU32 && is_half(DType(immediate)));
      case Code::kPickBytes:
        return uniformly_typed(dtype == DType::kU32 && (immediate & ~0x7777) == 0);
      case Code::kLoadMatrices:
        if (dtype != DType::kU32 || instruction.width != 4) return "the result is not four pairs";
        return operands_are(instruction, DType::kI32);
      case Code::kMultiply:
      case Code::kMultiplyAsync:
        return check_product(instruction);
      case Code::kCopyTile:
        return check_tile_copy(instruction);
      case Code::kInitBarrier:
      case Code::kArrive:
      case Code::kAwaitBarrier:
        return operands_are(instruction, DType::kI32);
      case Code::kRole:
        if (!open_.empty()) return "a role is inside another region";
        return operands_are(instruction, DType::kBool);
      case Code::kPopCount:
        return uniformly_typed(dtype == DType::kU32);
      case Code::kMatchBit:
        return uniformly_typed(dtype == DType::kU32 && immediate >= 0 && immediate < 32);
      case Code::kRoughExp2:
      case Code::kRoughReciprocal:
        return uniformly_typed(dtype == DType::kF32);
      case Code::kMulHigh:
        return uniformly_typed(dtype == DType::kU32 || dtype == DType::kU64);
      case Code::kQuotient:
        return uniformly_typed(is_integer(dtype));
      case Code::kModulo:
        return uniformly_typed(dtype != DType::kBool && !is_narrow_float(dtype));
      case Code::kLoad:
      case Code::kStore:
      case Code::kAtomic:
      case Code::kCompareSwap:
      case Code::kCopyAsync:
        return check_access(instruction);
      case Code::kLane:
        if (immediate < 0 || immediate >= kernel_.body[instruction.operands[0]].width) {
          return "the load has no such lane";
        }
        return operands_are(instruction, dtype);
      case Code::kVariable:
      case Code::kRead:
        return operands_are(instruction, dtype);
      case Code::kWrite:
        return operands_are(instruction, type_of(instruction, 0));
      case Code::kFor:
        return uniformly_typed(is_index(dtype));
      case Code::kBreakIf:
        if (open_.empty() || kernel_.body[open_.back()].code != Code::kLoop) {
          return "a break is not directly inside a loop";
        }
        [[fallthrough]];
      case Code::kIf:
        return operands_are(instruction, DType::kBool);
      case Code::kEnd:
        return expect(!open_.empty(), "no region is open");
      case Code::kShuffleXor:
      case Code::kShuffleUp:
      case Code::kShuffleFrom:
        if (immediate < 0 || immediate >= kMaxWarpSize) return "a warp has no such lane";
        return uniformly_typed(!is_narrow_float(dtype));
      case Code::kLoop:
      case Code::kBarrier:
      case Code::kWarpBarrier:
      case Code::kFence:
      case Code::kCommitCopies:
      case Code::kAwaitCopies:
      case Code::kFenceShared:
      case Code::kFenceProducts:
      case Code::kCommitProducts:
      case Code::kAwaitProducts:
        break;
    }
    return {};
  }

  const Kernel& kernel_;
  std::vector<bool> visible_;
  std::vector<Value> in_scope_;  // ascending
  std::vector<Value> open_;
};

absl::Status error_at(const Kernel& kernel, Value value, Flaw flaw) {
  return absl::InternalError(absl::StrFormat("kernel %s, instruction %d `%s`: %s", kernel.name,
                                             value, to_string(kernel, value), flaw));
}

}  // namespace

absl::Status verify(const Kernel& kernel) {
  if (const Flaw flaw = check_heading(kernel); !flaw.empty()) {
    return absl::InternalError(absl::StrFormat("kernel %s: %s", kernel.name, flaw));
  }
  Verifier verifier(kernel);
  for (Value value = 0; value < std::ssize(kernel.body); ++value) {
    if (const Flaw flaw = verifier.check(value); !flaw.empty()) {
      return error_at(kernel, value, flaw);
    }
  }
  if (verifier.open_region() != kNoValue) {
    return error_at(kernel, verifier.open_region(), "the region has no end");
  }
  return absl::OkStatus();
}

}  // namespace braze::ir
