#include "codegen/cuda/helpers.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/strings/substitute.h"
#include "ir/custom.h"
#include "ir/kernel_structure.h"
#include "ir/matrix.h"
#include "ir/text/kernel_text.h"

namespace braze::codegen {
namespace {

using absl::StrCat;
using absl::Substitute;
using ir::DType;
using ir::Op;

std::string name_of(DType dtype) { return std::string(ir::name(dtype)); }

Expression maths(const std::string& function, absl::Span<const Expression> operands) {
  const DType dtype = operands[0].dtype;
  return call(cuda_maths_name(function, dtype), operands, dtype);
}

// The words of the variable `value` as operands of an asm statement.
std::string asm_operands(Words words, const std::string& prefix) {
  std::vector<std::string> operands;
  operands.reserve(words.count);
  for (int i = 0; i < words.count; ++i) {
    const std::string field = words.count == 1 ? "" : std::string{'.', "xyzw"[i]};
    operands.push_back(
        Substitute(R"("$0$1"(value$2))", prefix, ptx_constraint(words.dtype), field));
  }
  return absl::StrJoin(operands, ", ");
}

DType register_type(DType dtype) { return ir::byte_size(dtype) < 4 ? DType::kU32 : dtype; }

}  // namespace

std::string CudaHelpers::type(DType dtype) {
  constexpr std::array<const char*, ir::kDTypeCount> kTypes = {"bool",
                                                               "signed char",
                                                               "short",
                                                               "int",
                                                               "long long",
                                                               "unsigned char",
                                                               "unsigned short",
                                                               "unsigned",
                                                               "unsigned long long",
                                                               "unsigned short",
                                                               "unsigned short",
                                                               "float",
                                                               "double",
                                                               "unsigned char",
                                                               "unsigned char"};
  const char* spelled = kTypes[static_cast<size_t>(dtype)];
  if (dtype == DType::kBool || dtype == DType::kI32 || ir::is_wide_float(dtype)) return spelled;
  declare_type(StrCat("using ", name_of(dtype), " = ", spelled, ";",
                      ir::is_narrow_float(dtype) ? "  // its bits" : "", "\n"));
  return name_of(dtype);
}

std::string CudaHelpers::vector_type(Words words) {
  if (words.dtype == DType::kU32) return StrCat("uint", words.count);
  if (words.dtype == DType::kI64) return "longlong2";
  if (words.dtype == DType::kU64) return "ulonglong2";
  return StrCat(type(words.dtype), words.count);
}

std::string CudaHelpers::tile_maps(int64_t count) {
  declare_type(Substitute("struct alignas(64) TileMaps { char of[$0][$1]; };\n", count,
                          ir::TileMap::kBytes));
  return "TileMaps";
}

std::string CudaHelpers::half_to_float(DType half) {
  const std::string name = StrCat(type(half), "_to_float");
  if (half == DType::kBF16) {
    return define("float", name, "(bf16 x) { return __uint_as_float((unsigned)x << 16); }");
  }
  return define("float", name, R"((f16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
})");
}

std::string CudaHelpers::float_to_f16() {
  return define(type(DType::kF16), "float_to_f16", R"((float x) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
})");
}

std::string CudaHelpers::saturate(DType from, DType to) {
  const DType wide = ir::byte_size(to) < 4 ? DType::kI32 : to;
  const std::string result =
      wide == to ? "result"
                 : Substitute("min(max(result, $0), $1)", ir::to_int(ir::lowest(to), to),
                              ir::to_int(ir::highest(to), to));
  return define(type(to), StrCat("saturate_to_", name_of(to)),
                Substitute(R"(($0 x) {
  $1 result;
  asm("cvt.rzi.$2.$3 %0, %1;" : "=$4"(result) : "$5"(x));
  return x != x ? 0 : $6;
})",
                           type(from), type(wide), ptx_type(wide), ptx_type(from),
                           ptx_constraint(wide), ptx_constraint(from), result));
}

std::string CudaHelpers::binary(const ir::Instruction& instruction) {
  const bool packs = instruction.code == ir::Code::kPackHalves;
  const DType operand = packs ? DType::kF32 : instruction.dtype;
  const std::string name =
      packs ? StrCat("floats_to_", name_of(DType(instruction.immediate)), "x2")
            : StrCat(std::string(ir::name(instruction.op)),
                     instruction.code == ir::Code::kExtremeNumber ? "_number" : "");
  return define(type(instruction.dtype), name,
                Substitute(R"(($0 a, $0 b) {
  $1 result;
  asm("$2" : "=$3"(result) : "$4"($5), "$4"($6));
  return result;
})",
                           type(operand), type(instruction.dtype), ptx_binary(instruction, '%'),
                           ptx_constraint(instruction.dtype), ptx_constraint(operand),
                           packs ? "b" : "a", packs ? "a" : "b"));
}

