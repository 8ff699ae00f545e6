#include "codegen/loops/loop_state.h"

#include <algorithm>

namespace braze::codegen {

using Carried = ir::LoopKernel::Carried;

LoopState::LoopState(Context& context, const ir::LoopKernel& kernel, Index row, Value mask)
    : context_(context), b_(context.b), kernel_(kernel), row_(row) {
  Values values(context);
  if (kernel.count != ir::kNoNode) {
    count_ = b_.cast(values.at(kernel.count, {}, kNoValue), DType::kI64);
    count_ = b_.named(b_.compute(Op::kMaximum, count_, b_.integer(DType::kI64, 0)), "steps");
  }
  if (kernel.first_step != ir::kNoNode) first_step_ = values.at(kernel.first_step, {}, kNoValue);
  move_slots(b_.integer(DType::kI64, 0));
  for (const Carried& carried : kernel.carried) {
    std::vector<Value>& variables = variables_.emplace_back();
    Counter& counter = counters_.emplace_back();
    if (carried.is_tiled) continue;
    variables = elements(values, carried.initial, carried.share, mask);
    if (carried.increment == ir::kNoNode) continue;
    counter = {std::exchange(variables, {})[0],
               elements(values, carried.increment, {}, kNoValue)[0]};
  }
  for (std::vector<Value>& variables : variables_) {
    for (Value& value : variables) value = b_.named(b_.variable(value), "state");
  }
}

std::vector<Value> LoopState::elements(Values& values, NodeId id, const ir::Share& share,
                                       Value mask) {
  std::vector<Value> result;
  result.reserve(share.count());
  for (int64_t number = 0; number < share.count(); ++number) {
    result.push_back(values.at(id, share.element(context_.pool, shape_of(id), row_, number),
                               share.rows == 1 ? kNoValue : mask));
  }
  return result;
}

void LoopState::move_slots(Value step) {
  Addressing& addressing = context_.addressing;
  if (first_step_ != kNoValue) step = b_.offset(first_step_, step);
  for (int64_t slot = 0; slot < std::ssize(kernel_.strides); ++slot) {
    const int64_t stride = kernel_.strides[slot];
    if (stride == 0) continue;
    const Value first = b_.scalar("start", DType::kI64, {ir::Binding::Kind::kScalar, slot});
    const Value steps = b_.cast(step, addressing.index_type());
    const Value moved = stride == 1 ? steps : b_.scale(steps, addressing.size("advance", stride));
    context_.pool.move_slot(slot, b_.offset(b_.cast(first, addressing.index_type()), moved));
  }
}

Value LoopState::counter_at(const Counter& counter, Value step) {
  const Value steps = b_.cast(step, b_.dtype(counter.first));
  return b_.compute(Op::kAdd, counter.first, b_.compute(Op::kMultiply, steps, counter.increment));
}

LoopState::Registers LoopState::read() {
  Registers registers = variables_;
  for (std::vector<Value>& values : registers) {
    for (Value& value : values) value = b_.read(value);
  }
  return registers;
}

void LoopState::write(const Registers& registers) {
  for (size_t i = 0; i < registers.size(); ++i) {
    for (size_t j = 0; j < registers[i].size(); ++j) b_.write(variables_[i][j], registers[i][j]);
  }
}

void LoopState::enter(Values& values, Value step, const Registers& registers,
                      Values::Source others) {
  move_slots(step);
  values.take_from([this, step, &registers, others = std::move(others)](
                       NodeId id, const ir::Coordinates& at, Value mask) {
    if (const Value value = others ? others(id, at, mask) : kNoValue; value != kNoValue)
      return value;
    if (context_.graph[id].op != Op::kParameter) return kNoValue;
    const auto carried = std::ranges::find(kernel_.carried, id, &Carried::value);
    if (carried == kernel_.carried.end()) return kNoValue;
    const auto number = carried - kernel_.carried.begin();
    if (carried->increment != ir::kNoNode) return counter_at(counters_[number], step);
    if (const auto own = carried->share.number_of(context_.pool, shape_of(id), row_, at))
      return registers[number][*own];
    // The schedule has found that the element is then in the thread's warp.
    const auto held = carried->share.held_in_warp(context_.pool, shape_of(id), row_, at).value();
    return b_.shuffle(Code::kShuffleFrom, registers[number][held.number], held.lane);
  });
}

LoopState::Registers LoopState::next(Values& values, Value mask) {
  Registers registers(variables_.size());
  for (size_t i = 0; i < registers.size(); ++i) {
    const Carried& carried = kernel_.carried[i];
    if (!variables_[i].empty()) registers[i] = elements(values, carried.next, carried.share, mask);
  }
  return registers;
}

void LoopState::store_shared_results(Value steps) {
  const Value is_first = b_.is_first_of_grid();
  store_results(steps, [is_first](const ir::Share& /*share*/) { return is_first; });
}

void LoopState::store_results(Value steps, absl::FunctionRef<Value(const ir::Share&)> writes) {
  Registers registers = read();
  for (size_t i = 0; i < registers.size(); ++i) {
    const Carried& carried = kernel_.carried[i];
    if (carried.result < 0 || carried.is_tiled) continue;
    if (carried.increment != ir::kNoNode) registers[i] = {counter_at(counters_[i], steps)};
    const ir::Dims& shape = shape_of(carried.value);
    std::vector<Write> stores;
    for (int64_t number = 0; number < carried.share.count(); ++number) {
      const ir::Coordinates at = carried.share.element(context_.pool, shape, row_, number);
      stores.push_back(
          {ir::flatten(context_.pool, at, shape), writes(carried.share), registers[i][number]});
    }
    context_.addressing.store(context_.output(context_.graph.outputs[carried.result]), stores);
  }
}

}  // namespace braze::codegen
