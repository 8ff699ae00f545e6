#include "ir/traffic.h"

#include <algorithm>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "ir/library/attention.h"
#include "ir/library/collective.h"
#include "ir/library/gemm.h"
#include "ir/library/loop.h"
#include "ir/loop_plan.h"
#include "ir/steps.h"

namespace braze::ir {
namespace {

// Whether the node changes a small part of its base, in the base's own memory.
bool changes_part_in_place(const Plan& plan, NodeId id) {
  const Node& node = plan.graph[id];
  if (kind(node.op) == OpKind::kScatter) return true;
  if (node.op != Op::kUpdate) return false;
  const Place& base = plan.places[node.operands[0]];
  const bool shares_memory =
      base.buffer == plan.places[id].buffer && base.offset == plan.places[id].offset;
  const auto copies_base = [id](const Step& step) {
    return step.kind == Step::Kind::kCopy && step.outputs[0] == id;
  };
  return plan.graph[node.operands[1]].type.size() * 2 < node.type.size() &&
         (shares_memory || std::ranges::any_of(plan.steps, copies_base));
}

// An axis of stride 0 repeats its elements.
int64_t elements_in_view(const Layout& layout, const Dims& shape) {
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (layout.strides[axis] != 0) count *= shape[axis];
  }
  return count;
}

// For each of the first operands of a library call, how many elements it reads.
Dims viewed_elements(const Node& node) {
  const Dims& shape = node.type.shape;
  if (node.op == Op::kGemm) {
    const Gemm gemm = Gemm::of(node);
    Dims counts = {elements_in_view(gemm.a, with_matrix(shape, shape[shape.size() - 2], gemm.k)),
                   elements_in_view(gemm.b, with_matrix(shape, gemm.k, shape.back()))};
    if (gemm.addend) counts.push_back(elements_in_view(*gemm.addend, shape));
    if (gemm.bias) counts.push_back(shape.back());
    return counts;
  }
  if (node.op != Op::kAttention) return {};
  const Attention call = Attention::of(node);
  return {elements_in_view(call.q, with_matrix(shape, shape[2], call.head_size)),
          elements_in_view(call.k, with_matrix(shape, call.keys, call.head_size)),
          elements_in_view(call.v, with_matrix(shape, call.keys, shape.back()))};
}

// Works back from what is written to the most elements of each value that this needs.
class TrafficCounter {
 public:
  TrafficCounter(const Graph& graph, absl::Span<const NodeId> nodes,
                 absl::Span<const NodeId> inputs)
      : graph_(graph), nodes_(nodes.begin(), nodes.end()), inputs_(inputs.begin(), inputs.end()) {}

  void write(NodeId id, bool in_place) {
    const Node& node = graph_[id];
    const NodeId part = node.op == Op::kPiece ? node.operands[0] : in_place ? node.operands[1] : id;
    if (in_place) in_place_.insert(id);
    need(id, graph_[part].type.size());
    if (!node.has_several_results()) traffic_.written += needed(id) * byte_size(node.type.dtype);
    for (const Type& type : node.results) traffic_.written += type.bytes();
  }

  Traffic finish() {
    for (const NodeId id : nodes_) need_operands(id);
    for (const NodeId id : inputs_) traffic_.read += needed(id) * byte_size(graph_[id].type.dtype);
    return traffic_;
  }

 private:
  // A stencil's slices overlap, so together they count no more than the box around them.
  struct Need {
    int64_t elements = 0;
    int64_t sliced = 0;
    Dims low;
    Dims high;
  };

  Need& need_of(NodeId id) {
    // A library call may name a reshape of its input.
    while (graph_[id].op == Op::kReshape && !nodes_.contains(id) && !inputs_.contains(id))
      id = graph_[id].operands[0];
    return needs_[id];
  }

  void need(NodeId id, int64_t count) {
    need_of(id).elements += std::min(count, graph_[id].type.size());
  }

