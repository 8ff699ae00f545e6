#include "codegen/lower/addressing.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <map>
#include <numeric>
#include <tuple>

#include "absl/numeric/int128.h"

namespace braze::codegen {

using ir::Atom;
using ir::floor_mod;
using ir::Sum;

namespace {

ir::Instruction access(Code code, const Memory& memory, int64_t immediate,
                       absl::InlinedVector<Value, 4> operands) {
  return {.code = code,
          .dtype = memory.dtype,
          .space = memory.space,
          .target = memory.target,
          .immediate = immediate,
          .operands = std::move(operands)};
}

}  // namespace

void Addressing::must_hold(int64_t magnitude) {
  overflowed_ |= type_ == DType::kI32 && magnitude > std::numeric_limits<int32_t>::max();
}

Value Addressing::size(std::string_view name, int64_t value) {
  must_hold(std::abs(value));
  return b_.size(name, type_, value);
}

Index Addressing::bind(Value value, int64_t extent, int64_t multiple) {
  must_hold(extent);
  return pool_.variable(value, extent, multiple);
}

// By a multiplication, which is exact for every value that is not negative.
Value Addressing::divide(Value value, int64_t divisor) {
  const DType wide = type_ == DType::kI32 ? DType::kU32 : DType::kU64;
  if (divisor <= largest_written_divisor_)
    return b_.cast(b_.compute(Code::kQuotient, {b_.cast(value, wide), b_.integer(wide, divisor)}),
                   type_);
  const int shift = std::bit_width(static_cast<uint64_t>(divisor - 1)) - 1;
  const absl::uint128 magic = (absl::uint128(1) << (8 * byte_size(wide) + shift)) / divisor + 1;
  must_hold(divisor);
  const Value high =
      b_.compute(Code::kMulHigh,
                 {b_.cast(value, wide), b_.size("reciprocal", wide, static_cast<int64_t>(magic))});
  return b_.cast(b_.compute(Op::kShiftRight, high, b_.size("shift", wide, shift)), type_);
}

std::pair<Value, Value> Addressing::split(Value value, int64_t divisor) {
  const Value quotient = divide(value, divisor);
  if (divisor <= largest_written_divisor_) {
    const DType wide = ir::unsigned_dtype(byte_size(type_));
    return {quotient,
            b_.cast(b_.compute(Code::kModulo, {b_.cast(value, wide), b_.integer(wide, divisor)}),
                    type_)};
  }
  return {quotient, b_.difference(value, b_.scale(quotient, size("extent", divisor)))};
}

Value Addressing::emit(const Atom& atom) {
  if (atom.kind == Atom::Kind::kVariable) return static_cast<Value>(atom.key);
  if (atom.kind == Atom::Kind::kSlot) {
    return b_.cast(b_.scalar("start", DType::kI64, {ir::Binding::Kind::kScalar, atom.key}), type_);
  }
  if (const auto known = digits_.find(atom);
      known != digits_.end() && b_.is_usable(known->second)) {
    return known->second;
  }
  Value value = emit(atom.inner);
  if (atom.divisor > 1) value = divide(value, atom.divisor);
  if (atom.modulus > 0) value = split(value, atom.modulus).second;
  return digits_[atom] = value;
}

Value Addressing::emit(const Sum& sum) {
  // Older values first: their part of the sum is then shared, and leaves the loop.
  absl::InlinedVector<std::pair<Value, int64_t>, 4> terms;
  int64_t magnitude = std::abs(sum.literal) + std::abs(sum.offset);
  for (const ir::Term& term : sum.terms) {
    const Atom& atom = pool_.atom(term.atom);
    magnitude += std::abs(term.coefficient) * atom.high;
    terms.emplace_back(emit(atom), term.coefficient);
  }
  must_hold(magnitude);
  std::ranges::sort(terms);
  Value total = sum.offset == 0 ? literal(0) : size("offset", sum.offset);
  for (const auto& [value, coefficient] : terms) {
    if (expects_pairs_ && std::abs(coefficient) == 2) {
      total = b_.offset(total, b_.scale_by(value, coefficient));
      continue;
    }
    total = coefficient == -1  ? b_.difference(total, value)
            : coefficient == 1 ? b_.offset(total, value)
                               : b_.offset(total, b_.scale(value, size("stride", coefficient)));
  }
  return b_.offset_by(total, sum.literal);
}

Value Addressing::emit(Index index) { return emit(pool_[index]); }

// Whether index + shift < 0 is `wanted`. What cannot carry past a step of the terms is left out, so
// that the lanes of a vector share one test where they can.
Value Addressing::is_negative(Index index, int64_t shift, bool wanted) {
  Sum sum = pool_[index];
  const int64_t constant = sum.constant() + shift;
  const Value limit = size("bound", floor_mod(constant, pool_.step(sum)) - constant);
  sum.literal = sum.offset = 0;
  const Value value = emit(sum);
  return wanted ? b_.compute(Op::kLess, value, limit) : b_.compute(Op::kLessEqual, limit, value);
}

std::optional<Value> Addressing::test(absl::Span<const ir::Bound> bounds) {
  Value result = kNoValue;
  for (const ir::Bound& bound : bounds) {
    const ir::Range range = pool_.range(pool_[bound.index]);
    if (range.high < 0 || range.low >= bound.extent) return std::nullopt;
    if (range.low < 0) result = b_.both(result, is_negative(bound.index, 0, false));
    if (range.high >= bound.extent) {
      result = b_.both(result, is_negative(bound.index, -bound.extent, true));
    }
  }
  return result;
}

Addressing::Address Addressing::address(const Memory& memory, Index index) {
  Sum sum = pool_[index];
  const auto width = static_cast<int>(std::gcd<int64_t>(memory.width, pool_.step(sum)));
  const int64_t within = floor_mod(sum.offset, std::max(width, memory.neighbours));
  const int64_t immediate = sum.literal + within;
  sum.offset -= within;
  sum.literal = 0;
  return {emit(sum), immediate, width};
}

Value Addressing::load(const Memory& memory, Index index, Value mask, bool strays) {
  const auto [base, immediate, width] = address(memory, index);
  const int64_t lane = floor_mod(immediate, width);
  ir::Instruction load = access(Code::kLoad, memory, immediate - lane, {base, mask});
  load.width = load.multiple = static_cast<uint8_t>(width);
  load.strays = strays;
  const Value word = b_.pure(std::move(load));
  if (width == 1) return word;
  return b_.pure(
      {.code = Code::kLane, .dtype = memory.dtype, .immediate = lane, .operands = {word}});
}

void Addressing::store(const Memory& memory, absl::Span<const Write> writes) {
  std::map<std::tuple<Value, Value, int>, std::map<int64_t, Value>> vectors;
  for (const Write& write : writes) {
    const auto [base, immediate, width] = address(memory, write.index);
    vectors[{base, write.mask, width}][immediate] = write.value;
  }
  for (const auto& [key, values] : vectors) {
    const auto [base, mask, widest] = key;
    for (auto next = values.begin(); next != values.end();) {
      const int64_t first = next->first;
      int present = 1;
      while (present < widest && values.contains(first + present)) ++present;
      const auto width =
          static_cast<int>(std::gcd<int64_t>(first, std::bit_floor<unsigned>(present)));
      ir::Instruction store = access(Code::kStore, memory, first, {base, mask});
      store.width = static_cast<uint8_t>(width);
      store.multiple = static_cast<uint8_t>(widest);
      for (int lane = 0; lane < width; ++lane) store.operands.push_back((next++)->second);
      b_.effect(std::move(store));
    }
  }
}

Value Addressing::load_now(const Memory& memory, Value index, int64_t immediate, Value mask) {
  return b_.effect(access(Code::kLoad, memory, immediate, {index, mask}));
}

void Addressing::store_now(const Memory& memory, Value index, int64_t immediate, Value mask,
                           Value value) {
  b_.effect(access(Code::kStore, memory, immediate, {index, mask, value}));
}

std::vector<Value> Addressing::load_run(const Memory& memory, Value index, int64_t immediate,
                                        int count, Value mask) {
  const int width = std::min(count, ir::kMaxAlignment / byte_size(memory.dtype));
  std::vector<Value> loaded;
  for (int first = 0; first < count; first += width) {
    ir::Instruction load = access(Code::kLoad, memory, immediate + first, {index, mask});
    load.width = static_cast<uint8_t>(width);
    const Value whole = b_.effect(std::move(load));
    for (int i = 0; i < width; ++i) {
      loaded.push_back(width == 1 ? whole
                                  : b_.pure({.code = Code::kLane,
                                             .dtype = memory.dtype,
                                             .immediate = i,
                                             .operands = {whole}}));
    }
  }
  return loaded;
}

void Addressing::store_run(const Memory& memory, Value index, int64_t immediate,
                           absl::Span<const Value> values, Value mask) {
  const int width = std::min<int>(std::ssize(values), ir::kMaxAlignment / byte_size(memory.dtype));
  for (int first = 0; first < std::ssize(values); first += width) {
    ir::Instruction store = access(Code::kStore, memory, immediate + first, {index, mask});
    store.width = static_cast<uint8_t>(width);
    store.operands.insert(store.operands.end(), values.begin() + first,
                          values.begin() + first + width);
    b_.effect(std::move(store));
  }
}

Value Addressing::atomic(const Memory& memory, Op op, Value index, Value mask, Value value) {
  ir::Instruction update = access(Code::kAtomic, memory, 0, {index, mask, value});
  update.op = op;
  return b_.effect(std::move(update));
}

}  // namespace braze::codegen
