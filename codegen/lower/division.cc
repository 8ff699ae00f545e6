#include "codegen/lower/division.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <set>

#include "codegen/lower/arithmetic.h"
#include "codegen/lower/stores.h"

namespace braze::codegen {
namespace {

using enum ir::Op;

constexpr size_t kLeastShared = 4;

// Operands first.
std::set<NodeId> divisions_behind_stores(const Context& context) {
  const ir::Graph& graph = context.graph;
  std::set<NodeId> seen;
  std::vector<NodeId> pending;
  for (const ir::Member& member : context.group.members) {
    if (is_row_valued(graph, member)) {
      seen.insert(member.node);
    } else if (member.stored) {
      pending.push_back(member.node);
    }
  }
  std::set<NodeId> divisions;
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    const ir::Node& node = graph[id];
    if (kind(node.op) != ir::OpKind::kElementwise ||
        std::ranges::binary_search(context.group.inputs, id) || !seen.insert(id).second) {
      continue;
    }
    if (node.op == kDivide && node.type.dtype != DType::kF64) divisions.insert(id);
    pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  }
  return divisions;
}

// With r the rounded 1 / y and q the rounded x * r, q + (x - q * y) * r is the rounded x / y
// (Brisebarre, Muller and Raina, 2004), unless something overflows or underflows.
Value corrected_quotient(Builder& b, Value dividend, Value divisor, Value reciprocal) {
  const Value guess = b.compute(kMultiply, dividend, reciprocal);
  const Value rest = b.compute(Code::kFma, {guess, b.compute(kNegate, divisor), dividend});
  return b.compute(Code::kFma, {rest, reciprocal, guess});
}

// One step of Newton's method, which doubles the digits. Between kRoughReciprocal and
// corrected_quotient(), these are the steps of the GPU's own division. That makes them exact: the
// bound of 1 ulp alone would not, for a divisor whose significand is all ones.
Value refined_reciprocal(Builder& b, Value divisor, Value rough) {
  const Value one = b.number(b.dtype(divisor), 1);
  const Value error = b.compute(Code::kFma, {rough, b.compute(kNegate, divisor), one});
  return b.compute(Code::kFma, {rough, error, rough});
}

// Divides any f32 by one divisor, and compiles far sooner than the GPU's own division. In f64
// nothing overflows, and the corrected quotient has some 90 good bits. So an exact tie comes out
// exact, and no other quotient of two f32 is so near one that rounding twice matters.
class WideDivisor {
 public:
  WideDivisor(Builder& b, Value divisor) : b_(b), divisor_(widened(divisor)) {
    const auto number = [&](double value) { return b.number(DType::kF32, value); };
    // The rough reciprocal flushes subnormals, going in and coming out.
    const Value is_small = b.compute(kLess, b.compute(kAbs, divisor), number(1));
    const Value scale = b.select(is_small, number(0x1p64), number(0x1p-64));
    const Value scaled = b.compute(Code::kRoughReciprocal, {b.compute(kMultiply, divisor, scale)});
    rough_ = b.compute(kMultiply, widened(scaled), widened(scale));
    reciprocal_ = refined_reciprocal(b, divisor_, rough_);
  }

  [[nodiscard]] Value divide(Value dividend) const {
    const Value quotient = corrected_quotient(b_, widened(dividend), divisor_, reciprocal_);
    // The corrections spoil zeros and infinities, which need none.
    const Value is_ordinary =
        b_.compute(kLess, b_.number(DType::kF64, 0), b_.compute(kAbs, quotient));
    const Value special = b_.compute(kMultiply, widened(dividend), rough_);
    return b_.cast(b_.select(is_ordinary, quotient, special), DType::kF32);
  }

 private:
  [[nodiscard]] Value widened(Value value) const { return b_.cast(value, DType::kF64); }