  int64_t needed(NodeId id) {
    const Need& found = need_of(id);
    int64_t box = 1;
    for (size_t axis = 0; axis < found.low.size(); ++axis)
      box *= found.high[axis] - found.low[axis];
    return std::min(found.elements + std::min(found.sliced, box), graph_[id].type.size());
  }

  void need_window(const Node& slice, int64_t count) {
    Need& whole = needs_[slice.operands[0]];
    whole.sliced += count;
    whole.low.resize(slice.type.rank(), kMaxElements);
    whole.high.resize(slice.type.rank());
    for (int axis = 0; axis < slice.type.rank(); ++axis) {
      const WindowAxis window = window_axis(slice, axis);
      const int64_t low =
          window.slot == kNoSlot ? 0 : static_cast<int64_t>(graph_.scalars[window.slot]);
      whole.low[axis] = std::min(whole.low[axis], low);
      whole.high[axis] = std::max(whole.high[axis],
                                  low + (slice.type.shape[axis] - 1) * std::abs(window.step) + 1);
    }
  }

  void need_operands(NodeId id) {
    const Node& node = graph_[id];
    const int64_t count = needed(id);
    if (node.op == Op::kSlice) return need_window(node, count);
    const OpKind sort = kind(node.op);
    Dims counts = viewed_elements(node);
    if (sort == OpKind::kScatter) counts = {count};
    if (in_place_.contains(id) && (node.op == Op::kUpdate || node.op == Op::kScatterSet))
      counts = {0};
    const bool reads_all = sort == OpKind::kReduction || sort == OpKind::kScan ||
                           sort == OpKind::kScatter || sort == OpKind::kContraction ||
                           sort == OpKind::kLibrary || node.op == Op::kFourier ||
                           node.op == Op::kRangeSum;
    counts.resize(node.operands.size(), reads_all ? kMaxElements : count);
    for (size_t i = 0; i < counts.size(); ++i) need(node.operands[i], counts[i]);
  }

  const Graph& graph_;
  absl::btree_set<NodeId, std::greater<>> nodes_;  // readers first
  absl::flat_hash_set<NodeId> inputs_;
  absl::flat_hash_set<NodeId> in_place_;
  absl::flat_hash_map<NodeId, Need> needs_;
  Traffic traffic_;
};

}  // namespace

Traffic traffic_of(const Plan& plan, const Step& step) {
  if (step.kind == Step::Kind::kCopy)
    return {bytes_of(plan.graph, step.inputs), bytes_of(plan.graph, step.outputs)};
  if (step.kind == Step::Kind::kWait) return {};
  if (step.kind == Step::Kind::kExchange) {
    Traffic total;
    for (const NodeId id : step.nodes) {
      total.read += bytes_given(plan.graph, plan.graph[id]);
      total.written += bytes_taken(plan.graph[id]);
    }
    return total;
  }
  if (step.kind == Step::Kind::kLoop) {
    const Loop& loop = *loop_of(plan, step);
    const int64_t runs =
        ceil_div(counted_steps(plan.graph, plan.graph[loop.node]), loop.steps_per_run);
    Traffic total;
    for (const Step& inner : loop.body.steps) {
      const Traffic once = traffic_of(loop.body, inner);
      total.read += runs * once.read;
      total.written += runs * once.written;
    }
    return total;
  }
  if (step.loop_kernel != nullptr) {
    return {bytes_of(plan.graph, step.inputs), bytes_of(plan.graph, step.outputs)};
  }
  TrafficCounter counter(plan.graph, step.nodes, step.inputs);
  for (const NodeId id : step.outputs) counter.write(id, changes_part_in_place(plan, id));
  return counter.finish();
}

Traffic traffic_of_last_node(const Graph& graph) {
  std::vector<NodeId> nodes;
  std::vector<NodeId> inputs;
  for (NodeId id = 0; id < graph.size(); ++id)
    (graph[id].op == Op::kParameter ? inputs : nodes).push_back(id);
  TrafficCounter counter(graph, nodes, inputs);
  counter.write(graph.size() - 1, /*in_place=*/false);
  return counter.finish();
}

}  // namespace braze::ir
