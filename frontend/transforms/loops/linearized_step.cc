#include "frontend/transforms/loops/linearized_step.h"

#include "frontend/trace/operands.h"
#include "frontend/transforms/loops/loops.h"
#include "ir/library/loop.h"

namespace braze::frontend {
namespace {

using ir::NodeId;
using ir::Op;

std::optional<ir::Bits> increment_of(const ir::Graph& body, size_t part) {
  const ir::Node& next = body[body.outputs[part]];
  if (is_parameter(next, part)) return 0;
  const bool wraps_as_bits =
      next.type.dtype == ir::DType::kI64 || next.type.dtype == ir::DType::kU64;
  if (next.op != Op::kAdd || !wraps_as_bits || !is_parameter(body[next.operands[0]], part))
    return std::nullopt;
  const ir::Node* added = &body[next.operands[1]];
  while (added->op == Op::kBroadcast) added = &body[added->operands[0]];
  if (added->op == Op::kScalar) return body.scalars[ir::scalar_slot(*added)];
  if (added->op == Op::kConstant) return ir::constant_bits(*added);
  return std::nullopt;
}

// A side of a cond captures the tensor that it changes, and also starts from it. As one parameter
// it has one cotangent, which is changed in place.
void read_captures_from_state(ir::Graph& branch, const Tensors& operands) {
  for (ir::Node& node : branch.nodes) {
    if (node.op != Op::kParameter) continue;
    ir::ParameterInfo info = ir::parameter_info(node);
    if (info.number < std::ssize(branch.outputs)) continue;
    const auto state = absl::MakeConstSpan(operands).first(branch.outputs.size());
    const auto* same =
        std::ranges::find(state, Access::pointer(operands[info.number]), Access::pointer);
    if (same == state.end()) continue;
    info.number = static_cast<int>(same - state.begin());
    node.attributes = info.attributes();
  }
}

// By node: whether `is_source` holds for it, or for a node that it depends on.
Marks descendants(const ir::Graph& graph, absl::FunctionRef<bool(const ir::Node&)> is_source) {
  Marks marks;
  for (const ir::Node& node : graph.nodes) {
    marks.push_back(is_source(node) || std::ranges::any_of(node.operands, [&](NodeId id) -> bool {
                      return marks[id];
                    }));
  }
  return marks;
}

bool is_costly(Op op, bool saves_loops) {
  return ir::kind(op) == ir::OpKind::kLibrary && (saves_loops || !ir::is_loop(op));
}

double bytes_of(const ir::Graph& graph, const std::vector<NodeId>& nodes) {
  double bytes = 0;
  for (const NodeId id : nodes) bytes += static_cast<double>(graph[id].type.bytes());
  return bytes;
}

bool reads_small_part(const ir::Graph& graph, const ir::Node& node) {
  return (node.op == Op::kGather || node.op == Op::kSlice) &&
         2 * node.type.size() <= graph[node.operands[0]].type.size();
}

}  // namespace

std::optional<ir::Bits> splat_bits(const Tensor& x) {
  const Node& node = node_of(x);
  if (node.op != Op::kScalar && node.op != Op::kConstant) return std::nullopt;
  return static_cast<ir::Bits>(node.attributes[0]);
}

LinearizedStep::LinearizedStep(Tape& tape, const Operation& loop, const Tensors& operands,
                               const Marks& wanted, bool always_runs)
    : device_(loop.device) {
  ir::Graph& body = tape.body_of(loop);
  const bool is_branch = ir::is_branch(*loop.graph, loop.node());
  if (is_branch) read_captures_from_state(body, operands);
  differentiated_ = differentiated_parameters(body, tape.sums.wants_each(operands), wanted);
  find_streams_and_counters(body, operands, is_branch);
  const std::vector<NodeId> invariants = find_invariants(body, always_runs);
  invariants_ = tape.forward(body, bind_parameters(body, operands), invariants, invariants, device_,
                             Tape::Effects::kNone);
  trace_both(body, operands, invariants);
  // Running an inner loop again saves its stacks, but needs all the state that it starts from.
  residuals_ = choose_residuals(/*saves_loops=*/false);
  if (std::vector<NodeId> with_loops = choose_residuals(/*saves_loops=*/true);
      bytes_of(both_.graph, with_loops) < bytes_of(both_.graph, residuals_)) {
    residuals_ = std::move(with_loops);
  }
}

void LinearizedStep::find_streams_and_counters(const ir::Graph& body, const Tensors& operands,
                                               bool is_branch) {
  for (size_t i = 0; i < body.outputs.size(); ++i) {
    const ir::Node& next = body[body.outputs[i]];
    is_stream_.push_back(!is_branch && node_of(operands[i]).op == Op::kUndefined &&
                         next.op == Op::kScatterSet && is_parameter(body[next.operands[0]], i));
    increments_.push_back(increment_of(body, i));
  }
}

// Each gets a sum of its own. So x.T()[i] adds into one row in each step, and a number that every
// path of a simulation reads is summed over the paths once, after the loop.
std::vector<NodeId> LinearizedStep::find_invariants(const ir::Graph& body, bool hoists) const {
  int64_t largest = 0;
  for (size_t i = 0; i < parts(); ++i) {
    if (differentiated_[i] && !is_stream_[i])
      largest = std::max(largest, body[body.outputs[i]].type.size());
  }
  const Marks is_inside = descendants(body, [&](const ir::Node& node) {
    if (node.op == Op::kParameter) return is_parameter_in(node, 0, parts());
    return !hoists || ir::has_effects(body, node) ||
           (node.op == Op::kBroadcast && node.type.size() > largest);
  });
  const ResultMarks active = dependents(body, differentiated_, Through::kDerivatives);
  const ResultMarks matters = influences(body, marked_outputs(body, differentiated_));
  Marks is_read(body.size());
  for (const NodeId id : body.outputs) is_read[id] = true;
  for (NodeId id = 0; id < body.size(); ++id) {
    if (!is_inside[id]) continue;
    for (const NodeId operand : body[id].operands) is_read[operand] = true;
  }
  std::vector<NodeId> invariants;
  for (NodeId id = 0; id < body.size(); ++id) {
    if (is_read[id] && !is_inside[id] && active(id) && matters(id)) invariants.push_back(id);
  }
  return invariants;
}

void LinearizedStep::trace_both(const ir::Graph& body, const Tensors& operands,
                                const std::vector<NodeId>& invariants) {
  const Tensors first = part(operands, 0, parts());
  Tensors sums;
  for (const Tensor& x : invariants_)
    sums.push_back(constant(0, arithmetic_dtype(x.dtype()), x.shape(), device_));
  unchanging_ = joined({part(operands, parts()), invariants_});

  ptrdiff_t forward_effects = 0;
  const auto both = [&](const Tensors& given) {
    const Tensors state = part(given, 0, parts());
    const Tensors adjoints = part(given, parts(), 2 * parts() + sums.size());
    const Tensors captures = part(given, parts() + adjoints.size());
    const Tensors hoisted = part(given, given.size() - sums.size());
    Tensors values = bind_parameters(body, joined({state, captures}));
    Cotangents cotangents;
    Tape tape(cotangents);
    for (size_t i = 0; i < parts(); ++i) {
      if (differentiated_[i] && !is_stream_[i]) tape.sums.watch_in_place(state[i], {});
    }
    for (size_t i = 0; i < hoisted.size(); ++i) {
      values[invariants[i]] = hoisted[i];
      tape.sums.watch_in_place(hoisted[i], adjoints[parts() + i]);
    }
    Tensors results = tape.forward(body, std::move(values), body.outputs,
                                   marked_outputs(body, differentiated_), device_);
    for (size_t i = 0; i < parts(); ++i) {
      if (differentiated_[i]) tape.sums.add(results[i], adjoints[i]);
    }
    forward_effects = std::ssize(TraceScope::innermost()->effects());
    tape.backward();
    for (const Tensor& x : state) {
      const Tensor cotangent = tape.sums.finish(x);
      results.push_back(is_null(cotangent) ? constant_like(0, x) : cotangent);
    }
    for (const Tensor& x : hoisted) results.push_back(tape.sums.take(x));
    return results;
  };
  both_ = record_function(both, joined({first, first, sums, unchanging_}));
  unchanging_ = joined({unchanging_, both_.captures});
  const std::vector<NodeId> effects = ir::effects_of(both_.graph);
  forward_effects_.assign(effects.begin(), effects.begin() + forward_effects);
  backward_effects_.assign(effects.begin() + forward_effects, effects.end());
}

// Everything else is computed again. That fuses with the backward step, and costs less than memory.
std::vector<NodeId> LinearizedStep::choose_residuals(bool saves_loops) const {
  const ir::Graph& graph = both_.graph;
  const absl::Span<const NodeId> outputs = graph.outputs;
  const auto is_state = [&](const ir::Node& node) { return is_parameter_in(node, 0, parts()); };
  const auto is_unknown = [&](const ir::Node& node) {
    return is_state(node) && !increments_[ir::parameter_info(node).number];
  };
  const Marks is_forward = ancestors(graph, outputs.first(parts()));
  const Marks varies = descendants(graph, is_state);
  const Marks reads_state = descendants(graph, is_unknown);
  const Marks is_backward = descendants(
      graph, [&](const ir::Node& node) { return is_parameter_in(node, parts(), outputs.size()); });

  std::vector<NodeId> residuals;
  Marks is_needed(graph.size());
  for (const NodeId id : outputs.subspan(parts())) is_needed[id] = true;
  for (const NodeId id : backward_effects_) is_needed[id] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!is_needed[id]) continue;
    const ir::Node& node = graph[id];
    const NodeId maker = node.op == Op::kResult ? node.operands[0] : id;
    if (is_unknown(node) || std::ranges::binary_search(forward_effects_, maker) ||
        (is_forward[maker] && varies[id] && is_costly(graph[maker].op, saves_loops)) ||
        (!is_backward[id] && reads_small_part(graph, node) && reads_state[node.operands[0]])) {
      residuals.push_back(id);
      continue;
    }
    for (const NodeId operand : node.operands) is_needed[operand] = true;
  }
  return residuals;
}

