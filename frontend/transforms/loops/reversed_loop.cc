// Reverse mode through a loop. The forward loop stacks each step's residuals, and a second loop
// reads them from last to first. That is one stretch.
//
// A long loop is cut into stretches. The forward pass then stacks only the state at the start of
// each, and the backward pass runs each stretch again just before it unwinds it. Memory grows with
// the square root of the count, for one more forward pass.
#include <cmath>

#include "braze/braze.h"
#include "frontend/ops/advanced_indexing.h"
#include "frontend/ops/products.h"
#include "frontend/trace/loop_body.h"
#include "frontend/trace/operands.h"
#include "frontend/transforms/loops/linearized_step.h"
#include "frontend/transforms/loops/loops.h"

namespace braze::frontend {
namespace {

// Residuals below this size are not worth a second forward pass. It depends on no device, since a
// saved program belongs to none.
constexpr double kMostResidualBytes = 256 << 20;
// The length of a stretch, if only the run knows the count. Its stacks are allocated however few
// steps there are.
constexpr double kDynamicStackBytes = 64 << 20;
constexpr double kShortestDynamicStretch = 16;
constexpr double kLongestDynamicStretch = 4096;
// A stretch that runs again repeats its collectives, so its length must not depend on the size of a
// rank's part.
constexpr int64_t kCollectiveStretch = 64;

struct Steps {
  int64_t most = 0;
  Tensor count;  // an i64[] or a bool[], or null if there are exactly that many

  [[nodiscard]] bool is_known() const { return is_null(count) || count.dtype() == DType::boolean; }
};

struct Stretch {
  Tensors first;  // the state
  Steps steps;
  Tensors last;
  Tensors stacks;
};

double total_bytes(const Tensors& tensors) {
  double bytes = 0;
  for (const Tensor& x : packed(tensors)) bytes += static_cast<double>(node_of(x).bytes());
  return bytes * TraceScope::examples();
}

// The value of a counter in the last of the steps. A scalar lets the loop's schedule see that an
// index stays in range.
Tensor in_last_step(const Tensor& first, ir::Bits increment, const Steps& steps) {
  if (!steps.is_known())
    return first + cast(steps.count - 1, first.dtype()) * bits_like(increment, first);
  const ir::Bits distance = increment * static_cast<ir::Bits>(steps.most - 1);
  const std::optional<ir::Bits> start = splat_bits(first);
  const Tensor number =
      scalar(start.value_or(0) + distance, first.dtype(), first.shape(), first.device());
  return start ? number : first + number;
}

class ReversedLoop {
 public:
  ReversedLoop(Tape& tape, const Operation& loop, const Tensors& operands, const Marks& wanted,
               const Steps& steps)
      : loop_(loop),
        step_(tape, loop, operands, wanted, /*always_runs=*/is_null(steps.count)),
        first_(part(operands, 0, step_.parts())),
        needed_(step_.needed_parts()),
        steps_(steps),
        length_(stretch_length()) {}

  [[nodiscard]] const Marks& differentiated() const { return step_.differentiated(); }

  Tensors forward() {
    if (!steps_.is_known()) return advance(first_, steps_);
    Tensors state = first_;
    int64_t left = steps_.most;
    if (length_ < left) {
      // The last stretch is never empty, and is saved at once.
      starts_ = stacking(state, {(left - 1) / length_}, needed(state), [&](const Tensors& start) {
        return joined({advance(start, {length_}), needed(start)});
      });
      state = starts_.last;
      left -= starts_.steps.most * length_;
    }
    final_ = save(state, {left, steps_.count});
    return final_.last;
  }

