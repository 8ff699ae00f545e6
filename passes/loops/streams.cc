// The second half of passes/loops/step_graph.h: store-to-load forwarding within and across steps.
// Afterwards no load of the kernel sees one of its stores, so loads can be made steps ahead.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>

#include "ir/attributes.h"
#include "passes/loops/step_graph.h"
#include "passes/rewrite/dead_code.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::kNoNode;
using ir::Node;
using ir::NodeId;
using ir::Op;

constexpr Obstacle kUnclearRead =
    "it reads a tensor that it writes step by step, other than at whole steps from there";

// One axis of a window in the first step.
struct Interval {
  int64_t first;
  int64_t stride;
  int64_t length;
  int64_t step;

  [[nodiscard]] int64_t span() const { return (length - 1) * std::abs(step) + 1; }
  [[nodiscard]] bool stays_clear_of(const Interval& other) const {
    return stride == other.stride &&
           (first + span() <= other.first || other.first + other.span() <= first);
  }
  // Both advance, each in the gaps that the other leaves, as the even and the odd rows do.
  [[nodiscard]] bool interleaves_with(const Interval& other) const {
    if (stride == 0 || stride != other.stride) return false;
    const int64_t distance = ir::floor_mod(other.first - first, std::abs(stride));
    return span() <= distance && distance + other.span() <= std::abs(stride);
  }
};
using Box = absl::InlinedVector<Interval, 4>;

enum class When : uint8_t { kInOneStep, kEver };

bool are_disjoint(const Box& a, const Box& b, When when) {
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis].stays_clear_of(b[axis]) && (when == When::kInOneStep || a[axis].stride == 0)) {
      return true;
    }
    if (a[axis].interleaves_with(b[axis])) return true;
  }
  return false;
}

// The number of steps after which `read` is where `written` is now.
std::optional<int64_t> steps_behind(const Box& read, const Box& written) {
  std::optional<int64_t> steps;
  for (size_t axis = 0; axis < read.size(); ++axis) {
    const Interval& a = read[axis];
    const Interval& b = written[axis];
    if (a.stride != b.stride || a.length != b.length || a.step != b.step) return {};
    if (!steps && a.stride != 0) steps = (b.first - a.first) / a.stride;
    if (b.first - a.first != steps.value_or(0) * a.stride) return {};
  }
  return steps;
}

class Forwarding {
 public:
  Forwarding(int states, StepGraph& step)
      : states_(states),
        step_(step),
        old_(std::move(step.graph)),
        graph_(step.graph),
        state_of_(old_.size(), -1),
        writes_(states) {
    graph_ = {.scalars = old_.scalars, .lines = old_.lines, .sources = old_.sources};
  }

  Obstacle run() {
    for (int state = 0; state < states_; ++state) {
      if (const Obstacle obstacle = find_writes(state); !obstacle.empty()) return obstacle;
    }
    for (NodeId id = 0; id < old_.size(); ++id) {
      ids_.push_back(translate(id));
      if (ids_.back() == kNoNode) return kUnclearRead;
    }
    for (int state = 0; state < states_; ++state) {
      if (!writes_[state].empty()) continue;
      const NodeId next = old_.outputs[state];
      if (state_of_[next] >= 0) return kUnclearRead;
      const NodeId increment = increment_of(old_, next, state);
      step_.kernel.carried.push_back(
          {.value = ids_[parameter(state)],
           .initial = ids_[old_.outputs[states_ + state]],
           .next = ids_[next],
           .result = state,
           .increment = increment == kNoNode ? kNoNode : ids_[increment]});
    }
    if (!carry_earlier_windows()) return kUnclearRead;
    for (ir::LoopKernel::Stream& stream : step_.kernel.streams) stream.update = ids_[stream.update];
    if (std::ssize(old_.outputs) > 3 * states_) step_.kernel.count = ids_[old_.outputs.back()];
    drop_dead_nodes();
    return {};
  }

 private:
  [[nodiscard]] NodeId parameter(int state) const { return old_.outputs[2 * states_ + state]; }

  [[nodiscard]] Box box_of(NodeId id) const {
    const Node& node = old_[id];
    const ir::Dims& shape = (node.op == Op::kSlice ? node : old_[node.operands[1]]).type.shape;
    Box box;
    for (int axis = 0; axis < node.type.rank(); ++axis) {
      const auto [slot, multiple, step] = ir::window_axis(node, axis);
      const bool moves = slot != ir::kNoSlot;
      box.push_back({.first = moves ? static_cast<int64_t>(old_.scalars[slot]) : 0,
                     .stride = moves ? step_.kernel.strides[slot] : 0,
                     .length = shape[axis],
                     .step = shape[axis] > 1 ? step : 1});
    }
    return box;
  }

