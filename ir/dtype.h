// Element types, and scalars held as bit patterns.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "support/enum_table.h"

namespace braze::ir {

// In the order of the public braze::DType. A bool is one byte, 0 or 1.
enum class DType : uint8_t {
  kBool,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kF8E4M3,
  kF8E5M2,
  kC64,  // a real and then an imaginary part. See passes/rewrite/complex.h.
  kC128
};

enum class NumberKind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kComplex };

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  NumberKind kind;
  int bytes;
  DType arithmetic;       // the type that arithmetic on it is done in
  int fraction_bits = 0;  // of a float, without the leading one
};

inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::kBool, "bool", NumberKind::kBool, 1, DType::kBool},
    {DType::kI8, "i8", NumberKind::kSigned, 1, DType::kI8},
    {DType::kI16, "i16", NumberKind::kSigned, 2, DType::kI16},
    {DType::kI32, "i32", NumberKind::kSigned, 4, DType::kI32},
    {DType::kI64, "i64", NumberKind::kSigned, 8, DType::kI64},
    {DType::kU8, "u8", NumberKind::kUnsigned, 1, DType::kU8},
    {DType::kU16, "u16", NumberKind::kUnsigned, 2, DType::kU16},
    {DType::kU32, "u32", NumberKind::kUnsigned, 4, DType::kU32},
    {DType::kU64, "u64", NumberKind::kUnsigned, 8, DType::kU64},
    {DType::kF16, "f16", NumberKind::kFloat, 2, DType::kF32, 10},
    {DType::kBF16, "bf16", NumberKind::kFloat, 2, DType::kF32, 7},
    {DType::kF32, "f32", NumberKind::kFloat, 4, DType::kF32, 23},
    {DType::kF64, "f64", NumberKind::kFloat, 8, DType::kF64, 52},
    {DType::kF8E4M3, "f8e4m3", NumberKind::kFloat, 1, DType::kF32, 3},
    {DType::kF8E5M2, "f8e5m2", NumberKind::kFloat, 1, DType::kF32, 2},
    {DType::kC64, "c64", NumberKind::kComplex, 8, DType::kC64},
    {DType::kC128, "c128", NumberKind::kComplex, 16, DType::kC128},
});
static_assert(support::follows_enum(kDTypes, &DTypeInfo::dtype));
inline constexpr int kDTypeCount = kDTypes.size();

// False for a number that was cast to a DType and names none.
constexpr bool is_known(DType dtype) { return static_cast<size_t>(dtype) < kDTypes.size(); }
constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

constexpr bool is_float(DType dtype) { return info(dtype).kind == NumberKind::kFloat; }
constexpr bool is_complex(DType dtype) { return info(dtype).kind == NumberKind::kComplex; }
// Whether it has derivatives and NaNs.
constexpr bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }
// Of each part of a complex dtype. Any other is its own.
constexpr DType part_type(DType dtype) {
  return dtype == DType::kC64 ? DType::kF32 : dtype == DType::kC128 ? DType::kF64 : dtype;
}
// The narrowest that holds a float's values.
constexpr DType complex_type(DType dtype) {
  return part_type(dtype) == DType::kF64 ? DType::kC128 : DType::kC64;
}
constexpr bool is_signed_integer(DType dtype) { return info(dtype).kind == NumberKind::kSigned; }
constexpr bool is_unsigned_integer(DType dtype) {
  return info(dtype).kind == NumberKind::kUnsigned;
}
constexpr bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || is_unsigned_integer(dtype);
}
constexpr int byte_size(DType dtype) { return info(dtype).bytes; }
constexpr bool is_half(DType dtype) { return is_float(dtype) && byte_size(dtype) == 2; }
constexpr bool is_float8(DType dtype) { return is_float(dtype) && byte_size(dtype) == 1; }
// Whether it is a float that is only stored, and computes in f32.
constexpr bool is_narrow_float(DType dtype) { return is_half(dtype) || is_float8(dtype); }
// Whether it is a float that arithmetic is done in.
constexpr bool is_wide_float(DType dtype) {
  return is_float(dtype) && info(dtype).arithmetic == dtype;
}
constexpr bool has_infinity(DType dtype) { return is_float(dtype) && dtype != DType::kF8E4M3; }
// Of a float: the smallest normal value is two to this power.
constexpr int least_normal_exponent(DType dtype) {
  return 2 - (1 << (8 * byte_size(dtype) - 2 - info(dtype).fraction_bits));
}
DType unsigned_dtype(int bytes);  // of 1, 2, 4 or 8

constexpr DType arithmetic_type(DType dtype) { return info(dtype).arithmetic; }

constexpr std::string_view name(DType dtype) { return info(dtype).name; }
std::optional<DType> parse_dtype(std::string_view text);

// One element as it lies in memory, zero-extended. Scalars are compared by their bits, so that -0
// and 0 differ and a NaN equals itself. A complex element has those of its real part.
using Bits = uint64_t;

// What Op::kCast does: integers wrap, floats round once to nearest even, float to integer truncates
// and saturates with NaN giving 0, and anything but zero is true. A float that overflows becomes
// highest() or lowest().
Bits convert(Bits value, DType from, DType to);

Bits from_double(double value, DType to);
Bits from_int(int64_t value, DType to);
double to_double(Bits value, DType from);
int64_t to_int(Bits value, DType from);

// The ends of the type's order: the infinities, for floats that have them. Every larger magnitude
// of a float is a NaN.
Bits lowest(DType dtype);
Bits highest(DType dtype);

}  // namespace braze::ir
