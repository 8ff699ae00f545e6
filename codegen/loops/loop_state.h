// The part of a loop's state that a thread has in registers, and the values of one step.
#pragma once

#include <vector>

#include "codegen/lower/values.h"
#include "ir/loop_kernel.h"

namespace braze::codegen {

class LoopState {
 public:
  // By carried value and by element. A counter and a tiled value have none.
  using Registers = std::vector<std::vector<Value>>;

  // Computes the first values of `row`, which exists where `mask` holds.
  LoopState(Context& context, const ir::LoopKernel& kernel, Index row, Value mask);

  [[nodiscard]] Value count() const { return count_; }  // an i64, not negative
  Registers read();
  void write(const Registers& registers);

  // Makes `values` those of this step, until another is entered. `registers` outlives their use,
  // and is empty for a thread that computes nothing that depends on them. `others` is asked first.
  void enter(Values& values, Value step, const Registers& registers, Values::Source others = {});
  Registers next(Values& values, Value mask);

  // `writes` gives whether this thread is the one that stores its elements of a share.
  void store_results(Value steps, absl::FunctionRef<Value(const ir::Share&)> writes);
  // For a state that every thread has all of.
  void store_shared_results(Value steps);

 private:
  struct Counter {
    Value first = kNoValue;
    Value increment = kNoValue;
  };

  [[nodiscard]] const ir::Dims& shape_of(NodeId id) const { return context_.graph[id].type.shape; }
  std::vector<Value> elements(Values& values, NodeId id, const ir::Share& share, Value mask);
  void move_slots(Value step);
  Value counter_at(const Counter& counter, Value step);

  Context& context_;
  Builder& b_;
  const ir::LoopKernel& kernel_;
  Index row_;
  Value first_step_ = kNoValue;
  Value count_ = kNoValue;
  Registers variables_;
  std::vector<Counter> counters_;  // by carried value
};

}  // namespace braze::codegen