  void backward(const Tensors& cotangents, Cotangents& sums) {
    Tensors adjoints;
    streams_.resize(step_.parts());
    for (size_t i = 0; i < step_.parts(); ++i) {
      Tensor g = is_null(cotangents[i]) ? constant_like(0, first_[i]) : cotangents[i];
      if (!differentiated()[i]) g = {};
      adjoints.push_back(step_.is_stream(i) ? Tensor() : g);
      if (step_.is_stream(i)) streams_[i] = g;
    }
    for (const Tensor& x : step_.invariants()) {
      const Tensor sum = sums.take(x);
      const DType wide = arithmetic_dtype(x.dtype());
      adjoints.push_back(is_null(sum) ? constant(0, wide, x.shape(), x.device()) : cast(sum, wide));
    }

    adjoints = steps_.is_known() ? unwind_all(std::move(adjoints)) : unwind_unknown(adjoints);
    const Tensors values = joined({first_, step_.invariants()});
    for (size_t i = 0; i < values.size(); ++i) sums.add(values[i], adjoints[i]);
  }

 private:
  [[nodiscard]] Tensors needed(Tensors state) const {
    for (size_t i = 0; i < state.size(); ++i) {
      if (!needed_[i]) state[i] = {};
    }
    return state;
  }

  [[nodiscard]] int64_t stretch_length() const {
    if (step_.has_effects()) {
      if (!steps_.is_known()) return kCollectiveStretch;
      return std::max<int64_t>(std::llround(std::sqrt(steps_.most)),
                               std::min(steps_.most, kCollectiveStretch));
    }
    const double residuals = total_bytes(step_.zeros_like_residuals());
    if (!steps_.is_known()) {
      if (residuals == 0) return ir::kMaxElements;
      return static_cast<int64_t>(std::clamp(kDynamicStackBytes / residuals,
                                             kShortestDynamicStretch, kLongestDynamicStretch));
    }
    const auto count = static_cast<double>(steps_.most);
    if (count * residuals <= kMostResidualBytes) return steps_.most;
    // This length makes the starts as large as a stretch's residuals, which minimises their sum.
    const double length = std::ceil(std::sqrt(count * total_bytes(needed(first_)) / residuals));
    constexpr double kLeastSaving = 2;
    return 2 * length * kLeastSaving < count ? std::max<int64_t>(std::llround(length), 1)
                                             : steps_.most;
  }

  [[nodiscard]] Tensor number(int64_t value) const {
    return scalar(value, DType::i64, {}, loop_.device);
  }

  Tensors repeat(const Tensors& first, const Steps& steps,
                 absl::FunctionRef<Tensors(const Tensors&)> step) const {
    return run_loop(loop_, first, is_null(steps.count) ? number(steps.most) : steps.count, step);
  }

  [[nodiscard]] Tensors advance(const Tensors& first, const Steps& steps) const {
    return repeat(first, steps, [&](const Tensors& state) {
      return step_.forward(state, /*saves_residuals=*/false);
    });
  }

  // `step` gives the next state, followed by values like `likes`, which are stacked.
  Stretch stacking(const Tensors& first, const Steps& steps, const Tensors& likes,
                   absl::FunctionRef<Tensors(const Tensors&)> step) const {
    Tensors stacks;
    for (const Tensor& x : likes) {
      stacks.push_back(
          is_null(x)
              ? x
              : undefined(x.dtype(), with_axes({steps.most}, extents(x.shape())), x.device()));
    }
    const size_t parts = first.size();
    const Tensors last =
        repeat(joined({first, stacks, {number(0)}}), steps, [&](const Tensors& state) {
          const Tensor& position = state.back();
          Tensors next = step(part(state, 0, parts));
          for (size_t i = parts; i < next.size(); ++i) {
            if (is_null(state[i])) continue;
            OptionalTensors indices(state[i].ndim());
            indices[0] = position;
            next[i] = AdvancedIndex(state[i], indices, 0).write_distinct(next[i]);
          }
          next.push_back(position + constant_like(1, position));
          return next;
        });
    return {first, steps, part(last, 0, parts), part(last, parts, last.size() - 1)};
  }

  // `step` gets the state, and a slice of each stack, from the last to the first.
  Tensors unstacking(const Tensors& first, const Stretch& stretch,
                     absl::FunctionRef<Tensors(const Tensors&, const Tensors&)> step) const {
    const Tensor top = in_last_step(number(0), 1, stretch.steps);
    Tensors last = repeat(joined({first, {top}}), stretch.steps, [&](const Tensors& state) {
      const Tensor& position = state.back();
      Tensors slices;
      for (const Tensor& stack : stretch.stacks)
        slices.push_back(is_null(stack) ? stack : stack[position]);
      return joined(
          {step(part(state, 0, first.size()), slices), {position + constant_like(-1, position)}});
    });
    last.pop_back();
    return last;
  }

