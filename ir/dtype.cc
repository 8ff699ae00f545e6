#include "ir/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "support/unreachable.h"

namespace braze::ir {
namespace {

constexpr int bit_count(DType dtype) { return 8 * byte_size(dtype); }
constexpr Bits all_ones(DType dtype) { return ~Bits{0} >> (64 - bit_count(dtype)); }
constexpr Bits sign_bit(DType dtype) { return Bits{1} << (bit_count(dtype) - 1); }

int64_t sign_extend(Bits value, DType dtype) {
  const int unused = 64 - bit_count(dtype);
  return static_cast<int64_t>(value << unused) >> unused;
}

// The smallest subnormal is two to this power.
constexpr int least_exponent(DType dtype) {
  return least_normal_exponent(dtype) - info(dtype).fraction_bits;
}

// Rounds significand * 2^exponent in one step: going through f32 would round twice.
Bits round_to_narrow(bool negative, uint64_t significand, int exponent, DType to) {
  const int fraction_bits = info(to).fraction_bits;
  const Bits sign = negative ? sign_bit(to) : 0;
  if (significand == 0) return sign;
  const int leading = std::countl_zero(significand);
  significand <<= leading;
  exponent -= leading;
  const int last_place = std::max(exponent + 63 - fraction_bits, least_exponent(to));
  const int dropped = last_place - exponent;
  if (dropped > 64) return sign;
  Bits kept = dropped == 64 ? 0 : significand >> dropped;
  const uint64_t rest = significand << (64 - dropped);
  constexpr uint64_t kTie = uint64_t{1} << 63;
  if (rest > kTie || (rest == kTie && kept % 2 == 1)) ++kept;
  // The leading one of `kept` carries into the exponent field.
  const auto field = static_cast<Bits>(last_place - least_exponent(to));
  return sign | std::min((field << fraction_bits) + kept, highest(to));
}

Bits quiet_nan(DType dtype) {
  return highest(dtype) + (has_infinity(dtype) ? Bits{1} << (info(dtype).fraction_bits - 1) : 1);
}

Bits double_to_narrow(double value, DType to) {
  const Bits sign = std::signbit(value) ? sign_bit(to) : 0;
  if (std::isnan(value)) return sign | quiet_nan(to);
  if (std::isinf(value)) return sign | highest(to);
  int exponent = 0;
  const double fraction = std::frexp(std::fabs(value), &exponent);
  return round_to_narrow(sign != 0, static_cast<uint64_t>(fraction * 0x1p53), exponent - 53, to);
}

// For the types whose values, counted in smallest subnormals, fit 64 bits.
double narrow_to_double(Bits value, DType from) {
  const int fraction_bits = info(from).fraction_bits;
  const Bits bits = value & (sign_bit(from) - 1);
  // A subnormal has the scale of the first normal exponent, and no leading one.
  const Bits scale = std::max<Bits>(bits >> fraction_bits, 1) - 1;
  const Bits units = (bits - (scale << fraction_bits)) << scale;
  double magnitude = static_cast<double>(units) / (1 << -least_exponent(from));
  if (bits > highest(from)) magnitude = std::numeric_limits<double>::quiet_NaN();
  if (bits == highest(from) && has_infinity(from))
    magnitude = std::numeric_limits<double>::infinity();
  return (value & sign_bit(from)) != 0 ? -magnitude : magnitude;
}

Bits saturate(double value, DType to) {
  if (std::isnan(value)) return 0;
  const bool is_signed = is_signed_integer(to);
  const double limit = std::ldexp(1.0, bit_count(to) - (is_signed ? 1 : 0));
  if (value >= limit) return highest(to);
  if (value <= (is_signed ? -limit : 0)) return lowest(to);
  if (!is_signed) return static_cast<Bits>(value);
  return static_cast<Bits>(static_cast<int64_t>(value)) & all_ones(to);
}

template <class Integer>
Bits from_integer(Integer value, DType to) {
  const auto bits = static_cast<Bits>(value);
  if (to == DType::kBool) return value != 0 ? 1 : 0;
  if (to == DType::kF64) return std::bit_cast<Bits>(static_cast<double>(value));
  if (to == DType::kF32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (!is_narrow_float(to)) return bits & all_ones(to);
  return value > 0 || value == 0 ? round_to_narrow(false, bits, 0, to)
                                 : round_to_narrow(true, -bits, 0, to);
}

}  // namespace

DType unsigned_dtype(int bytes) {
  for (const DTypeInfo& row : kDTypes) {
    if (row.kind == NumberKind::kUnsigned && row.bytes == bytes) return row.dtype;
  }
  support::unreachable();
}

std::optional<DType> parse_dtype(std::string_view text) {
  const auto* found = std::ranges::find(kDTypes, text, &DTypeInfo::name);
  if (found == kDTypes.end()) return std::nullopt;
  return found->dtype;
}

Bits convert(Bits value, DType from, DType to) {
  from = part_type(from);
  to = part_type(to);
  if (from == to) return value;
  if (is_float(from)) return from_double(to_double(value, from), to);
  if (is_signed_integer(from)) return from_integer(sign_extend(value, from), to);
  return from_integer(value, to);
}

Bits from_double(double value, DType to) {
  to = part_type(to);
  if (to == DType::kBool) return value != 0 ? 1 : 0;
  if (to == DType::kF64) return std::bit_cast<Bits>(value);
  if (to == DType::kF32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return is_narrow_float(to) ? double_to_narrow(value, to) : saturate(value, to);
}

Bits from_int(int64_t value, DType to) { return from_integer(value, part_type(to)); }

double to_double(Bits value, DType from) {
  switch (from) {
    case DType::kF64:
    case DType::kC128:
      return std::bit_cast<double>(value);
    case DType::kF32:
    case DType::kC64:
      return std::bit_cast<float>(static_cast<uint32_t>(value));
    case DType::kBF16:
      return std::bit_cast<float>(static_cast<uint32_t>(value << 16));
    case DType::kF16:
    case DType::kF8E4M3:
    case DType::kF8E5M2:
      return narrow_to_double(value, from);
    case DType::kI8:
    case DType::kI16:
    case DType::kI32:
    case DType::kI64:
      return static_cast<double>(sign_extend(value, from));
    case DType::kBool:
    case DType::kU8:
    case DType::kU16:
    case DType::kU32:
    case DType::kU64:
      return static_cast<double>(value);
  }
  support::unreachable();
}

int64_t to_int(Bits value, DType from) {
  return static_cast<int64_t>(convert(value, from, DType::kI64));
}

Bits lowest(DType dtype) {
  if (is_inexact(dtype)) return highest(dtype) | sign_bit(part_type(dtype));
  return is_signed_integer(dtype) ? sign_bit(dtype) : 0;
}

Bits highest(DType dtype) {
  switch (info(dtype).kind) {
    case NumberKind::kBool:
      return 1;
    case NumberKind::kSigned:
      return sign_bit(dtype) - 1;
    case NumberKind::kUnsigned:
      return all_ones(dtype);
    case NumberKind::kFloat:
      return sign_bit(dtype) - (has_infinity(dtype) ? Bits{1} << info(dtype).fraction_bits : 2);
    case NumberKind::kComplex:
      return highest(part_type(dtype));
  }
  support::unreachable();
}

}  // namespace braze::ir
