#include "codegen/matrix/pairs.h"

#include <bit>

namespace braze::codegen {
namespace {

constexpr int kWordBytes = 4;
constexpr uint32_t kBothHalves = 0x10001;
// Shared operands are followed once for each use, so this bounds the time.
constexpr int kMostPairedSteps = 8;

// A value that is some bits of a word, plus a constant.
struct Field {
  Value word;
  int offset;
  int bits;
  bool is_signed;
  int64_t bias = 0;
};

// The word that holds a narrow lane of a load, which is at least a word wide.
Value loaded_word(Builder& b, Value lane) {
  const int element_bytes = byte_size(b.dtype(lane));
  const int64_t number = b[lane].immediate * element_bytes / kWordBytes;
  ir::Instruction load = b[b[lane].operands[0]];
  load.dtype = DType::kU32;
  load.width = load.width * element_bytes / kWordBytes;
  const Value whole = b.pure(std::move(load));
  if (b[whole].width == 1) return whole;
  return b.pure(
      {.code = Code::kLane, .dtype = DType::kU32, .immediate = number, .operands = {whole}});
}

class Pairing {
 public:
  Pairing(Builder& b, DType half) : b_(b), half_(half) {}

  Value pair(Value low, Value high, int steps = kMostPairedSteps) {
    const ir::Instruction first = b_[low];
    const ir::Instruction second = b_[high];
    if (first.code == Code::kConstant && second.code == Code::kConstant)
      return word(first.immediate | second.immediate << 16);
    if (steps > 0 && is(low, Op::kSelect) && is(high, Op::kSelect) &&
        first.operands[0] == second.operands[0]) {
      return b_.select(first.operands[0], pair(first.operands[1], second.operands[1], steps - 1),
                       pair(first.operands[2], second.operands[2], steps - 1));
    }
    if (is(low, Op::kCast) && is(high, Op::kCast))
      return rounded(first.operands[0], second.operands[0], steps);
    return side_by_side(stored_field(low), stored_field(high));
  }

 private:
  [[nodiscard]] bool is(Value value, Op op) const {
    return b_[value].code == Code::kCompute && b_[value].op == op;
  }
  [[nodiscard]] Value operand(Value value, int number) const { return b_[value].operands[number]; }
  [[nodiscard]] int bit_count(Value value) const { return 8 * byte_size(b_.dtype(value)); }
  [[nodiscard]] std::optional<int64_t> constant(Value value) const {
    if (b_[value].code != Code::kConstant) return std::nullopt;
    return ir::to_int(b_[value].immediate, b_.dtype(value));
  }
  Value word(uint64_t bits) { return b_.bits(DType::kU32, bits); }
  Value twice(double number) { return word(ir::from_double(number, half_) * kBothHalves); }
  Value add(Value x, Value y) { return fma_pairs(b_, half_, x, twice(1), y); }
  Value subtract(Value x, Value y) { return fma_pairs(b_, half_, y, twice(-1), x); }
  [[nodiscard]] bool holds(double number) const {
    return ir::to_double(ir::from_double(number, half_), half_) == number;
  }

  // The half that an f32 is known to equal, or kNoValue.
  Value narrowed(Value wide) {
    if (is(wide, Op::kCast) && b_.dtype(operand(wide, 0)) == half_) return operand(wide, 0);
    if (b_[wide].code != Code::kConstant) return kNoValue;
    const double number = ir::to_double(b_[wide].immediate, DType::kF32);
    return holds(number) ? b_.number(half_, number) : kNoValue;
  }

