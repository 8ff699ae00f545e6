#include "frontend/transforms/loops/masked_step.h"

#include "braze/braze.h"
#include "frontend/transforms/batching.h"
#include "frontend/transforms/dataflow.h"
#include "frontend/transforms/wrappers.h"
#include "ir/attributes.h"

namespace braze::frontend {
namespace {

using ir::NodeId;
using ir::Op;

class MaskedStep {
 public:
  MaskedStep(const Batch& loop, const ir::Graph& body, const Tensor& running)
      : size_(loop.size),
        body_(body),
        running_(running),
        source_(where(running, iota({size_}, running.device()), argmax(running))),
        has_own_rows_(body.size()),
        is_in_place_(body.outputs.size()) {
    for (NodeId id = 0; id < body.size(); ++id) {
      if (body[id].op != Op::kParameter) continue;
      const auto number = static_cast<size_t>(ir::parameter_info(body[id]).number);
      has_own_rows_[id] = number < body.outputs.size() || loop.is_mapped(number);
    }
    for (size_t part = 0; part < body.outputs.size(); ++part) find_scatters(part);
  }

  [[nodiscard]] Tensors run(const Tensors& arguments) const {
    Tensors next = interpret_call(
        body_, arguments, running_.device(),
        [&](const Operation& operation, Tensors x) { return apply(operation, std::move(x)); });
    for (size_t i = 0; i < next.size(); ++i) {
      if (!is_in_place_[i]) next[i] = where(by_row(running_, arguments[i]), next[i], arguments[i]);
    }
    return next;
  }

 private:
  // Scatters that lead from a part of the state to its next value are masked one by one.
  void find_scatters(size_t part) {
    std::vector<NodeId> chain;
    NodeId id = body_.outputs[part];
    for (; body_[id].op == Op::kScatterSet || body_[id].op == Op::kScatterAdd;
         id = body_[id].operands[0]) {
      chain.push_back(id);
    }
    is_in_place_[part] = is_parameter(body_[id], part);
    if (!is_in_place_[part]) return;
    for (const NodeId scatter : chain) has_own_rows_[scatter] = true;
  }

  [[nodiscard]] Tensor by_row(const Tensor& x, const Tensor& like) const {
    ir::Dims shape(like.ndim(), 1);
    shape[0] = size_;
    return reshaped(x, make_shape(shape));
  }

  // A stand-in must not add to the derivative of the example that it repeats.
  [[nodiscard]] Tensor standing_in(const Tensor& rows) const {
    return stop_gradient_unless(rows, by_row(running_, rows));
  }

  // Reads the table at the points of a gather or a scatter, from these rows.
  [[nodiscard]] Tensor read(const Batch& batch, const Tensor& rows) const {
    const ir::Node& node = batch.operation.node();
    const size_t first_index = batch.x.size() - ir::indexed_axis_count(node);
    const Tensor points = batch.mapped(1);
    Tensors operands = {batch.x[0], broadcast(by_row(rows, points), points.shape())};
    for (size_t i = first_index; i < batch.x.size(); ++i) operands.push_back(batch.mapped(i));
    ir::Dims sources = {ir::kIndexed};
    for (const int64_t axis : ir::axis_sources(node))
      sources.push_back(axis == ir::kIndexed ? axis : axis + 1);
    return trace(Op::kGather, batch.x[0].dtype(), points.shape(), operands, sources);
  }

  [[nodiscard]] Tensors apply(const Operation& operation, Tensors x) const {
    const ir::Node& node = operation.node();
    const bool writes = has_own_rows_[operation.id];
    const bool reads = node.op == Op::kGather && x.size() > 1 && has_own_rows_[node.operands[0]];
    for (size_t i = writes || reads ? 1 : 0; i < x.size(); ++i) {
      if (has_own_rows_[node.operands[i]]) x[i] = standing_in(take(x[i], source_));
    }
    Batch batch{operation, size_, std::move(x)};
    if (reads) return {standing_in(read(batch, source_))};
    if (writes) {
      const Tensor updates = batch.mapped(1);
      const Tensor idle = node.op == Op::kScatterAdd ? constant_like(-0.0, updates)
                                                     : read(batch, iota({size_}, operation.device));
      batch.x[1] = where(by_row(running_, updates), updates, idle);
    }
    return apply_to_batch(operation, std::move(batch.x), size_);
  }

  int64_t size_;
  const ir::Graph& body_;
  Tensor running_;
  Tensor source_;       // for each example, the one whose work it does
  Marks has_own_rows_;  // by node: each row is its own example's, not its source's
  Marks is_in_place_;   // by part of the state
};

}  // namespace

Tensors masked_step(const Batch& loop, const ir::Graph& body, const Tensors& state,
                    const Tensor& running) {
  return MaskedStep(loop, body, running).run(joined({state, part(loop.x, state.size())}));
}

}  // namespace braze::frontend
