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
#include "ir/kernel_text.h"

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
                                                               "double"};
  const char* spelled = kTypes[static_cast<size_t>(dtype)];
  if (dtype == DType::kBool || dtype == DType::kI32 || dtype >= DType::kF32) return spelled;
  add_once(aliases_, StrCat("using ", name_of(dtype), " = ", spelled, ";",
                            ir::is_half(dtype) ? "  // its bits" : "", "\n"));
  return name_of(dtype);
}

std::string CudaHelpers::type(Words words) {
  if (words.count == 1) return type(words.dtype);
  switch (words.dtype) {
    case DType::kU32:
      return StrCat("uint", words.count);
    case DType::kI64:
      return "longlong2";
    case DType::kU64:
      return "ulonglong2";
    default:
      return StrCat(type(words.dtype), words.count);
  }
}

std::string CudaHelpers::define(const std::string& result, const std::string& name,
                                const std::string& rest) {
  add_once(functions_, StrCat("__device__ __forceinline__ ", result, " ", name, rest, "\n"));
  return name;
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

std::string CudaHelpers::float_to_half(DType half) {
  const std::string name = StrCat("float_to_", type(half));
  if (half == DType::kBF16) {
    return define("bf16", name, StrCat("(float x) { return ", floats_to_halves(half), "(x, 0); }"));
  }
  return define("f16", name, R"((float x) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
})");
}

std::string CudaHelpers::floats_to_halves(DType half) {
  const std::string portable =
      half == DType::kF16
          ? Substitute("  return $0(low) | (unsigned)$0(high) << 16;", float_to_half(half))
          : R"(  auto nearest = [](float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return nearest(low) | nearest(high) << 16;)";
  return define("unsigned", StrCat("floats_to_", name_of(half), "x2"),
                Substitute(R"((float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned result;
  asm("cvt.rn.$0x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
#else
$1
#endif
})",
                           name_of(half), portable));
}

std::string CudaHelpers::pack(int element_bytes) {
  if (element_bytes == 2) {
    return define("unsigned", "pack16",
                  Substitute("($0 a, $0 b) { return a | (unsigned)b << 16; }", type(DType::kU16)));
  }
  return define("unsigned", "pack8",
                Substitute(R"(($0 a, $0 b, $0 c = 0, $0 d = 0) {
  return a | b << 8 | c << 16 | (unsigned)d << 24;
})",
                           type(DType::kU8)));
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

std::string CudaHelpers::float_extreme(Op op, DType dtype) {
  const std::string which = op == Op::kMaximum ? "max" : "min";
  // fmax and fmin already put -0 below +0, but they drop a NaN.
  const std::string portable = Substitute("  return a != a || b != b ? a + b : $0(a, b);",
                                          cuda_maths_name("f" + which, dtype));
  const std::string body = dtype == DType::kF64 ? portable
                                                : Substitute(R"(#if __CUDA_ARCH__ >= 800
  float result;
  asm("$0.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
#else
$1
#endif)",
                                                             which, portable);
  return define(type(dtype), std::string(ir::name(op)),
                Substitute("($0 a, $0 b) {\n$1\n}", type(dtype), body));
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
  const std::string function = cuda_maths_name(std::string(ir::name(op)), dtype);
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
  return define(type(words), space == ir::Space::kCoherent ? "load_coherent" : "load_if",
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

std::string CudaHelpers::atomic_update(DType dtype) {
  const bool single = dtype == DType::kF32;
  add_once(functions_, Substitute(R"(template <class Update>
__device__ __forceinline__ $0 atomic_update($0* address, Update update) {
  for ($1 seen = *(volatile $1*)address;;) {
    const $1 wanted = __$0_as_$2(update(__$2_as_$0(seen)));
    const $1 found = wanted == seen ? seen : atomicCAS(($1*)address, seen, wanted);
    if (found == seen) return __$2_as_$0(seen);
    seen = found;
  }
}
)",
                                  type(dtype), type(single ? DType::kU32 : DType::kU64),
                                  single ? "uint" : "longlong"));
  return "atomic_update";
}

std::string CudaHelpers::atomic(Op op, DType dtype) {
  std::string body;
  if (op != Op::kAdd) {
    if (!ir::is_float(dtype)) return op == Op::kMaximum ? "atomicMax" : "atomicMin";
    const std::string extreme = float_extreme(op, dtype);
    body = Substitute("  return $0(address, [=]($1 old) { return $2(old, value); });",
                      atomic_update(dtype), type(dtype), extreme);
  } else if (dtype == DType::kI64) {
    body = Substitute("  return atomicAdd(($0*)address, ($0)value);", type(DType::kU64));
  } else if (dtype == DType::kF32) {
    body = Substitute(
        R"(  // The hardware flushes subnormals, which can matter only beside a tiny value.
  if (fabsf(value) >= 0x1p-100f) return atomicAdd(address, value);
  return $0(address, [=](float old) { return old + value; });)",
        atomic_update(dtype));
  } else {
    return "atomicAdd";
  }
  return define(type(dtype), StrCat("atomic_", std::string(ir::name(op))),
                Substitute("($0* address, $0 value) {\n$1\n}", type(dtype), body));
}

std::string CudaHelpers::custom(int64_t source) {
  const auto number = std::ranges::find(custom_sources_, source) - custom_sources_.begin();
  const std::string scope = StrCat("Custom", number);
  if (number == std::ssize(custom_sources_)) {
    custom_sources_.push_back(source);
    functions_.push_back(ir::custom_declaration(source, scope));
  }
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
      "make_double2 make_longlong2 make_ulonglong2 min max fabs fabsf rint rintf fma fmaf fmod "
      "fmodf rough_exp2 rough_reciprocal pack8 pack16 load_if load_coherent store_if "
      "store_coherent f16_to_float bf16_to_float float_to_f16 float_to_bf16 floats_to_f16x2 "
      "floats_to_bf16x2 abs_i8 abs_i16 abs_i32 abs_i64 atomic_add saturate_to_i8 saturate_to_i16 "
      "saturate_to_i32 saturate_to_i64 saturate_to_u8 saturate_to_u16 saturate_to_u32 "
      "saturate_to_u64 atomic_maximum atomic_minimum batch part thread block dynamic_shared",
      ' '));
  // The maths functions are named after their operations.
  const auto is_function = [](const std::string& text) {
    const std::optional<Op> op = ir::parse_op(text);
    return op &&
           ((*op >= Op::kFloor && *op <= Op::kErf) || (*op >= Op::kPow && *op <= Op::kCopySign));
  };
  const std::string called(absl::StripPrefix(name, "call_"));
  return kWords->contains(name) || is_function(called) ||
         (called.ends_with('f') && is_function(called.substr(0, called.size() - 1)));
}

}  // namespace braze::codegen