  // A stream's next value is a chain of advancing updates of its last one.
  Obstacle find_writes(int state) {
    std::vector<NodeId> chain;  // the latest first
    NodeId id = old_.outputs[state];
    for (; old_[id].op == Op::kUpdate && step_.advances(old_[id]); id = old_[id].operands[0]) {
      chain.push_back(id);
    }
    if (chain.empty() || id != parameter(state)) return {};
    state_of_[id] = state;
    for (const NodeId update : chain) {
      state_of_[update] = state;
      const Box box = box_of(update);
      bool is_dead = false;
      bool is_apart = std::ranges::any_of(
          box, [](const Interval& axis) { return std::abs(axis.stride) >= axis.span(); });
      for (const int stream : writes_[state]) {
        const Box later = box_of(step_.kernel.streams[stream].update);
        is_dead |= steps_behind(box, later) == 0;
        is_apart &= are_disjoint(box, later, When::kEver);
      }
      if (is_dead) continue;
      if (!is_apart) return "its steps write windows that overlap";
      writes_[state].push_back(static_cast<int>(step_.kernel.streams.size()));
      step_.kernel.streams.push_back({.update = update, .result = state});
    }
    return {};
  }

  NodeId copy(NodeId id) {
    Node node = old_[id];
    for (NodeId& operand : node.operands) operand = ids_[operand];
    // Earlier updates are dead, or are streams of their own.
    if (!node.operands.empty() && state_of_[old_[id].operands[0]] >= 0) {
      node.operands[0] = ids_[parameter(state_of_[old_[id].operands[0]])];
    }
    return graph_.add(std::move(node));
  }

  NodeId translate(NodeId id) {
    const Node& node = old_[id];
    const bool is_write = state_of_[id] >= 0;
    if (node.op == Op::kSlice && state_of_[node.operands[0]] >= 0) return read(id);
    for (size_t i = is_write ? 1 : 0; i < node.operands.size(); ++i) {
      if (state_of_[node.operands[i]] >= 0) return kNoNode;
    }
    return copy(id);
  }

  NodeId read(NodeId id) {
    const Box box = box_of(id);
    NodeId version = old_[id].operands[0];
    for (; old_[version].op == Op::kUpdate; version = old_[version].operands[0]) {
      if (steps_behind(box, box_of(version)) == 0) return ids_[old_[version].operands[1]];
      if (!are_disjoint(box, box_of(version), When::kInOneStep)) return kNoNode;
    }
    for (const int stream : writes_[state_of_[version]]) {
      const Box written = box_of(step_.kernel.streams[stream].update);
      if (are_disjoint(box, written, When::kEver)) continue;
      const std::optional<int64_t> steps = steps_behind(box, written);
      if (!steps) return kNoNode;
      if (*steps > 0) return earlier_window(id, stream, *steps);
      step_.reads_ahead.push_back({copy(id), stream});
      return step_.reads_ahead.back().node;
    }
    return copy(id);
  }

  NodeId earlier_window(NodeId slice, int stream, int64_t steps) {
    const auto [entry, is_new] = earlier_.try_emplace({stream, steps});
    if (is_new) {
      const int number = step_.operands + static_cast<int>(earlier_.size());
      entry->second = {.value = graph_.add(ir::parameter(old_[slice].type, {.number = number})),
                       .initial = copy(slice)};
    }
    return entry->second.value;
  }

  // The window of two steps ago is handed on by that of one step ago, which has to be read too.
  bool carry_earlier_windows() {
    for (auto& [key, carried] : earlier_) {
      const auto [stream, steps] = key;
      const auto nearer = earlier_.find({stream, steps - 1});
      if (steps > 1 && nearer == earlier_.end()) return false;
      carried.next = steps > 1 ? nearer->second.value
                               : ids_[old_[step_.kernel.streams[stream].update].operands[1]];
      step_.kernel.carried.push_back(carried);
    }
    return true;
  }

  void drop_dead_nodes() {
    std::vector<NodeId*> names = {&step_.kernel.count};
    for (ir::LoopKernel::Carried& carried : step_.kernel.carried) {
      names.insert(names.end(),
                   {&carried.value, &carried.initial, &carried.next, &carried.increment});
    }
    for (ir::LoopKernel::Stream& stream : step_.kernel.streams) names.push_back(&stream.update);
    for (StepGraph::ReadAhead& ahead : step_.reads_ahead) names.push_back(&ahead.node);
    std::erase_if(names, [](const NodeId* id) { return *id == kNoNode; });
    for (const NodeId* id : names) graph_.outputs.push_back(*id);
    graph_ = remove_dead_nodes(graph_);
    graph_.fixed_slots = old_.fixed_slots;
    for (size_t i = 0; i < names.size(); ++i) *names[i] = graph_.outputs[i];
  }

  int states_;
  StepGraph& step_;
  const Graph old_;
  Graph& graph_;
  std::vector<NodeId> ids_;
  std::vector<int> state_of_;             // of each version of a stream's tensor, else negative
  std::vector<std::vector<int>> writes_;  // by state: its streams
  std::map<std::pair<int, int64_t>, ir::LoopKernel::Carried> earlier_;  // by stream and steps
};

}  // namespace

Obstacle find_streams(int states, StepGraph& step) { return Forwarding(states, step).run(); }

}  // namespace braze::passes