  [[nodiscard]] Stretch save(const Tensors& first, const Steps& steps) const {
    return stacking(first, steps, step_.zeros_like_residuals(), [&](const Tensors& state) {
      return step_.forward(state, /*saves_residuals=*/true);
    });
  }

  [[nodiscard]] Tensors unwind(const Stretch& stretch, const Tensors& adjoints) const {
    const size_t parts = step_.parts();
    Tensors counters(parts);
    for (size_t i = 0; i < parts; ++i) {
      if (const ir::Bits increment = step_.increment(i).value_or(0))
        counters[i] = in_last_step(stretch.first[i], increment, stretch.steps);
    }
    const auto step = [&](const Tensors& state, const Tensors& residuals) {
      Tensors now = part(state, 0, parts);
      Tensors given = part(state, parts);
      Tensors before(parts);
      for (size_t i = 0; i < parts; ++i) {
        if (step_.is_stream(i)) given[i] = streams_[i];
        if (step_.increment(i) == 0) now[i] = first_[i];
        if (!is_null(counters[i])) before[i] = now[i] + bits_like(-*step_.increment(i), now[i]);
      }
      return joined({before, step_.backward(now, residuals, given)});
    };
    return part(unstacking(joined({counters, adjoints}), stretch, step), parts);
  }

  [[nodiscard]] Tensors unwind_all(Tensors adjoints) const {
    adjoints = unwind(final_, adjoints);
    if (starts_.steps.most == 0) return adjoints;
    return unstacking(adjoints, starts_, [&](const Tensors& later, const Tensors& start) {
      return unwind(save(start, {length_}), later);
    });
  }

  // There is no room to plan for the starts, so each is computed from the first state.
  [[nodiscard]] Tensors unwind_unknown(const Tensors& adjoints) const {
    const Tensor count = maximum(steps_.count, 0);
    const Tensor stretches = floor_divide(count - 1, length_) + 1;
    const auto step = [&](const Tensors& state) {
      const Tensor& done = state[0];
      const Tensors start = advance(needed(first_), {0, done});
      const Stretch stretch = save(start, {length_, minimum(count - done, length_)});
      return joined({{done - length_}, unwind(stretch, part(state, 1))});
    };
    return part(repeat(joined({{(stretches - 1) * length_}, adjoints}), {0, stretches}, step), 1);
  }

  Operation loop_;
  LinearizedStep step_;
  Tensors first_;
  Marks needed_;
  Steps steps_;
  int64_t length_;  // of a stretch
  Stretch starts_;  // its steps are whole stretches
  Stretch final_;
  Tensors streams_;  // their cotangents
};

}  // namespace

Tensors record_loop(Tape& tape, const Operation& loop, const Tensors& operands,
                    const Marks& wanted) {
  if (loop.op() == ir::Op::kWhile) {
    Tensors results = loop.apply(operands);
    tape.note(
        results,
        differentiated_parameters(tape.body_of(loop), tape.sums.wants_each(operands), wanted),
        [](const Tensors& /*cotangents*/) {
          fail(
              "reverse mode needs the number of steps; use fori_loop with a largest count and "
              "cond, or jvp, or give the loop a rule with custom_vjp");
        });
    return results;
  }
  Steps steps{1, operands.back()};
  if (const std::optional<ir::Bits> count = splat_bits(steps.count))
    steps = {static_cast<int64_t>(*count)};
  if (steps.most <= 0) return part(operands, 0, wanted.size());
  const auto reversed = std::make_shared<ReversedLoop>(tape, loop, operands, wanted, steps);
  Tensors results = reversed->forward();
  tape.note(
      results, reversed->differentiated(),
      [&tape, reversed](const Tensors& cotangents) { reversed->backward(cotangents, tape.sums); },
      involves_other_ranks(*loop.graph, loop.node()));
  return results;
}

}  // namespace braze::frontend
