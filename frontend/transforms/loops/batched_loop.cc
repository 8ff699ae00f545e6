// A loop under vmap. Only the state that differs between the examples gets their axis.
#include "braze/braze.h"
#include "frontend/ops/products.h"
#include "frontend/trace/loop_body.h"
#include "frontend/transforms/batching.h"
#include "frontend/transforms/loops/loops.h"
#include "frontend/transforms/loops/masked_step.h"
#include "ir/library/loop.h"

namespace braze::frontend {
namespace {

Tensor mapped_start(const Batch& batch, size_t i) {
  const Tensor& x = batch.x[i];
  const bool is_undefined =
      (*batch.operation.graph)[batch.operation.node().operands[i]].op == ir::Op::kUndefined;
  return is_undefined
             ? undefined(x.dtype(), with_axes({batch.size}, extents(x.shape())), x.device())
             : batch.mapped(i);
}

// The examples differ in their number of steps, so the loop runs for as long as any needs it.
Tensors batch_diverging(const Batch& batch, const ir::Graph& body, const Tensors& first) {
  const Operation& loop = batch.operation;
  const Tensor counts = count_of(loop, batch.x);
  if (is_null(counts)) {
    return part(run_loop(loop, joined({{any(first[0])}, first}), {},
                         [&](const Tensors& state) {
                           const Tensors next = masked_step(batch, body, part(state, 1), state[1]);
                           return joined({{any(next[0])}, next});
                         }),
                1);
  }
  const Tensor zero = scalar(0, DType::i64, {}, loop.device);
  return part(run_loop(loop, joined({{zero}, first}), max(counts),
                       [&](const Tensors& state) {
                         const Tensor& i = state[0];
                         return joined({{i + constant_like(1, i)},
                                        masked_step(batch, body, part(state, 1), i < counts)});
                       }),
              1);
}

}  // namespace

Tensors batch_loop(const Batch& batch) {
  const Operation& loop = batch.operation;
  const ir::Graph body = ir::body_of(*loop.graph, loop.node());
  const size_t parts = body.outputs.size();
  Marks is_mapped;
  for (size_t i = 0; i < batch.x.size(); ++i) is_mapped.push_back(batch.is_mapped(i));
  is_mapped = dependent_parameters(body, std::move(is_mapped), Through::kValues);
  const bool diverges = loop.op() == ir::Op::kRepeat ? is_mapped.back() : is_mapped.front();

  Tensors first;
  for (size_t i = 0; i < parts; ++i)
    first.push_back(diverges || is_mapped[i] ? mapped_start(batch, i) : batch.x[i]);
  if (diverges) return batch_diverging(batch, body, first);
  return run_loop(loop, first, count_of(loop, batch.x), [&](const Tensors& state) {
    Tensors next =
        interpret_batch(body, joined({state, part(batch.x, parts)}), batch.size, loop.device);
    for (size_t i = 0; i < parts; ++i) next[i] = broadcast(next[i], state[i].shape());
    return next;
  });
}

}  // namespace braze::frontend
