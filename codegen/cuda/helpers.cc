#include "codegen/cuda/helpers.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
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

void add_once(std::vector<std::string>& list, const std::string& text) {
  if (std::ranges::find(list, text) == list.end()) list.push_back(text);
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
  add_once(aliases_, StrCat("using ", name_of(dtype), " = ", spelled, ";",
                            ir::is_narrow_float(dtype) ? "  // its bits" : "", "\n"));
  return name_of(dtype);
}

std::string CudaHelpers::type(Words words) {
  if (words.count == 1) return type(words.dtype);
  if (words.dtype == DType::kU32) return StrCat("uint", words.count);
  if (words.dtype == DType::kI64) return "longlong2";
  if (words.dtype == DType::kU64) return "ulonglong2";
  return StrCat(type(words.dtype), words.count);
}

std::string CudaHelpers::define(const std::string& result, const std::string& name,
                                const std::string& rest) {
  add_once(functions_, StrCat("__device__ __forceinline__ ", result, " ", name, rest, "\n"));
  return name;
}

std::string CudaHelpers::tile_maps(int64_t count) {
  aliases_.push_back(Substitute("struct alignas(64) TileMaps { char of[$0][$1]; };\n", count,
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
  add_once(
      functions_,
      Substitute("__device__ __noinline__ $0 call_$1($0 a$2) { return $1(a$3); }\n", type(dtype),
                 function, binary ? StrCat(", ", type(dtype), " b") : "", binary ? ", b" : ""));
  return "call_" + function;
}

std::string CudaHelpers::wrapping_abs(DType dtype) {
  return define(type(dtype), StrCat("abs_", name_of(dtype)),
                Substitute("($0 x) { return x < 0 ? -($1)x : x; }", type(dtype),
                           type(dtype == DType::kI64 ? DType::kU64 : DType::kU32)));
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
  add_once(functions_, ir::custom_declaration(*sources_[source], scope));
  return StrCat(scope, "::", ir::kCustomEntry);
}

std::string CudaHelpers::declarations() const {
  std::string text = absl::StrJoin(aliases_, "");
  if (!text.empty()) text += '\n';
  for (const std::string& function : functions_) absl::StrAppend(&text, function, "\n");
  return text;
}

std::string cuda_maths_name(const std::string& function, DType dtype) {
  return dtype == DType::kF32 ? function + "f" : function;
}

bool is_reserved_in_cuda(const std::string& name) {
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
      "multiply_f16 multiply_bf16 describe_tile first_chunk",
      ' '));
  const auto is_function = [](const std::string& text) {
    return !text.empty() && std::ranges::count(ir::kOps, text, &ir::OpInfo::maths_function) > 0;
  };
  const std::string called(absl::StripPrefix(name, "call_"));
  return kWords->contains(name) || name.starts_with("match_bit_") || is_function(called) ||
         (called.ends_with('f') && is_function(called.substr(0, called.size() - 1)));
}

}  // namespace braze::codegen
