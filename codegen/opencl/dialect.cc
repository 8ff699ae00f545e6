#include "codegen/opencl/dialect.h"

#include <array>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "ir/custom.h"
#include "ir/kernel_structure.h"
#include "ir/opencl_source.h"

namespace braze::codegen {

using absl::StrCat;
using absl::Substitute;
using ir::Code;
using ir::DType;
using ir::Op;

void OpenClDialect::enable(const std::string& extension) {
  declare_type(StrCat("#pragma OPENCL EXTENSION ", extension, " : enable\n"));
}

std::string OpenClDialect::type(DType dtype) {
  if (dtype == DType::kF64) enable("cl_khr_fp64");
  if (ir::is_narrow_float(dtype)) {
    std::string name(ir::name(dtype));
    declare_type(StrCat("typedef ", type(ir::unsigned_dtype(ir::byte_size(dtype))), " ", name,
                        ";  // its bits\n"));
    return name;
  }
  return dtype == DType::kBool ? "bool" : ir::opencl_type(dtype);
}

std::string OpenClDialect::vector_type(Words words) {
  return StrCat(type(words.dtype), words.count);
}

// vload_half and vstore_half need no cl_khr_fp16.
std::string OpenClDialect::conversion(DType from, DType to) {
  if (from == DType::kBF16)
    return define("float", "bf16_to_float", "(ushort x) { return as_float((uint)x << 16); }");
  if (from == DType::kF16) {
    return define("float", "f16_to_float",
                  "(ushort x) { return vload_half(0, (__private const half*)&x); }");
  }
  if (to == DType::kF16) {
    return define("ushort", "float_to_f16", R"((float x) {
  ushort result;
  vstore_half_rte(x, 0, (__private half*)&result);
  return result;
})");
  }
  // It truncates. NaN should give 0, but to 64 bits some drivers give the least integer.
  return define(
      type(to), StrCat("convert_", type(from), "_to_", type(to)),
      Substitute("($0 x) { return x != x ? 0 : convert_$1_sat(x); }", type(from), type(to)));
}

// Some drivers never reach 1.
std::string OpenClDialect::tanh_of(DType dtype) {
  return define(
      type(dtype), StrCat("tanh_", type(dtype)),
      Substitute("($0 x) { return fabs(x) > 20 ? copysign(($0)1, x) : tanh(x); }", type(dtype)));
}

// fmax may give either zero.
std::string OpenClDialect::extreme_number(Op op, DType dtype) {
  const bool is_maximum = op == Op::kMaximum;
  return define(
      type(dtype), StrCat(is_maximum ? "maximum_" : "minimum_", type(dtype)),
      Substitute("($0 a, $0 b) {\n  return a == b ? as_$0(as_$1(a) $2 as_$1(b)) : $3(a, b);\n}",
                 type(dtype), type(ir::unsigned_dtype(ir::byte_size(dtype))),
                 is_maximum ? "&" : "|", is_maximum ? "fmax" : "fmin"));
}

std::string OpenClDialect::shuffle(Code code, DType dtype) {
  uses_subgroups_ = true;
  define("uint", "shuffle_word",
         subgroups_.spelling == Subgroups::Spelling::kPtx
             ? R"((uint x, uint lane) {
  asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(x) : "r"(lane));
  return x;
})"
             : "(uint x, uint lane) { return sub_group_shuffle(x, lane); }");
  const char* source = code == Code::kShuffleXor  ? "own ^ lane"
                       : code == Code::kShuffleUp ? "own < lane ? own : own - lane"
                                                  : "lane";
  const char* moved =
      ir::byte_size(dtype) == 8
          ? "as_$0((uint2)(shuffle_word(as_uint2(x).x, from), shuffle_word(as_uint2(x).y, from)))"
      : dtype == DType::kF32 ? "as_$0(shuffle_word(as_uint(x), from))"
                             : "($0)shuffle_word(x, from)";
  return define(type(dtype), StrCat(std::string(ir::name(code)), "_", type(dtype)),
                Substitute("($0 x, uint lane) {\n  const uint own = get_local_id(0) % $1;\n"
                           "  const uint from = $2;\n  return $3;\n}",
                           type(dtype), subgroups_.width, source, Substitute(moved, type(dtype))));
}

std::string OpenClDialect::match_bit() {
  return define("uint", "match_bit", R"((uint x, uint bit) {
  uint lanes;
  asm volatile("{ .reg .pred is_set; setp.ne.u32 is_set, %1, 0; "
               "vote.sync.ballot.b32 %0, is_set, 0xffffffff; @!is_set not.b32 %0, %0; }"
               : "=r"(lanes) : "r"(x & 1u << bit));
  return lanes;
})");
}

