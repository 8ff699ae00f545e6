#include "frontend/trace/recording.h"

#include <algorithm>
#include "absl/container/flat_hash_map.h"
#include "frontend/trace/interpreter.h"
#include "frontend/trace/linear_trace.h"
#include "ir/attributes.h"

namespace braze::frontend {
namespace {

// The traced graph, with a handle on each node at which the recording stops.
struct Traced {
  ir::Graph graph;
  Tensors leaves;  // by node; empty for the others
};

// Besides what is stored, those are the pending values that the caller holds, such as weights that
// were never evaluated. Replays should not compute them again and again.
Traced trace_to_leaves(const Tensors& outputs, const TraceScope& scope) {
  for (const Tensor& output : outputs) check_same_device(outputs[0], output);
  LinearTrace linear;
  Traced traced;
  TraceLock lock;
  const bool captures_all = scope.kind() != TraceScope::Kind::kFunction;
  if (captures_all) linear.walk.stay_within(scope.number());
  linear.linearize(outputs, LinearTrace::Outputs::kAsGiven, lock);
  const absl::Span<Walk::Visit> visits = linear.walk.visits();
  traced.leaves.resize(visits.size());
  // What the function itself computes from borrowed memory is computed in each replay.
  const std::vector<bool> reads_borrowed = linear.walk.readers_of_borrowed_memory();
  for (size_t id = visits.size(); id-- > 0;) {
    Node& node = *visits[id].node;
    if (node.is_stored() || linear.walk.stops_at(node)) {
      traced.leaves[id] = handle_on(node);
      continue;
    }
    if (node.has_several_results()) continue;
    const bool is_held = visits[id].is_held() || (node.op == ir::Op::kResult &&
                                                  linear.walk.visit(node.operands[0]).is_held());
    const bool is_captured =
        node.trace < scope.number() &&
        (captures_all || (is_held && !(reads_borrowed[id] && node.order > scope.opened_at())));
    if (is_captured && !Walk::is_captured_through(node)) {
      traced.leaves[id] = handle_on(node);
    } else if (is_captured && !node.operands.empty()) {
      linear.walk.visit(node.operands[0]).has_handle = true;
    }
  }
  traced.graph = linear.graph();
  return traced;
}

std::vector<bool> needed_nodes(const Traced& traced) {
  std::vector<bool> needed(traced.leaves.size());
  for (const ir::NodeId output : traced.graph.outputs) needed[output] = true;
  for (ir::NodeId id = traced.graph.size(); id-- > 0;) {
    if (!needed[id] || Access::pointer(traced.leaves[id]) != nullptr) continue;
    for (const ir::NodeId operand : traced.graph[id].operands) needed[operand] = true;
  }
  return needed;
}

class Recorder {
 public:
  Recorder(const Tensors& inputs, Device device) {
    recording_.input_count = static_cast<int>(inputs.size());
    recording_.device = device;
    for (const Tensor& input : inputs) add_parameter(input);
  }

  Recording finish(const Traced& traced, const TraceScope& scope) && {
    const std::vector<bool> needed = needed_nodes(traced);
    for (ir::NodeId id = 0; id < traced.graph.size(); ++id) {
      const Node* leaf = Access::pointer(traced.leaves[id]);
      if (!needed[id] || leaf == nullptr || leaf->trace == scope.number()) continue;
      if (leaf->is_tracer() && !scope.is_within(leaf->trace))
        fail(
            "the function uses an input of another compile(), or a value from within another loop");
      recording_.captures.push_back(traced.leaves[id]);
      add_parameter(traced.leaves[id]);
    }
    recording_.graph.scalars = traced.graph.scalars;
    for (const TraceScope::Draws& draws : scope.draws()) {
      if (!leaf_ids_.contains(&node_of(draws.first))) add_draws(draws);
    }

    std::vector<ir::NodeId> ids(needed.size(), ir::kNoNode);
    for (ir::NodeId id = 0; id < traced.graph.size(); ++id) {
      if (!needed[id]) continue;
      if (const Node* leaf = Access::pointer(traced.leaves[id])) {
        ids[id] = leaf_ids_.at(leaf);
        continue;
      }
      ir::Node node = traced.graph[id];
      for (ir::NodeId& operand : node.operands) operand = ids[operand];
      ir::adopt_callee(node, traced.graph, recording_.graph);
      ids[id] = add(std::move(node), traced.graph.lines[id]);
    }
    for (const ir::NodeId id : traced.graph.outputs) recording_.graph.outputs.push_back(ids[id]);
    return std::move(recording_);
  }