  Builder& b_;
  Value divisor_;
  Value rough_;
  Value reciprocal_;
};

// To keep this rare path short, a loop divides a few at a time, and moves the others up.
void divide_in_place(Builder& b, const std::vector<Value>& variables, Value divisor) {
  const WideDivisor wide(b, divisor);
  const size_t count = variables.size();
  const size_t at_once = count % kLeastShared == 0 ? kLeastShared : count;
  const auto step = [&](Value /*first*/) {
    std::vector<Value> values(count);
    std::ranges::transform(variables, values.begin(), [&](Value slot) { return b.read(slot); });
    for (size_t i = 0; i < at_once; ++i) values[i] = wide.divide(values[i]);
    for (size_t i = 0; i < count; ++i) b.write(variables[i], values[(i + at_once) % count]);
  };
  if (at_once == count) return step(kNoValue);
  const auto integer = [&](size_t value) {
    return b.integer(DType::kI32, static_cast<int64_t>(value));
  };
  b.for_range(integer(0), integer(count), integer(at_once), step);
}

// An overflow or underflow shows as a NaN or a tiny quotient, and then all are divided in f64.
std::vector<Value> divide_all(Builder& b, const std::vector<Value>& dividends, Value divisor) {
  const auto number = [&](double value) { return b.number(DType::kF32, value); };
  const Value rough = b.compute(Code::kRoughReciprocal, {divisor});
  const Value reciprocal = b.named(refined_reciprocal(b, divisor, rough), "reciprocal");
  // Keeps the dividend's remainder and the quotient clear of underflow. No comparison with NaN
  // holds, so that bound refuses a divisor whose reciprocal is near underflow.
  const Value least = b.select(
      b.compute(kLess, b.compute(kAbs, divisor), number(0x1p100)),
      b.compute(kMaximum, b.compute(kMultiply, b.compute(kAbs, reciprocal), number(0x1p-100)),
                number(0x1p-120)),
      number(std::numeric_limits<double>::quiet_NaN()));
  std::vector<Value> quotients;
  Value exact = kNoValue;
  for (const Value dividend : dividends) {
    const Value quotient = corrected_quotient(b, dividend, divisor, reciprocal);
    // Masks leave many +0s, whose quotients are right unless they are NaN.
    const Value is_zero =
        b.compute(kEqual, b.bitcast(dividend, DType::kU32), b.integer(DType::kU32, 0));
    exact = b.both(exact, b.compute(kLessEqual, b.select(is_zero, number(0), least),
                                    b.compute(kAbs, quotient)));
    quotients.push_back(b.named(b.variable(quotient), "quotient"));
  }
  b.if_then(b.compute(kNot, exact), [&] {
    for (size_t i = 0; i < dividends.size(); ++i) b.write(quotients[i], dividends[i]);
    divide_in_place(b, quotients, divisor);
  });
  for (Value& quotient : quotients) quotient = b.read(quotient);
  return quotients;
}

// The GPU's own division branches for each element, which a few warps cannot hide, and takes its
// slow path for a dividend of 0. This takes the same steps, with one branch for all.
std::vector<Value> divide_each(Builder& b, const std::vector<Value>& dividends,
                               const std::vector<Value>& divisors) {
  std::vector<Value> quotients;
  Value exact = kNoValue;
  for (size_t i = 0; i < dividends.size(); ++i) {
    const Value x = dividends[i];
    const Value y = divisors[i];
    const Value quotient = corrected_quotient(
        b, x, y, refined_reciprocal(b, y, b.compute(Code::kRoughReciprocal, {y})));
    const Value is_zero = b.compute(kEqual, b.bitcast(x, DType::kU32), b.integer(DType::kU32, 0));
    const Value is_large =
        b.compute(kLessEqual, b.number(DType::kF32, 0x1p-60), b.compute(kAbs, x));
    exact = b.both(exact, b.compute(kOr, is_zero, is_large));
    exact = b.both(exact, b.compute(kLess, b.compute(kAbs, y), b.number(DType::kF32, 0x1p60)));
    exact = b.both(exact, b.compute(kEqual, quotient, quotient));
    quotients.push_back(b.named(b.variable(quotient), "quotient"));
  }
  b.if_then(b.compute(kNot, exact), [&] {
    for (size_t i = 0; i < dividends.size(); ++i)
      b.write(quotients[i], b.compute(kDivide, dividends[i], divisors[i]));
  });
  for (Value& quotient : quotients) quotient = b.read(quotient);
  return quotients;
}

void divide_in_groups(Context& context, Values& values, NodeId id, absl::Span<const Site> sites) {
  constexpr size_t kGroup = 8;
  const ir::Node& node = context.graph[id];
  for (size_t first = 0; first < sites.size(); first += kGroup) {
    const absl::Span<const Site> group = sites.subspan(first, kGroup);
    std::array<std::vector<Value>, 2> operands;
    for (const Site& site : group) {
      for (const int side : {0, 1})
        operands[side].push_back(
            convert(context.b, values.of(node.operands[side], site), DType::kF32));
    }
    const std::vector<Value> quotients = divide_each(context.b, operands[0], operands[1]);
    for (size_t i = 0; i < group.size(); ++i)
      values.provide(id, group[i], convert(context.b, quotients[i], node.type.dtype));
  }
}

}  // namespace

Value divide_by_count(Context& context, Value sum, int64_t count) {
  Builder& b = context.b;
  const DType dtype = b.dtype(sum);
  const Value divisor = b.size("count", dtype, count);
  if (!context.target.instructions.slow_division || dtype != DType::kF32)
    return b.compute(kDivide, sum, divisor);
  const auto bits = static_cast<int64_t>(ir::from_double(1 / static_cast<float>(count), dtype));
  const Value reciprocal = b.scalar("per_count", dtype, {ir::Binding::Kind::kLiteral, bits});
  const Value quotient = corrected_quotient(b, sum, divisor, reciprocal);
  // An infinite sum makes the correction NaN.
  return b.select(b.compute(kEqual, quotient, quotient), quotient,
                  b.compute(kMultiply, sum, reciprocal));
}

void share_reciprocals(Context& context, Values& values, absl::Span<const Site> sites) {
  if (sites.size() < kLeastShared) return;
  Builder& b = context.b;
  for (const NodeId id : divisions_behind_stores(context)) {
    const ir::Node& node = context.graph[id];
    if (context.graph[node.operands[1]].op != kBroadcast) {
      if (context.schedule.kind == ir::Schedule::Kind::kPipelinedProduct)
        divide_in_groups(context, values, id, sites);
      continue;
    }
    std::map<Value, std::vector<const Site*>> by_divisor;
    for (const Site& site : sites) by_divisor[values.of(node.operands[1], site)].push_back(&site);
    // Everything is loaded before the first branch, which loads do not rise past.
    for (const Site& site : sites) values.of(node.operands[0], site);
    for (const auto& [divisor, sharing] : by_divisor) {
      if (sharing.size() < kLeastShared) continue;
      std::vector<Value> dividends;
      for (const Site* site : sharing) {
        dividends.push_back(convert(b, values.of(node.operands[0], *site), DType::kF32));
      }
      const std::vector<Value> quotients =
          divide_all(b, dividends, convert(b, divisor, DType::kF32));
      for (size_t i = 0; i < sharing.size(); ++i) {
        values.provide(id, *sharing[i], convert(b, quotients[i], node.type.dtype));
      }
    }
  }
}

}  // namespace braze::codegen