std::string CudaHelpers::fma_pairs(DType half) {
  return define("unsigned", StrCat("fma_", name_of(half), "x2"),
                Substitute(R"((unsigned a, unsigned b, unsigned c) {
  unsigned result;
  asm("fma.rn.$0x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
})",
                           name_of(half)));
}

std::string CudaHelpers::match_bit(int bit) {
  return define("unsigned", StrCat("match_bit_", bit),
                Substitute(R"((unsigned x) {
  unsigned lanes;
  asm volatile("$0" : "=r"(lanes) : "r"(x));
  return lanes;
})",
                           ptx_match_bit(bit, '%')));
}

std::string CudaHelpers::rough(ir::Code code) {
  return define("float", std::string(ir::name(code)),
                Substitute(R"((float x) {
  float result;
  asm("$0.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
})",
                           code == ir::Code::kRoughExp2 ? "ex2" : "rcp"));
}

std::string CudaHelpers::out_of_line(Op op, DType dtype) {
  const std::string function = cuda_maths_name(std::string(ir::info(op).maths_function), dtype);
  const bool binary = ir::info(op).arity == 2;
  declare_function(Substitute("__device__ __noinline__ $0 call_$1($0 a$2) { return $1(a$3); }\n",
                              type(dtype), function, binary ? StrCat(", ", type(dtype), " b") : "",
                              binary ? ", b" : ""));
  return "call_" + function;
}

std::string CudaHelpers::load(Words words, ir::Space space) {
  const char* name = space == ir::Space::kCoherent   ? "load_coherent"
                     : space == ir::Space::kStreamed ? "load_once"
                                                     : "load_if";
  return define(type(words), name,
                Substitute(R"((const $0* address, bool mask) {
  $1 value = {};
  asm volatile("$2"
               : $3
               : "l"(address), "r"((int)mask) : "memory");
  return value;
})",
                           type(words), type(Words{register_type(words.dtype), words.count}),
                           ptx_masked_load(words, space, '%'), asm_operands(words, "+")));
}

std::string CudaHelpers::store(Words words, ir::Space space) {
  return define("void", space == ir::Space::kCoherent ? "store_coherent" : "store_if",
                Substitute(R"(($0* address, $1 value, bool mask) {
  asm volatile("$2"
               :: $3, "l"(address), "r"((int)mask) : "memory");
})",
                           type(words), type(Words{register_type(words.dtype), words.count}),
                           ptx_masked_store(words, space, '%'), asm_operands(words, "")));
}

std::string CudaHelpers::atomic(Op op, DType dtype) {
  if (op != Op::kAdd) return op == Op::kMaximum ? "atomicMax" : "atomicMin";
  if (dtype != DType::kI64) return "atomicAdd";
  return define(type(dtype), "atomic_add",
                Substitute("($0* address, $0 value) { return atomicAdd(($1*)address, ($1)value); }",
                           type(dtype), type(DType::kU64)));
}

std::string CudaHelpers::custom(int64_t source) {
  const std::string scope = StrCat("Custom", source);
  declare_function(ir::custom_declaration(*sources_[source], scope));
  return StrCat(scope, "::", ir::kCustomEntry);
}

Expression CudaHelpers::bitcast(const Expression& value, DType to) {
  const DType from = value.dtype;
  if (from == DType::kF32)
    return call(to == DType::kI32 ? "__float_as_int" : "__float_as_uint", {value}, to);
  if (to == DType::kF32)
    return call(from == DType::kI32 ? "__int_as_float" : "__uint_as_float", {value}, to);
  if (to == DType::kF64) return call("__longlong_as_double", {value}, to);
  const Expression bits = call("__double_as_longlong", {value}, DType::kI64);
  return to == DType::kI64 ? bits : c_cast(bits, to, *this);
}

Expression CudaHelpers::elementwise(const ir::Instruction& instruction,
                                    absl::Span<const Expression> operands) {
  const Op op = instruction.op;
  const DType dtype = instruction.dtype;
  const DType from = operands[0].dtype;
  if (op == Op::kBitcast) return bitcast(operands[0], dtype);
  if (op == Op::kCast) {
    return call(ir::is_half(from)      ? half_to_float(from)
                : dtype == DType::kF16 ? float_to_f16()
                                       : saturate(from, dtype),
                operands, dtype);
  }
  if (op == Op::kMaximum || op == Op::kMinimum) {
    if (ir::is_float(dtype)) return call(binary(instruction), operands, dtype);
    return call(op == Op::kMaximum ? "max" : "min", operands, dtype);
  }
  if (op == Op::kCustom) return call(custom(instruction.immediate), operands, dtype);
  if (stays_out_of_line(op)) return call(out_of_line(op, dtype), operands, dtype);
  return maths(std::string(ir::info(op).maths_function), operands);
}

