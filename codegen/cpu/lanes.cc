#include "codegen/cpu/lanes.h"

#include <algorithm>
#include <cstdlib>

#include "ir/kernel_structure.h"

namespace braze::codegen {
namespace {

using ir::Code;
using ir::DType;
using ir::Instruction;
using ir::Op;

constexpr Lanes kVarying = {.stride = std::nullopt};
// Longer strides gain nothing, and products of shorter ones cannot overflow.
constexpr int64_t kLongestStride = 1 << 20;

bool is_index(DType dtype) { return dtype == DType::kI32 || dtype == DType::kI64; }

std::optional<int64_t> small_constant(const Instruction& instruction) {
  if (instruction.code != Code::kConstant) return std::nullopt;
  const int64_t value = instruction.dtype == DType::kI32
                            ? static_cast<int32_t>(instruction.immediate)
                            : instruction.immediate;
  if (value < -kLongestStride || value > kLongestStride) return std::nullopt;
  return value;
}

Lanes of_index_arithmetic(const ir::Kernel& kernel, const Instruction& instruction,
                          const std::vector<Lanes>& lanes) {
  const Instruction& first = kernel.body[instruction.operands.front()];
  const Instruction& last = kernel.body[instruction.operands.back()];
  const Lanes& a = lanes[instruction.operands.front()];
  const Lanes& b = lanes[instruction.operands.back()];
  if (!is_index(instruction.dtype) || !is_index(first.dtype) || !a.stride || !b.stride) {
    return kVarying;
  }
  std::optional<int64_t> stride;
  if (instruction.op == Op::kCast) {
    if (instruction.dtype == DType::kI64) return a.may_wrap ? kVarying : a;
    stride = a.stride;
  } else if (instruction.op == Op::kNegate) {
    stride = -*a.stride;
  } else if (instruction.op == Op::kAdd) {
    stride = *a.stride + *b.stride;
  } else if (instruction.op == Op::kSubtract) {
    stride = *a.stride - *b.stride;
  } else if (instruction.op == Op::kMultiply) {
    if (const auto factor = small_constant(last)) stride = *a.stride * *factor;
    if (const auto factor = small_constant(first)) stride = *b.stride * *factor;
  }
  if (!stride || std::abs(*stride) > kLongestStride) return kVarying;
  return {.stride = stride,
          .may_wrap = *stride != 0 && (!instruction.no_wrap || a.may_wrap || b.may_wrap)};
}

Lanes of(const ir::Kernel& kernel, const Instruction& instruction,
         const std::vector<Lanes>& lanes) {
  if (instruction.code == Code::kThread) return {.stride = kernel.threads > 1 ? 1 : 0};
  if (instruction.code == Code::kAtomic) return kVarying;
  if (instruction.code == Code::kFor || instruction.code == Code::kShuffleFrom) return {};
  if (std::ranges::all_of(instruction.operands, [&](ir::Value operand) {
        return operand == ir::kNoValue || lanes[operand].uniform();
      })) {
    return {};
  }
  return instruction.code == Code::kCompute ? of_index_arithmetic(kernel, instruction, lanes)
                                            : kVarying;
}

// The stride between most lanes, given those of the operands.
std::optional<int64_t> likely_stride(const Instruction& instruction, int64_t a, int64_t b) {
  if (a == 0 && b == 0) return 0;
  const bool computes = instruction.code == Code::kCompute;
  const auto is = [&](Op op) { return computes && instruction.op == op; };
  if (is(Op::kCast)) return a;
  if (is(Op::kAdd)) return a + b;
  if (is(Op::kSubtract)) return a - b;
  if (std::min(a, b) != 0 || std::max(a, b) != 1) return std::nullopt;
  if (is(Op::kMinimum) || is(Op::kMaximum)) return 1;
  if (instruction.code == Code::kMulHigh) return 0;
  if (b != 0) return std::nullopt;
  if (instruction.code == Code::kQuotient || is(Op::kShiftRight) || is(Op::kFloorDivide)) return 0;
  if (instruction.code == Code::kModulo || is(Op::kRemainder)) return 1;
  return std::nullopt;
}

}  // namespace

std::vector<bool> find_likely_runs(const ir::Kernel& kernel, const std::vector<Lanes>& lanes) {
  std::vector<std::optional<int64_t>> strides(lanes.size());
  std::vector<bool> runs(lanes.size());
  for (size_t value = 0; value < lanes.size(); ++value) {
    const Instruction& instruction = kernel.body[value];
    std::optional<int64_t>& stride = strides[value] = lanes[value].stride;
    if (!stride && info(instruction.code).kind == ir::CodeKind::kArithmetic &&
        instruction.operands.size() <= 2) {
      const std::optional<int64_t> a = strides[instruction.operands.front()];
      const std::optional<int64_t> b = strides[instruction.operands.back()];
      if (a && b && std::abs(*a) <= 1 && std::abs(*b) <= 1)
        stride = likely_stride(instruction, *a, *b);
    }
    runs[value] = stride == 1;
  }
  return runs;
}

std::vector<Lanes> analyse_lanes(const ir::Kernel& kernel) {
  std::vector<Lanes> lanes(kernel.body.size());
  // A variable counts as uniform until a write shows otherwise, and then earlier reads change too.
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t value = 0; value < kernel.body.size(); ++value) {
      const Instruction& instruction = kernel.body[value];
      if (lanes[value] != kVarying) lanes[value] = of(kernel, instruction, lanes);
      if (instruction.code == Code::kWrite && !lanes[value].uniform() &&
          lanes[instruction.operands[0]].uniform()) {
        lanes[instruction.operands[0]] = kVarying;
        changed = true;
      }
    }
  }
  return lanes;
}

}  // namespace braze::codegen