Tensors LinearizedStep::bind(const Tensors& state, const Tensors& adjoints) const {
  return bind_parameters(both_.graph, joined({state, adjoints, unchanging_}));
}

Tensors LinearizedStep::forward(const Tensors& state, bool saves_residuals) const {
  std::vector<NodeId> wanted;
  for (size_t i = 0; i < parts(); ++i) {
    if (!is_null(state[i])) wanted.push_back(both_.graph.outputs[i]);
  }
  const size_t given = wanted.size();
  if (saves_residuals) wanted.insert(wanted.end(), residuals_.begin(), residuals_.end());
  const Tensors results = interpret(both_.graph, bind(state, Tensors(parts() + invariants_.size())),
                                    wanted, device_, apply_as_it_is, forward_effects_);
  return joined({unpacked(results, present(state)), part(results, given)});
}

Tensors LinearizedStep::backward(const Tensors& counters, const Tensors& residuals,
                                 const Tensors& adjoints) const {
  Tensors values = bind(counters, adjoints);
  for (size_t i = 0; i < residuals.size(); ++i) values[residuals_[i]] = residuals[i];
  Marks is_given = present(adjoints);
  std::vector<NodeId> wanted;
  for (size_t i = 0; i < adjoints.size(); ++i) {
    if (i < parts() && is_stream_[i]) is_given[i] = false;
    if (is_given[i]) wanted.push_back(both_.graph.outputs[parts() + i]);
  }
  return unpacked(
      interpret(both_.graph, std::move(values), wanted, device_, apply_as_it_is, backward_effects_),
      is_given);
}

Tensors LinearizedStep::zeros_like_residuals() const { return zeros_like_nodes(both_, residuals_); }

Marks LinearizedStep::needed_parts() const {
  Marks needed;
  for (const std::optional<ir::Bits>& increment : increments_)
    needed.push_back(increment.has_value());
  for (Marks before; needed != before;) {
    before = needed;
    std::vector<NodeId> wanted = residuals_;
    wanted.insert(wanted.end(), forward_effects_.begin(), forward_effects_.end());
    for (size_t i = 0; i < parts(); ++i) {
      if (needed[i]) wanted.push_back(both_.graph.outputs[i]);
    }
    // A recording's first nodes are its parameters.
    const Marks is_read = ancestors(both_.graph, wanted);
    for (size_t i = 0; i < parts(); ++i) needed[i] = needed[i] || is_read[i];
  }
  return needed;
}

}  // namespace braze::frontend