Expression CudaHelpers::exchange(const ir::Instruction& instruction, const Expression& value) {
  const DType dtype = instruction.dtype;
  const ir::Code code = instruction.code;
  if (code == ir::Code::kMatchBit)
    return call(match_bit(static_cast<int>(instruction.immediate)), {value}, dtype);
  const char* function = code == ir::Code::kShuffleXor  ? "__shfl_xor_sync"
                         : code == ir::Code::kShuffleUp ? "__shfl_up_sync"
                                                        : "__shfl_sync";
  const Expression result =
      call(function, {{"~0u"}, value, {StrCat(instruction.immediate)}}, dtype);
  return ir::byte_size(dtype) < 4 ? c_cast(result, dtype, *this) : result;
}

Expression CudaHelpers::built_in(const ir::Instruction& instruction,
                                 absl::Span<const Expression> operands) {
  const DType dtype = instruction.dtype;
  if (ir::is_exchange(instruction.code)) return exchange(instruction, operands[0]);
  switch (ir::as_arithmetic(instruction.code)) {
    case ir::Arithmetic::kCompute:
      return elementwise(instruction, operands);
    case ir::Arithmetic::kFma:
      return maths("fma", operands);
    case ir::Arithmetic::kRoughExp2:
    case ir::Arithmetic::kRoughReciprocal:
      return call(rough(instruction.code), operands, dtype);
    case ir::Arithmetic::kMulHigh:
      return call(dtype == DType::kU32 ? "__umulhi" : "__umul64hi", operands, dtype);
    case ir::Arithmetic::kModulo:
      return maths("fmod", operands);
    case ir::Arithmetic::kPopCount:
      return c_cast(call("__popc", operands, DType::kI32), dtype, *this);
    case ir::Arithmetic::kExtremeNumber:
    case ir::Arithmetic::kPackHalves:
      return call(binary(instruction), operands, dtype);
    case ir::Arithmetic::kFmaPairs:
      return call(fma_pairs(DType(instruction.immediate)), operands, dtype);
    case ir::Arithmetic::kPickBytes:
      return call("__byte_perm",
                  {operands[0], operands[1], {absl::StrFormat("%#06x", instruction.immediate)}},
                  dtype);
    case ir::Arithmetic::kQuotient:
      break;
  }
  support::unreachable();
}

std::string cuda_maths_name(const std::string& function, DType dtype) {
  return dtype == DType::kF32 ? function + "f" : function;
}

bool CudaHelpers::is_reserved(const std::string& name) const {
  static const auto* const kWords = new absl::flat_hash_set<absl::string_view>(absl::StrSplit(
      "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t "
      "char32_t class compl const const_cast constexpr continue decltype default delete do double "
      "dynamic_cast else enum explicit export extern false float for friend goto if inline int "
      "long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected "
      "public register reinterpret_cast return short signed sizeof static static_assert "
      "static_cast struct switch template this thread_local throw true try typedef typeid "
      "typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq linux "
      "unix i8 i16 i64 u8 u16 u32 u64 f16 bf16 int2 int4 uint2 uint4 float2 float4 double2 "
      "longlong2 ulonglong2 make_int2 make_int4 make_uint2 make_uint4 make_float2 make_float4 "
      "make_double2 make_longlong2 make_ulonglong2 min max fma fmaf fmod "
      "fmodf rough_exp2 rough_reciprocal  load_if load_coherent store_if "
      "store_coherent f16_to_float bf16_to_float float_to_f16  floats_to_f16x2 "
      "floats_to_bf16x2 abs_i8 abs_i16 abs_i32 abs_i64 atomic_add saturate_to_i8 saturate_to_i16 "
      "saturate_to_i32 saturate_to_i64 saturate_to_u8 saturate_to_u16 saturate_to_u32 "
      "saturate_to_u64 maximum minimum maximum_number minimum_number batch thread block "
      "dynamic_shared f8e4m3 f8e5m2 fma_f16x2 fma_bf16x2 copy_async load_matrices load_transposed "
      "multiply_f16 multiply_bf16 describe_tile first_chunk maps",
      ' '));
  const std::string called(absl::StripPrefix(name, "call_"));
  return kWords->contains(name) || name.starts_with("match_bit_") || is_maths_function(called) ||
         (called.ends_with('f') && is_maths_function(called.substr(0, called.size() - 1)));
}

}  // namespace braze::codegen