 private:
  ir::NodeId add(ir::Node node, const ir::SourceLine& line) {
    node.origin = ir::kNoNode;
    recording_.graph.lines.push_back(line);
    return recording_.graph.add(std::move(node));
  }

  void add_leaf(const Tensor& leaf, ir::Op op, ir::Dims attributes) {
    const Node& node = node_of(leaf);
    leaf_ids_[&node] = add({.op = op,
                            .type = {to_ir(node.dtype), dims(node.shape)},
                            .attributes = std::move(attributes)},
                           line_of(node.site));
  }

  void add_parameter(const Tensor& leaf) {
    add_leaf(leaf, ir::Op::kParameter,
             ir::ParameterInfo{.number = recording_.graph.size()}.attributes());
  }

  // A generator that did not outlive the function starts afresh in each call, so it is frozen.
  void add_draws(const TraceScope::Draws& draws) {
    const int64_t slot = std::ssize(recording_.graph.scalars);
    recording_.graph.scalars.push_back(*draws.counter);
    add_leaf(draws.first, ir::Op::kScalar, {slot});
    if (draws.counter.use_count() > 1) {
      recording_.draws.push_back({.counter = draws.counter, .slot = slot, .count = draws.count});
    }
  }

  Recording recording_;
  absl::flat_hash_map<const Node*, ir::NodeId> leaf_ids_;
};

}  // namespace

Recording record_function(absl::FunctionRef<Tensors(const Tensors&)> f,
                          absl::Span<const Tensor> examples, TraceScope::Kind kind) {
  const TraceScope scope(kind);
  const Tensors inputs = scope.placeholders(examples);
  const Tensors outputs = f(inputs);
  if (outputs.empty()) fail("the function returns no tensor");
  return record_body(scope, inputs, outputs);
}

Recording record_body(const TraceScope& scope, const Tensors& inputs, const Tensors& outputs) {
  if (!inputs.empty()) check_same_device(inputs[0], outputs[0]);
  Recording recording =
      Recorder(inputs, outputs[0].device())
          .finish(trace_to_leaves(joined({outputs, scope.effects()}), scope), scope);
  recording.graph.outputs.resize(outputs.size());
  recording.shard_owner = scope.shard_owner();
  return recording;
}

Tensors retrace(const Recording& recording, const Tensors& parameters, Device device) {
  const ir::Graph& graph = recording.graph;
  if (!recording.shard_owner.empty()) TraceScope::note_shard(recording.shard_owner);
  absl::flat_hash_map<int64_t, Tensor> first_streams;
  for (const Recording::Draws& draws : recording.draws) {
    first_streams[draws.slot] = take_streams(draws.counter, draws.count, device);
  }
  Tensors values = bind_parameters(graph, parameters);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.op == ir::Op::kScalar && first_streams.contains(ir::scalar_slot(node)))
      values[id] = broadcast(first_streams[ir::scalar_slot(node)], make_shape(node.type.shape));
  }
  return interpret(graph, std::move(values), graph.outputs, device, apply_as_it_is,
                   ir::effects_of(graph));
}

Tensors retrace_on(const Recording& recording, Tensors inputs) {
  inputs.insert(inputs.end(), recording.captures.begin(), recording.captures.end());
  return retrace(recording, inputs, recording.device);
}

Callee callee_from(std::string name, ir::Graph body, ir::Dims& attributes) {
  attributes = {0};  // stands for the function's number
  attributes.insert(attributes.end(), body.scalars.begin(), body.scalars.end());
  ir::FunctionHandle function = ir::make_function(std::move(name), std::move(body));
  if (function->call_depth > ir::kMaxCallDepth)
    fail("loops, branches and checkpoints nest more than ", ir::kMaxCallDepth, " deep");
  return {.function = std::move(function)};
}

Tensors record_call(ir::Op op, std::string name, Recording body, Tensors inputs,
                    const Tensor* count) {
  std::vector<ir::Type> types;
  types.reserve(body.graph.outputs.size());
  for (const ir::NodeId output : body.graph.outputs) types.push_back(body.graph[output].type);
  inputs.insert(inputs.end(), body.captures.begin(), body.captures.end());
  if (count != nullptr) inputs.push_back(*count);
  ir::Dims attributes;
  Callee callee = callee_from(std::move(name), std::move(body.graph), attributes);
  return record_results(op, std::move(types), body.device, std::move(inputs), attributes,
                        std::move(callee));
}

}  // namespace braze::frontend