std::string OpenClDialect::warp_barrier() {
  uses_subgroups_ = true;
  return subgroups_.spelling == Subgroups::Spelling::kPtx
             ? R"(asm volatile("bar.warp.sync 0xffffffff;" ::: "memory");)"
             : "sub_group_barrier(CLK_LOCAL_MEM_FENCE);";
}

std::string OpenClDialect::atomic(const ir::Instruction& access) {
  const bool is_wide = ir::byte_size(access.dtype) == 8;
  if (is_wide) enable("cl_khr_int64_base_atomics");
  return StrCat(is_wide ? "atom_" : "atomic_", access.code == Code::kCompareSwap ? "cmpxchg"
                                               : access.op == Op::kAdd           ? "add"
                                               : access.op == Op::kMaximum       ? "max"
                                                                                 : "min");
}

std::string OpenClDialect::custom(int64_t source) {
  const std::string prefix = StrCat("Custom", source, "_");
  declare_function(ir::with_private_names(sources_[source]->text, prefix));
  return prefix + ir::kCustomEntry;
}

Expression OpenClDialect::elementwise(const ir::Instruction& instruction,
                                      absl::Span<const Expression> operands) {
  const Op op = instruction.op;
  const DType dtype = instruction.dtype;
  if (op == Op::kBitcast) return call("as_" + type(dtype), operands, dtype);
  if (op == Op::kCast) return call(conversion(operands[0].dtype, dtype), operands, dtype);
  if (op == Op::kCustom) return call(custom(instruction.immediate), operands, dtype);
  if (op == Op::kTanh) return call(tanh_of(dtype), operands, dtype);
  if (op != Op::kMaximum && op != Op::kMinimum)
    return call(std::string(ir::info(op).maths_function), operands, dtype);
  // The overloads take no mixed types, and a narrow operand may have become an int.
  std::array both = {operands[0], operands[1]};
  for (Expression& each : both) {
    if (ir::byte_size(dtype) < 4) each = c_cast(each, dtype, *this);
  }
  return call(op == Op::kMaximum ? "max" : "min", both, dtype);
}

Expression OpenClDialect::built_in(const ir::Instruction& instruction,
                                   absl::Span<const Expression> operands) {
  const DType dtype = instruction.dtype;
  const Code code = instruction.code;
  if (ir::is_exchange(code)) {
    return call(code == Code::kMatchBit ? match_bit() : shuffle(code, dtype),
                {operands[0], {StrCat(instruction.immediate)}}, dtype);
  }
  switch (ir::as_arithmetic(code)) {
    case ir::Arithmetic::kCompute:
      return elementwise(instruction, operands);
    case ir::Arithmetic::kFma:
      return call("fma", operands, dtype);
    case ir::Arithmetic::kMulHigh:
      return call("mul_hi", operands, dtype);
    case ir::Arithmetic::kModulo:
      return call("fmod", operands, dtype);
    case ir::Arithmetic::kPopCount:
      return call("popcount", operands, dtype);
    case ir::Arithmetic::kExtremeNumber:
      return call(extreme_number(instruction.op, dtype), operands, dtype);
    case ir::Arithmetic::kQuotient:
    case ir::Arithmetic::kRoughExp2:
    case ir::Arithmetic::kRoughReciprocal:
    case ir::Arithmetic::kPackHalves:
    case ir::Arithmetic::kFmaPairs:
    case ir::Arithmetic::kPickBytes:
      break;  // no OpenCL target has these
  }
  support::unreachable();
}

bool OpenClDialect::is_reserved(const std::string& name) const {
  static const auto* const kWords = new absl::flat_hash_set<absl::string_view>(absl::StrSplit(
      "asm auto bool break case char complex const constant continue default do double else enum "
      "extern false float for generic global goto half if imaginary inline int kernel linux local "
      "long pipe private quad register restrict return short signed sizeof static struct switch "
      "true typedef typeof uchar uint ulong uniform union unix unsigned ushort void volatile while "
      "f16 bf16 f8e4m3 f8e5m2 min max fma fmod mul_hi popcount barrier match_bit thread block part "
      "batch "
      "dynamic_shared f16_to_float bf16_to_float float_to_f16",
      ' '));
  constexpr std::array kPrefixes = {"as_",      "abs_",  "atom",     "convert_", "maximum_",
                                    "minimum_", "tanh_", "shuffle_", "sub_group"};
  return kWords->contains(name) || is_maths_function(name) ||
         std::ranges::any_of(kPrefixes, [&](const char* start) { return name.starts_with(start); });
}

}  // namespace braze::codegen
