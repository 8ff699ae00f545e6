#include "codegen/division.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "codegen/arithmetic.h"
#include "codegen/stores.h"

namespace braze::codegen {
namespace {

using enum ir::Op;

constexpr size_t kLeastShared = 4;

// Those by a value that is broadcast, operands first.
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
    if (node.op == kDivide && node.type.dtype != DType::kF64 &&
        graph[node.operands[1]].op == kBroadcast) {
      divisions.insert(id);
    }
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

// A division takes long to compile, so a loop divides a few at a time, and moves the others up.
void divide_in_place(Builder& b, const std::vector<Value>& variables, Value divisor) {
  const size_t count = variables.size();
  const size_t at_once = count % kLeastShared == 0 ? kLeastShared : count;
  const auto step = [&](Value /*first*/) {
    std::vector<Value> values(count);
    std::ranges::transform(variables, values.begin(), [&](Value slot) { return b.read(slot); });
    for (size_t i = 0; i < at_once; ++i) values[i] = b.compute(kDivide, values[i], divisor);
    for (size_t i = 0; i < count; ++i) b.write(variables[i], values[(i + at_once) % count]);
  };
  if (at_once == count) return step(kNoValue);
  const auto integer = [&](size_t value) {
    return b.integer(DType::kI32, static_cast<int64_t>(value));
  };
  b.for_range(integer(0), integer(count), integer(at_once), step);
}

// An overflow or underflow shows as a NaN or a tiny quotient, and then all are divided plainly.
std::vector<Value> divide_all(Builder& b, const std::vector<Value>& dividends, Value divisor) {
  const auto number = [&](double value) { return b.number(DType::kF32, value); };
  // With a literal 1, ptxas would compile a second subroutine, for reciprocals.
  const Value one = b.size("one", DType::kF32, 1);
  const Value reciprocal = b.named(b.compute(kDivide, one, divisor), "reciprocal");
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

}  // namespace

Value divide_by_count(Context& context, Value sum, int64_t count) {
  Builder& b = context.b;
  const DType dtype = b.dtype(sum);
  const Value divisor = b.size("count", dtype, count);
  if (!context.gpu || dtype != DType::kF32) return b.compute(kDivide, sum, divisor);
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