  // Of two f32. Rounding a sum or a product of halves to f32 first never changes the result.
  Value rounded(Value low, Value high, int steps) {
    for (const Op op : {Op::kAdd, Op::kSubtract, Op::kMultiply}) {
      if (steps == 0 || !is(low, op) || !is(high, op)) continue;
      const std::array halves = {narrowed(operand(low, 0)), narrowed(operand(high, 0)),
                                 narrowed(operand(low, 1)), narrowed(operand(high, 1))};
      if (std::ranges::count(halves, kNoValue) > 0) break;
      const Value x = pair(halves[0], halves[1], steps - 1);
      const Value y = pair(halves[2], halves[3], steps - 1);
      if (op == Op::kMultiply) return fma_pairs(b_, half_, x, y, twice(-0.0));
      return op == Op::kAdd ? add(x, y) : subtract(x, y);
    }
    if (is_short_integer(low) && is_short_integer(high)) {
      const Value spliced = splice(field_of(operand(low, 0)), field_of(operand(high, 0)));
      if (spliced != kNoValue) return spliced;
    }
    return b_.pure({.code = Code::kPackHalves,
                    .dtype = DType::kU32,
                    .immediate = static_cast<int64_t>(half_),
                    .operands = {low, high}});
  }

  // Whether the f32 is converted from an integer of up to 32 bits.
  [[nodiscard]] bool is_short_integer(Value wide) const {
    return is(wide, Op::kCast) && is_integer(b_.dtype(operand(wide, 0))) &&
           bit_count(operand(wide, 0)) <= 32;
  }

  // An element of a wide load is a field of the same load, taken as words.
  Field stored_field(Value value) {
    const int bits = bit_count(value);
    const bool is_signed = is_signed_integer(b_.dtype(value));
    if (b_[value].code == Code::kLane && bits < 32) {
      if (b_[operand(value, 0)].width * bits / 8 >= kWordBytes) {
        const int64_t offset = b_[value].immediate * bits;
        const Value whole = loaded_word(b_, value);
        return {whole, static_cast<int>(offset % 32), bits, is_signed};
      }
    }
    return {b_.cast(b_.bitcast(value, ir::unsigned_dtype(bits / 8)), DType::kU32), 0, bits,
            is_signed};
  }

  Field field_of(Value value, int steps = kMostPairedSteps) {
    const bool follows = steps > 0 && b_[value].code == Code::kCompute &&
                         is_integer(b_.dtype(operand(value, 0))) &&
                         bit_count(operand(value, 0)) <= 32;
    const std::optional<Field> field = follows ? computed_field(value, steps - 1) : std::nullopt;
    return field ? *field : stored_field(value);
  }

  std::optional<Field> computed_field(Value value, int steps) {
    const int width = bit_count(value);
    const bool is_signed = is_signed_integer(b_.dtype(value));
    Field field = field_of(operand(value, 0), steps);
    if (field.bias != 0) return std::nullopt;
    if (is(value, Op::kCast) || is(value, Op::kBitcast)) {
      if (field.bits >= width) return Field{field.word, field.offset, width, is_signed};
      return field.is_signed && !is_signed ? std::nullopt : std::optional(field);
    }
    const std::optional<int64_t> number =
        b_[value].operands.size() == 2 ? constant(operand(value, 1)) : std::nullopt;
    if (!number || *number < 0) return std::nullopt;
    if (is(value, Op::kAnd)) {
      const int kept = std::bit_width(static_cast<uint64_t>(*number));
      if (!std::has_single_bit(static_cast<uint64_t>(*number) + 1) || kept == 0)
        return std::nullopt;
      if (kept > field.bits) return field.is_signed ? std::nullopt : std::optional(field);
      return Field{field.word, field.offset, kept, false};
    }
    if (is(value, Op::kSubtract)) {
      field.bias = -*number;
      return is_signed && field.bits < width - 1 && *number <= 1 << field.bits
                 ? std::optional(field)
                 : std::nullopt;
    }
    if (!is(value, Op::kShiftRight)) return std::nullopt;
    // Shifting left and then right is how a signed field is taken.
    const Value inner = operand(value, 0);
    int64_t dropped = *number;
    if (const auto left = is(inner, Op::kShiftLeft) ? constant(operand(inner, 1)) : std::nullopt;
        left && *left <= dropped) {
      const Field whole = field_of(operand(inner, 0), steps);
      if (whole.bias == 0 && whole.bits >= width - *left) {
        field = {whole.word, whole.offset, static_cast<int>(width - *left), is_signed};
        dropped -= *left;
      }
    }
    if (dropped >= field.bits) return std::nullopt;
    field.offset += static_cast<int>(dropped);
    field.bits -= static_cast<int>(dropped);
    return field;
  }

