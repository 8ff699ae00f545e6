// The arithmetic of each reduction, apart from which thread sees which elements.
#pragma once

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "codegen/lower/context.h"

namespace braze::codegen {

// One element of a row.
struct Term {
  Value value = kNoValue;
  Value factor = kNoValue;  // if there is one, the element is the product, which is not rounded
  Index position = ir::kNoIndex;
};

// What is known of some elements: a total, an extreme and its position, a maximum and a sum of
// exponentials below it, or a count, a mean and a sum of squared deviations.
using State = absl::InlinedVector<Value, 3>;

class Reducer {
 public:
  Reducer(Context& context, NodeId id);

  [[nodiscard]] State identity() const;
  // There is at least one term, and positions ascend.
  [[nodiscard]] State of(absl::Span<const Term> terms) const;
  // As merge(state, of(terms)), for terms that lie after all of the state's.
  [[nodiscard]] State add(const State& state, absl::Span<const Term> terms) const;
  [[nodiscard]] State merge(const State& a, const State& b) const;
  // Merges the states of each `lanes` neighbouring threads, all of which get the result.
  [[nodiscard]] State across_lanes(State state, int lanes) const;
  // Whether the result is a position, so that terms must be added in order.
  [[nodiscard]] bool is_search() const { return op_ == Op::kArgMax || op_ == Op::kArgMin; }
  // Whether merge gives the same bits for either order of its operands.
  [[nodiscard]] bool commutes() const { return !is_deviation(); }
  [[nodiscard]] Value finish(const State& state) const;

 private:
  using Values = absl::InlinedVector<Value, 16>;

  [[nodiscard]] bool is_deviation() const {
    return op_ == Op::kSumDeviation || op_ == Op::kMeanDeviation;
  }
  [[nodiscard]] Value join(Op op, Value x, Value y) const;
  [[nodiscard]] Value fold(Op op, Values values) const;
  [[nodiscard]] Values widened(absl::Span<const Term> terms) const;
  [[nodiscard]] Value total(absl::Span<const Term> terms) const;
  [[nodiscard]] Value add_products(Value sum, absl::Span<const Term> terms) const;
  [[nodiscard]] Value exp_below(Value x, Value maximum) const;
  [[nodiscard]] Value beats(Value challenger, Value holder) const;
  [[nodiscard]] State deviation_of(Values values) const;
  [[nodiscard]] Value share_of(Value part, Value whole) const;
  [[nodiscard]] State merge_deviations(const State& a, const State& b) const;

  Context& context_;
  Builder& b_;
  const ir::Node& node_;
  Op op_;
  Op step_;  // what joins two totals or extremes
  DType dtype_;
};

// For each component, `if_true` or `if_false`.
State select(Builder& b, Value condition, const State& if_true, const State& if_false);

// A state that a loop carries.
class StateVariable {
 public:
  StateVariable(Builder& b, const State& initial);

  [[nodiscard]] State read() const;
  void write(const State& state) const;

 private:
  Builder* b_;
  State variables_;
};

// What that addition, multiplication, maximum or minimum leaves every value unchanged with.
Value identity_of(Builder& b, Op step, DType dtype);

}  // namespace braze::codegen
