#include "codegen/lower/reducer.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "codegen/lower/arithmetic.h"
#include "codegen/lower/division.h"

namespace braze::codegen {
namespace {

using enum ir::Op;

Op step_of(Op reduction) { return *ir::info(reduction).combiner; }

// The bool or short integer that `value` was widened from, if it was.
Value narrow_source(const Builder& b, Value value) {
  if (b[value].code != Code::kCompute || b[value].op != kCast) return kNoValue;
  const Value source = b[value].operands[0];
  return !is_float(b.dtype(source)) && byte_size(b.dtype(source)) <= 2 ? source : kNoValue;
}

}  // namespace

Reducer::Reducer(Context& context, NodeId id)
    : context_(context),
      b_(context.b),
      node_(context.graph[id]),
      op_(node_.op),
      step_(step_of(op_)),
      dtype_(arithmetic_type(context.graph[node_.operands[0]].type.dtype)) {}

Value Reducer::join(Op op, Value x, Value y) const { return apply(b_, op, dtype_, {x, y}); }

// In pairs, which is both the most accurate order and the shortest chain.
Value Reducer::fold(Op op, Values values) const {
  for (size_t gap = 1; gap < values.size(); gap *= 2) {
    for (size_t i = 0; i + gap < values.size(); i += 2 * gap) {
      values[i] = apply(b_, op, b_.dtype(values[i]), {values[i], values[i + gap]});
    }
  }
  return values[0];
}

Reducer::Values Reducer::widened(absl::Span<const Term> terms) const {
  Values values;
  for (const Term& term : terms) values.push_back(b_.cast(term.value, dtype_));
  return values;
}

Value Reducer::add_products(Value sum, absl::Span<const Term> terms) const {
  for (const Term& term : terms) sum = b_.compute(Code::kFma, {term.value, term.factor, sum});
  return sum;
}

Value Reducer::total(absl::Span<const Term> terms) const {
  if (terms[0].factor != kNoValue) {
    return add_products(join(kMultiply, terms[0].value, terms[0].factor), terms.subspan(1));
  }
  // A few counts cannot overflow 32 bits, where an addition is one instruction.
  const auto is_narrow = [&](const Term& term) {
    return narrow_source(b_, term.value) != kNoValue;
  };
  if (step_ == kAdd && is_integer(dtype_) && std::ranges::all_of(terms, is_narrow)) {
    Values counts;
    for (const Term& term : terms) {
      counts.push_back(b_.cast(narrow_source(b_, term.value), DType::kI32));
    }
    return b_.cast(fold(kAdd, std::move(counts)), dtype_);
  }
  return fold(step_, widened(terms));
}

// The rough form is less exact only on terms that are small beside the greatest, which is
// exactly 1.
Value Reducer::exp_below(Value x, Value maximum) const {
  const Value below = join(kSubtract, x, maximum);
  if (!context_.target.instructions.rough_maths || dtype_ != DType::kF32)
    return b_.compute(kExp, below);
  return b_.compute(Code::kRoughExp2,
                    {join(kMultiply, below, b_.number(dtype_, std::numbers::log2e))});
}

// Strictly: a NaN beats every number, and nothing beats a NaN.
Value Reducer::beats(Value challenger, Value holder) const {
  const Value loses = step_ == kMaximum ? apply(b_, kLessEqual, DType::kBool, {challenger, holder})
                                        : apply(b_, kLessEqual, DType::kBool, {holder, challenger});
  const Value wins = b_.compute(kNot, loses);
  return is_float(dtype_) ? b_.both(wins, b_.compute(kEqual, holder, holder)) : wins;
}

State Reducer::deviation_of(Values values) const {
  const auto count = static_cast<double>(values.size());
  // Offsets from the first are exact for close values, so equal ones deviate by exactly 0.
  const Value first = values[0];
  for (Value& value : values) value = join(kSubtract, value, first);
  // Each is scaled first, so that their sum cannot overflow.
  Value shift = b_.number(dtype_, 0);
  for (const Value value : values)
    shift = b_.compute(Code::kFma, {value, b_.number(dtype_, 1 / count), shift});
  Value squares = b_.number(dtype_, 0);
  for (const Value value : values) {
    const Value deviation = join(kSubtract, value, shift);
    squares = b_.compute(Code::kFma, {deviation, deviation, squares});
  }
  return {b_.number(dtype_, count), join(kAdd, first, shift), squares};
}

// A GPU's division takes long to compile, and a kernel merges in dozens of places. A few ulps in
// the weight of a gap do no harm, as long as the whole weighs exactly 1.
Value Reducer::share_of(Value part, Value whole) const {
  if (!context_.target.instructions.rough_maths || dtype_ != DType::kF32)
    return join(kDivide, part, whole);
  const Value root = b_.compute(kRsqrt, whole);
  return b_.select(b_.compute(kEqual, part, whole), b_.number(dtype_, 1),
                   join(kMultiply, part, join(kMultiply, root, root)));
}

// Chan's formula, arranged so that an empty side changes nothing however large the mean is.
State Reducer::merge_deviations(const State& a, const State& b) const {
  const Value count = join(kAdd, a[0], b[0]);
  const Value share = share_of(b[0], join(kMaximum, count, b_.number(dtype_, 1)));
  const Value gap = join(kSubtract, b[1], a[1]);
  const Value weighted = join(kMultiply, gap, join(kMultiply, a[0], share));
  return {count, b_.compute(Code::kFma, {gap, share, a[1]}),
          b_.compute(Code::kFma, {weighted, gap, join(kAdd, a[2], b[2])})};
}

State Reducer::identity() const {
  const Value zero = b_.integer(dtype_, 0);
  if (is_deviation()) return {zero, zero, zero};
  if (op_ == kSumExp) {
    // A finite start keeps a stretch of -infinity from giving NaN.
    const double least = dtype_ == DType::kF32 ? std::numeric_limits<float>::lowest()
                                               : std::numeric_limits<double>::lowest();
    return {b_.number(dtype_, least), zero};
  }
  if (step_ == kAdd) return {zero};
  if (step_ == kMultiply) return {b_.integer(dtype_, 1)};
  const Value worst = b_.bits(dtype_, step_ == kMaximum ? ir::lowest(dtype_) : ir::highest(dtype_));
  // If nothing beats it, every element ties and position 0 is right.
  return is_search() ? State{worst, context_.addressing.literal(0)} : State{worst};
}

State Reducer::of(absl::Span<const Term> terms) const {
  if (is_deviation()) return deviation_of(widened(terms));
  if (op_ == kSumExp) return add(identity(), terms);
  if (!is_search()) return {total(terms)};
  return add({b_.cast(terms[0].value, dtype_), context_.addressing.emit(terms[0].position)},
             terms.subspan(1));
}

State Reducer::add(const State& state, absl::Span<const Term> terms) const {
  if (is_search()) {
    State best = state;
    for (const Term& term : terms) {
      const Value value = b_.cast(term.value, dtype_);
      best =
          select(b_, beats(value, best[0]), {value, context_.addressing.emit(term.position)}, best);
    }
    return best;
  }
  if (op_ == kSumExp) {
    Values values = widened(terms);
    const Value maximum = join(kMaximum, state[0], fold(kMaximum, values));
    for (Value& value : values) value = exp_below(value, maximum);
    return {maximum, b_.compute(Code::kFma, {state[1], exp_below(state[0], maximum),
                                             fold(kAdd, std::move(values))})};
  }
  // Other warps cover the latency of one long chain. A CPU has nothing else to do meanwhile.
  if (terms[0].factor != kNoValue && context_.simt) return {add_products(state[0], terms)};
  return merge(state, of(terms));
}

State Reducer::merge(const State& a, const State& b) const {
  if (is_deviation()) return merge_deviations(a, b);
  if (op_ == kSumExp) {
    const Value maximum = join(kMaximum, a[0], b[0]);
    return {maximum, join(kAdd, join(kMultiply, a[1], exp_below(a[0], maximum)),
                          join(kMultiply, b[1], exp_below(b[0], maximum)))};
  }
  if (!is_search()) return {join(step_, a[0], b[0])};
  const Value wins_tie =
      b_.both(b_.compute(kNot, beats(a[0], b[0])), b_.compute(kLess, b[1], a[1]));
  return select(b_, b_.compute(kOr, beats(b[0], a[0]), wins_tie), b, a);
}

State Reducer::across_lanes(State state, int lanes) const {
  for (int distance = 1; distance < lanes; distance *= 2) {
    State other;
    for (const Value value : state) other.push_back(b_.shuffle(Code::kShuffleXor, value, distance));
    state = merge(state, other);
  }
  return state;
}

Value Reducer::finish(const State& state) const {
  Value result = state.back();
  if (op_ == kSumExp) {
    // Only a row of -infinity sums to 0, and there x - max(x) is NaN.
    result = b_.select(b_.compute(kEqual, result, b_.number(dtype_, 0)),
                       b_.number(dtype_, std::numeric_limits<double>::quiet_NaN()), result);
  } else if (op_ == kMean || op_ == kMeanDeviation) {
    result = divide_by_count(context_, result, reduced_length(context_.graph, node_));
  }
  return b_.cast(result, node_.type.dtype);
}

State select(Builder& b, Value condition, const State& if_true, const State& if_false) {
  State result;
  for (size_t i = 0; i < if_true.size(); ++i) {
    result.push_back(b.select(condition, if_true[i], if_false[i]));
  }
  return result;
}

StateVariable::StateVariable(Builder& b, const State& initial) : b_(&b) {
  for (const Value value : initial) variables_.push_back(b.named(b.variable(value), "partial"));
}

State StateVariable::read() const {
  State state;
  for (const Value variable : variables_) state.push_back(b_->read(variable));
  return state;
}

void StateVariable::write(const State& state) const {
  for (size_t i = 0; i < state.size(); ++i) b_->write(variables_[i], state[i]);
}

Value identity_of(Builder& b, Op step, DType dtype) {
  if (step == Op::kMaximum) return b.bits(dtype, ir::lowest(dtype));
  if (step == Op::kMinimum) return b.bits(dtype, ir::highest(dtype));
  return b.number(dtype, step == Op::kAdd ? -0.0 : 1.0);  // adding -0 changes nothing, not even -0
}

}  // namespace braze::codegen
