#include "braze/control.h"

#include <algorithm>

#include "braze/elementwise.h"
#include "braze/operators.h"
#include "frontend/ops/advanced_indexing.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/effects.h"
#include "frontend/trace/loop_body.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

namespace {

Tensor one_bool(const Tensor& x, const char* what) {
  if (x.dtype() != DType::boolean || x.size() != 1)
    fail(what, " must be one bool, not ", describe(x));
  return reshaped(x, {});
}

Tensor loop_bound(Operand&& bound, Device device) {
  if (!is_integer(dtype_of(bound)) || (!is_scalar(bound) && Access::tensor(bound).size() != 1)) {
    fail("a bound must be one integer, not ", describe(bound));
  }
  if (is_scalar(bound)) return scalar(scalar_bits(bound, DType::i64), DType::i64, {}, device);
  return cast(reshaped(Access::tensor(bound), {}), DType::i64);
}

int64_t steps_between(const Operand& begin, const Operand& end) {
  const auto first = static_cast<int64_t>(scalar_bits(begin, DType::i64));
  const auto last = static_cast<int64_t>(scalar_bits(end, DType::i64));
  int64_t steps = 0;
  if (last > first && __builtin_sub_overflow(last, first, &steps))
    fail("there are more than 2^63 steps");
  return steps;
}

Tensor slice_at(const Tensor& sequence, int axis, const Tensor& position) {
  if (sequence.size() > 0) return along_axis(sequence, axis, position);
  ir::Dims shape = dims(sequence.shape());
  shape.erase(shape.begin() + axis);
  return constant(0, sequence.dtype(), make_shape(shape), sequence.device());
}

// Adds a part to the state, of which each step fills one slice.
void stack_output(LoopBody& loop, const Tensor& output, int axis, int64_t length,
                  const Tensor& position) {
  const int rank = output.ndim() + 1;
  if (axis < -rank || axis >= rank)
    fail("the output ", describe(output), " cannot be stacked along axis ", axis);
  axis += axis < 0 ? rank : 0;
  ir::Dims shape = dims(output.shape());
  shape.insert(shape.begin() + axis, length);
  const Tensor stacked = loop.state(undefined(output.dtype(), make_shape(shape), output.device()));
  OptionalTensors indices(rank);
  indices[axis] = position;
  loop.add_next(stacked.size() == 0 ? stacked
                                    : AdvancedIndex(stacked, indices, axis).write(output));
}

}  // namespace

Tensors fori_loop(Operand begin, Operand end,
                  const std::function<Tensors(const Tensor& i, const Tensors& state)>& body,
                  const Tensors& state) {
  const Call call("fori_loop", Access::location(begin));
  const Attendance attendance(Attendance::When::kIfTraced);
  const bool is_fixed = is_scalar(begin) && is_scalar(end);
  const Device device = !state.empty() ? state[0].device()
                        : is_fixed     ? default_device()
                                       : Access::tensor(is_scalar(begin) ? end : begin).device();
  const Tensor first = loop_bound(Operand(begin), device);
  const Tensor last = loop_bound(Operand(end), device);
  // The difference of reversed bounds could wrap around to a positive count.
  const Tensor count = is_fixed ? Tensor() : maximum(last, first) - first;

  LoopBody loop;
  const Tensor i = loop.state(first);
  const Tensors given = loop.state(state);
  loop.add_next(i + constant_like(1, i));
  loop.add_next(call_user(body, i, given), given);
  Tensors results =
      is_fixed ? std::move(loop).repeat(steps_between(begin, end)) : std::move(loop).repeat(count);
  results.erase(results.begin());
  return results;
}

Tensors while_loop(const std::function<Tensor(const Tensors& state)>& keep_going,
                   const std::function<Tensors(const Tensors& state)>& body, const Tensors& state,
                   Location location) {
  const Call call("while_loop", location);
  const Attendance attendance(Attendance::When::kIfTraced);
  const Recording test = record_function(
      [&](const Tensors& given) {
        return Tensors{one_bool(call_user(keep_going, given), "the condition")};
      },
      state, TraceScope::Kind::kLoopBody);
  const auto goes_on = [&](const Tensors& given) { return retrace_on(test, given)[0]; };
  const Tensor starts = goes_on(state);

  LoopBody loop;
  loop.state(starts);
  const Tensors given = loop.state(state);
  const Tensors next = call_user(body, given);
  check_returned(next, given, "the body", "it was given");
  loop.add_next(goes_on(next));
  loop.add_next(next, given);
  Tensors results = std::move(loop).while_first_is_true();
  results.erase(results.begin());
  return results;
}

// Each side is a loop of one step or none. A result starts as the tensor that a side passes on or
// changes in part, so that it needs no copy. If the second side runs, the results still have their
// first values, and it reads those there.
Tensors cond(Input predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false) {
  const Call call("cond", predicate.location());
  const Attendance attendance(Attendance::When::kIfTraced);
  const Tensor is_true = one_bool(predicate.tensor(), "the predicate");

  LoopBody true_side;
  const Tensors when_true = call_user(if_true);
  std::vector<std::optional<Tensor>> starts;
  std::vector<bool> is_passed_on;
  for (const Tensor& value : when_true) {
    starts.push_back(true_side.changed_by(value));
    is_passed_on.push_back(true_side.is_outside(value));
    const Tensor kept = true_side.state(
        starts.back().value_or(undefined(value.dtype(), value.shape(), value.device())));
    true_side.add_next(is_passed_on.back() ? kept : value);
  }
  true_side.close();

  LoopBody false_side;
  const Tensors when_false = call_user(if_false);
  check_returned(when_false, when_true, "the second side", "the first returns");
  for (size_t i = 0; i < when_false.size(); ++i) {
    const Tensor& value = when_false[i];
    const Tensor kept = false_side.state(value);
    const bool starts_it = !is_passed_on[i] && false_side.is_outside(value);
    if (starts_it || !starts[i]) starts[i] = false_side.changed_by(value);
    if (starts[i]) true_side.start_from(i, *starts[i]);
    false_side.add_next(starts_it ? kept : value);
  }
  false_side.close();

  const Tensors halfway = std::move(true_side).repeat(is_true);
  for (size_t i = 0; i < halfway.size(); ++i) {
    false_side.start_from(i, halfway[i]);
    if (starts[i]) false_side.recapture(*starts[i], halfway[i]);
  }
  return std::move(false_side).repeat(!is_true);
}

Scanned scan(const std::function<Scanned(const Tensors& state, const Tensors& slices)>& body,
             const Tensors& state, const Tensors& sequences, int axis, Direction direction,
             Location location) {
  const Call call("scan", location);
  const Attendance attendance(Attendance::When::kIfTraced);
  const int64_t length = common_length(sequences, axis);
  const bool is_forward = direction == Direction::forward;

  LoopBody loop;
  const Tensor position =
      loop.state(scalar(is_forward ? 0 : length - 1, DType::i64, {}, sequences[0].device()));
  const Tensors given = loop.state(state);
  Tensors slices;
  for (const Tensor& sequence : sequences)
    slices.push_back(slice_at(sequence, normalize_axis(axis, sequence), position));
  const Scanned step = call_user(body, given, slices);
  loop.add_next(position + constant_like(is_forward ? 1 : -1, position));
  loop.add_next(step.state, given);
  for (const Tensor& output : step.outputs) stack_output(loop, output, axis, length, position);

  const Tensors results = std::move(loop).repeat(length);
  const auto outputs = results.begin() + 1 + std::ssize(state);
  return {.state = {results.begin() + 1, outputs}, .outputs = {outputs, results.end()}};
}

}  // namespace braze
