#include "passes/loops/starts.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "ir/attributes.h"
#include "ir/library/loop.h"
#include "ir/rewriter.h"
#include "passes/loops/step_graph.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

// Positions from `begin` up to `end` of one axis, with all of the others.
struct Overwritten {
  int axis = -1;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t slot = ir::kNoSlot;  // of the step's graph
};

std::optional<Overwritten> overwritten_by(const StepGraph& step, int number) {
  if (std::ranges::count(step.reads_ahead, number, &StepGraph::ReadAhead::stream) > 0) return {};
  const auto& streams = step.kernel.streams;
  if (std::ranges::count(streams, streams[number].result, &ir::LoopKernel::Stream::result) > 1)
    return {};
  const Node& update = step.graph[streams[number].update];
  const ir::Dims& window = step.graph[update.operands[1]].type.shape;
  Overwritten part;
  for (int axis = 0; axis < update.type.rank(); ++axis) {
    if (window[axis] == update.type.shape[axis]) continue;
    const auto [slot, multiple, spacing] = ir::window_axis(update, axis);
    if (part.axis >= 0 || slot == ir::kNoSlot || (window[axis] > 1 && std::abs(spacing) != 1))
      return {};
    const int64_t stride = step.kernel.strides[slot];
    if (std::abs(stride) != window[axis]) return {};
    const auto first = static_cast<int64_t>(step.graph.scalars[slot]);
    const int64_t begin = std::min(first, first + (step.known_count - 1) * stride);
    part = {axis, begin, begin + step.known_count * window[axis], slot};
  }
  if (part.axis < 0 || 2 * (part.end - part.begin) < update.type.shape[part.axis]) return {};
  return part;
}

class StartNarrowing {
 public:
  StartNarrowing(Graph& graph, const ir::Target& target)
      : graph_(graph), target_(target), uses_(graph.size()) {
    for (const Node& node : graph.nodes) {
      for (const NodeId operand : node.operands) ++uses_[operand];
    }
    for (const NodeId output : graph.outputs) ++uses_[output];
  }

  void run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op == Op::kRepeat && ir::has_known_count(graph_, graph_[id])) find_starts(id);
    }
    if (starts_.empty()) return;
    ir::Rewriter rewriter(graph_);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      Node node = rewriter.translate(id);
      for (const Start& start : starts_[id]) {
        NodeId& base = node.operands[start.operand];
        base = assemble_rest(base, start.part, id, rewriter);
      }
      rewriter.replace(id, std::move(node));
    }
    graph_ = std::move(rewriter).finish();
  }

 private:
  struct Start {
    int operand = 0;
    Overwritten part;
  };

  // The node and its operand at which the state starts, behind the updates that only it needs.
  // Nothing unless all of it would have to be written there.
  [[nodiscard]] std::optional<std::pair<NodeId, int>> origin_of(NodeId loop, int state) const {
    std::pair<NodeId, int> use = {loop, state};
    NodeId id = graph_[loop].operands[state];
    for (; graph_[id].op == Op::kUpdate && uses_[id] == 1; id = graph_[id].operands[0])
      use = {id, 0};
    const Node& base = graph_[id];
    const bool is_written = base.op == Op::kConstant || base.op == Op::kScalar ||
                            (base.op == Op::kParameter && !ir::parameter_info(base).donated);
    return is_written && base.type.bytes() >= target_.tuning->loops.least_narrowed_bytes
               ? std::optional(use)
               : std::nullopt;
  }

  void find_starts(NodeId id) {
    const int states = ir::state_count(graph_[id]);
    bool may_gain = false;
    for (int state = 0; state < states; ++state) may_gain |= origin_of(id, state).has_value();
    StepGraph step;
    if (!may_gain || !find_advancing_windows(graph_, graph_[id], target_, step).empty() ||
        !find_streams(states, step).empty() || step.known_count < 1) {
      return;
    }
    for (int number = 0; number < std::ssize(step.kernel.streams); ++number) {
      const auto use = origin_of(id, step.kernel.streams[number].result);
      const std::optional<Overwritten> part = overwritten_by(step, number);
      if (!use || !part) continue;
      starts_[use->first].push_back({use->second, *part});
      graph_.guards.insert(graph_.guards.end(), step.guards.begin(), step.guards.end());
      if (const int64_t slot = step.slots[part->slot]; slot != ir::kNoSlot)
        graph_.guards.push_back({.slot = static_cast<int>(slot), .bits = graph_.scalars[slot]});
    }
  }

  // A plan has no slots of its own, so the tail is the head of the reversed tensor.
  static NodeId assemble_rest(NodeId base, const Overwritten& part, NodeId origin,
                              ir::Rewriter& rewriter) {
    const Node whole = rewriter.result()[base];
    const int64_t extent = whole.type.shape[part.axis];
    const auto with_length = [&](int64_t length) {
      ir::Type type = whole.type;
      type.shape[part.axis] = length;
      return type;
    };
    const auto head = [&](NodeId of, int64_t length, int64_t step) {
      if (whole.op != Op::kParameter)
        return rewriter.add(origin, {whole.op, with_length(length), {}, whole.attributes});
      Node slice{Op::kSlice, with_length(length), {of}};
      for (int axis = 0; axis < whole.type.rank(); ++axis)
        ir::WindowAxis{.step = axis == part.axis ? step : 1}.append_to(slice.attributes);
      return rewriter.add(origin, std::move(slice));
    };
    Node assembled{Op::kAssemble, whole.type};
    const auto add_piece = [&](NodeId value, int64_t start) {
      assembled.operands.push_back(
          rewriter.add(origin, {Op::kPiece, whole.type, {value}, {part.axis, start}}));
    };
    if (part.begin > 0) add_piece(head(base, part.begin, 1), 0);
    add_piece(rewriter.add(origin, {Op::kUndefined, with_length(part.end - part.begin)}),
              part.begin);
    if (const int64_t tail = extent - part.end; tail > 0)
      add_piece(head(head(head(base, extent, -1), tail, 1), tail, -1), part.end);
    return rewriter.add(origin, std::move(assembled));
  }

  Graph& graph_;
  const ir::Target& target_;
  std::vector<int> uses_;
  absl::flat_hash_map<NodeId, std::vector<Start>> starts_;  // by the node that has the operand
};

}  // namespace

Graph narrow_loop_starts(Graph graph, const ir::Target& target) {
  if (std::ranges::count(graph.nodes, Op::kRepeat, &Node::op) > 0)
    StartNarrowing(graph, target).run();
  return graph;
}

}  // namespace braze::passes
