// Element types, and scalars held as bit patterns.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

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
  kF64
};
inline constexpr int kDTypeCount = 13;

constexpr bool is_float(DType dtype) { return dtype >= DType::kF16; }
constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr bool is_signed_integer(DType dtype) {
  return dtype >= DType::kI8 && dtype <= DType::kI64;
}
constexpr bool is_unsigned_integer(DType dtype) {
  return dtype >= DType::kU8 && dtype <= DType::kU64;
}
constexpr bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || is_unsigned_integer(dtype);
}

constexpr int byte_size(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kI8:
    case DType::kU8:
      return 1;
    case DType::kI16:
    case DType::kU16:
    case DType::kF16:
    case DType::kBF16:
      return 2;
    case DType::kI32:
    case DType::kU32:
    case DType::kF32:
      return 4;
    default:
      return 8;
  }
}

// The type that arithmetic on `dtype` is done in.
constexpr DType arithmetic_type(DType dtype) { return is_half(dtype) ? DType::kF32 : dtype; }

std::string_view name(DType dtype);  // "bool", "i8", ... "f64"
std::optional<DType> parse_dtype(std::string_view text);

// One element as it lies in memory, zero-extended. Scalars are compared by their bits, so that -0
// and 0 differ and a NaN equals itself.
using Bits = uint64_t;

// What Op::kCast does: integers wrap, floats round once to nearest even, float to integer truncates
// and saturates with NaN giving 0, and anything but zero is true.
Bits convert(Bits value, DType from, DType to);

Bits from_double(double value, DType to);
Bits from_int(int64_t value, DType to);
double to_double(Bits value, DType from);
int64_t to_int(Bits value, DType from);

// The ends of the type's order: the infinities, for floats.
Bits lowest(DType dtype);
Bits highest(DType dtype);

}  // namespace braze::ir
