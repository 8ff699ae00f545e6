// The transforms of fori_loop, scan, cond and while_loop. Each gives loops again, so nothing that
// is traced grows with the number of steps.
#pragma once

#include "frontend/transforms/reverse.h"
#include "frontend/transforms/rules.h"

namespace braze::frontend {

// `wanted` marks the results whose derivatives matter.
Derived loop_jvp(const Operation& loop, const Tensors& operands, const Tensors& tangents,
                 const Marks& wanted);
// The forward pass, which notes the backward pass on the tape.
Tensors record_loop(Tape& tape, const Operation& loop, const Tensors& operands,
                    const Marks& wanted);
Tensors batch_loop(const Batch& batch);

// What those share.

// By parameter: whether it depends on an `active` operand, and a `wanted` result depends on it.
Marks differentiated_parameters(const ir::Graph& body, const Marks& active, const Marks& wanted);

// Records a loop with the name of `like`. With a null count, it is a kWhile. Null parts of `first`
// are left out, and `step` may give null for zeros.
Tensors run_loop(const Operation& like, const Tensors& first, const Tensor& count,
                 absl::FunctionRef<Tensors(const Tensors&)> step);

inline Tensor count_of(const Operation& loop, const Tensors& operands) {
  return loop.op() == ir::Op::kRepeat ? operands.back() : Tensor();
}

}  // namespace braze::frontend
