#include "frontend/program/recording.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "braze/operators.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/linear_trace.h"
#include "frontend/trace/node.h"

namespace braze::frontend {
namespace {

// The traced graph, with a handle on each node at which the recording stops.
struct Traced {
  ir::Graph graph;
  std::vector<Site> sites;
  Tensors leaves;  // by node; empty for the others
};

// Besides what is stored, those are the pending values that the caller holds, such as weights that
// were never evaluated. Replays should not compute them again and again.
Traced trace_to_leaves(const Tensors& outputs) {
  for (const Tensor& output : outputs) check_same_device(outputs[0], output);
  LinearTrace flat;
  Traced traced;
  TraceLock lock;
  flat.flatten(outputs, LinearTrace::Outputs::kAsGiven, lock);
  const absl::Span<Walk::Visit> visits = flat.walk.visits();
  traced.leaves.resize(visits.size());
  for (size_t id = visits.size(); id-- > 0;) {
    Node& node = *visits[id].node;
    const bool is_captured = visits[id].held && !node.is_tracer;
    // A small slice should not keep, or save, all that it was taken from.
    const bool is_excerpt =
        node.op == ir::Op::kSlice && node.size * 2 < node_of(node.operands[0]).size;
    if (node.is_stored() || (is_captured && (is_excerpt || !is_read_in_place(node.op)))) {
      traced.leaves[id] = handle_on(node);
    } else if (is_captured && !node.operands.empty()) {
      flat.walk.visit(node.operands[0]).held = true;
    }
  }
  traced.graph = flat.graph();
  traced.sites = std::move(flat.sites);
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

  Recording finish(const Traced& traced, const TracedDraws& draws) && {
    const std::vector<bool> needed = needed_nodes(traced);
    for (ir::NodeId id = 0; id < traced.graph.size(); ++id) {
      const Node* leaf = Access::pointer(traced.leaves[id]);
      if (!needed[id] || leaf == nullptr || leaf->is_tracer) continue;
      recording_.constants.push_back(traced.leaves[id]);
      add_parameter(traced.leaves[id]);
    }
    recording_.graph.scalars = traced.graph.scalars;
    for (const TracedDraws::Entry& entry : draws.entries()) add_draws(entry);

    std::vector<ir::NodeId> ids(needed.size(), ir::kNoNode);
    for (ir::NodeId id = 0; id < traced.graph.size(); ++id) {
      if (!needed[id]) continue;
      if (const Node* leaf = Access::pointer(traced.leaves[id])) {
        if (!leaf_ids_.contains(leaf)) fail("the function uses an input of another compile()");
        ids[id] = leaf_ids_[leaf];
        continue;
      }
      ir::Node node = traced.graph[id];
      for (ir::NodeId& operand : node.operands) operand = ids[operand];
      ids[id] = add(std::move(node), traced.sites[id]);
    }
    for (const ir::NodeId id : traced.graph.outputs) recording_.graph.outputs.push_back(ids[id]);
    return std::move(recording_);
  }

 private:
  ir::NodeId add(ir::Node node, const Site& site) {
    node.origin = ir::kNoNode;
    recording_.graph.lines.push_back(line_of(site.location));
    recording_.names.emplace_back(site.name);
    recording_.sites.push_back(site);
    return recording_.graph.add(std::move(node));
  }

  void add_leaf(const Tensor& leaf, ir::Op op, ir::Dims attributes) {
    const Node& node = node_of(leaf);
    leaf_ids_[&node] = add({.op = op,
                            .type = {to_ir(node.dtype), dims(node.shape)},
                            .attributes = std::move(attributes)},
                           node.site);
  }

  void add_parameter(const Tensor& leaf) {
    add_leaf(leaf, ir::Op::kParameter, {recording_.graph.size(), ir::kMaxAlignment, 0});
  }

  // A generator that did not outlive the function starts afresh in each call, so it is frozen.
  void add_draws(const TracedDraws::Entry& entry) {
    const int64_t slot = std::ssize(recording_.graph.scalars);
    recording_.graph.scalars.push_back(*entry.counter);
    add_leaf(entry.first, ir::Op::kScalar, {slot});
    if (entry.counter.use_count() > 1) {
      recording_.draws.push_back({.counter = entry.counter, .slot = slot, .count = entry.count});
    }
  }

  Recording recording_;
  absl::flat_hash_map<const Node*, ir::NodeId> leaf_ids_;
};

}  // namespace

Recording record_function(const std::function<Tensors(const Tensors&)>& f,
                          const Tensors& examples) {
  if (!f) fail("the function is empty");
  Tensors inputs;
  for (const Tensor& example : examples) {
    check_same_device(examples[0], example);
    inputs.push_back(placeholder(example.dtype(), example.shape(), example.device()));
  }
  const TracedDraws draws;
  const Tensors outputs = Call::outside([&] { return f(inputs); });
  if (outputs.empty()) fail("the function returns no tensor");
  if (!inputs.empty()) check_same_device(inputs[0], outputs[0]);
  return Recorder(inputs, outputs[0].device()).finish(trace_to_leaves(outputs), draws);
}

Tensors retrace(const Recording& recording, const Tensors& parameters, Device device) {
  const ir::Graph& graph = recording.graph;
  absl::flat_hash_map<int64_t, Tensor> first_streams;
  for (const Recording::Draws& draws : recording.draws) {
    first_streams[draws.slot] = take_streams(draws.counter, draws.count, device);
  }
  Tensors values = parameters;
  for (ir::NodeId id = recording.parameter_count(); id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    const Shape shape = make_shape(node.type.shape);
    if (node.op == ir::Op::kScalar && first_streams.contains(node.attributes[0])) {
      values.push_back(broadcast(first_streams[node.attributes[0]], shape));
      continue;
    }
    ir::Dims attributes = node.attributes;
    for (size_t i = 0; i < attributes.size(); ++i) {
      if (names_slot(node.op, attributes, i)) {
        attributes[i] = static_cast<int64_t>(graph.scalars[attributes[i]]);
      }
    }
    Tensors operands;
    for (const ir::NodeId operand : node.operands) operands.push_back(values[operand]);
    const Site site = recording.sites.empty() ? Call::site() : recording.sites[id];
    values.push_back(Call::outside([&] {
      const Call call(site.name, site.location);
      return record(node.op, from_ir(node.type.dtype), shape, device, absl::MakeSpan(operands),
                    attributes);
    }));
  }
  Tensors outputs;
  for (const ir::NodeId output : graph.outputs) outputs.push_back(values[output]);
  return outputs;
}

}  // namespace braze::frontend