  // Each field starts its half, and is followed by whatever followed it in its word.
  Value side_by_side(const Field& low, const Field& high) {
    if (low.word == high.word && low.offset == 0 && high.offset == 16) return low.word;
    const auto source = [&](const Field& field) {
      return b_.compute(Op::kShiftRight, field.word, word(field.offset % 8));
    };
    const auto bytes = [](const Field& field) {
      return field.offset / 8 | std::min(field.offset / 8 + 1, kWordBytes - 1) << 4;
    };
    return b_.pure({.code = Code::kPickBytes,
                    .dtype = DType::kU32,
                    .immediate = bytes(low) | (bytes(high) + 0x44) << 8,
                    .operands = {source(low), source(high)}});
  }

  // Where a mantissa's last bit is worth 1, its bits are an integer's. kNoValue if they are too
  // few.
  Value splice(const Field& low, const Field& high) {
    if (low.bits != high.bits || low.is_signed != high.is_signed || low.bias != high.bias)
      return kNoValue;
    const int mantissa = half_ == DType::kBF16 ? 7 : 10;
    const int base = 1 << mantissa;
    const Value both = side_by_side(low, high);
    // One instruction does both steps if the second constant is in a register.
    const auto in_mantissa = [&](uint32_t mask, uint32_t flipped = 0) {
      const uint64_t bits = (ir::from_double(base, half_) | flipped) * kBothHalves;
      return b_.compute(Op::kXor, b_.compute(Op::kAnd, both, word(uint64_t{mask} * kBothHalves)),
                        b_.size("exponents", DType::kU32, static_cast<int64_t>(bits)));
    };
    if (low.bits <= mantissa) {
      const int sign = low.is_signed ? 1 << (low.bits - 1) : 0;
      const auto excess = static_cast<double>(base + sign - low.bias);
      if (!holds(excess)) return kNoValue;
      return subtract(in_mantissa((1 << low.bits) - 1, sign), twice(excess));
    }
    if (half_ != DType::kBF16 || low.bits != 8 || low.bias != 0) return kNoValue;
    // The top bit of a byte falls on the exponent, and makes 256 of 128.
    const Value top = in_mantissa(base);
    if (low.is_signed) return subtract(in_mantissa(base - 1), top);
    return add(in_mantissa(base - 1), subtract(top, twice(2 * base)));
  }

  Builder& b_;
  DType half_;
};

}  // namespace

Value pair_of(Builder& b, Value low, Value high) {
  return Pairing(b, b.dtype(low)).pair(low, high);
}

Value word_of_bytes(Builder& b, absl::Span<const Value> bytes) {
  bool is_loaded_whole = true;
  for (int i = 0; i < kWordBytes; ++i) {
    const ir::Instruction& lane = b[bytes[i]];
    is_loaded_whole &= lane.code == Code::kLane && lane.operands == b[bytes[0]].operands &&
                       lane.immediate == b[bytes[0]].immediate / kWordBytes * kWordBytes + i;
  }
  if (is_loaded_whole) return loaded_word(b, bytes[0]);
  Value word = b.bits(DType::kU32, 0);
  for (int64_t i = 0; i < std::ssize(bytes); ++i) {
    const Value wide = b.cast(b.bitcast(bytes[i], DType::kU8), DType::kU32);
    word = b.compute(Op::kOr, word, b.compute(Op::kShiftLeft, wide, b.integer(DType::kU32, 8 * i)));
  }
  return word;
}

Value fma_pairs(Builder& b, DType half, Value x, Value y, Value z) {
  return b.pure({.code = Code::kFmaPairs,
                 .dtype = DType::kU32,
                 .immediate = static_cast<int64_t>(half),
                 .operands = {x, y, z}});
}

}  // namespace braze::codegen
