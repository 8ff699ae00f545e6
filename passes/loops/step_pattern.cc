#include "passes/loops/step_pattern.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"

namespace braze::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

constexpr std::string_view kOtherTensors =
    "The steps of this loop are not rolled into one kernel, because they read different tensors.";
constexpr std::string_view kOtherNumbers =
    "The steps of this loop are not rolled into one kernel, because a number changes from step to "
    "step, and is not an integer that grows evenly.";
constexpr std::string_view kValuesKept =
    "The steps of this loop are not rolled into one kernel, because values from within it are "
    "needed afterwards.";

bool is_made_up(const Node& node) { return node.operands.empty() && node.op != Op::kParameter; }

}  // namespace

StepPattern::StepPattern(const ir::Graph& graph, const Repeats& repeats,
                         const std::vector<int>& last_readers, Stretch stretch)
    : graph_(graph), repeats_(repeats), stretch_(stretch), uses_(stretch.period) {
  for (int offset = 0; offset < stretch.period; ++offset) {
    for (size_t i = 0; i < graph[at(1, offset)].operands.size(); ++i) {
      uses_[offset].push_back(classify(offset, i));
    }
  }
  int step = 0;
  while (step < stretch.count && (why_cut_ = check_step(step)).empty()) ++step;
  stretch_.count = step;
  cut_at_escapes(last_readers);
}

int StepPattern::best_start(const ir::Graph& graph, const Repeats& repeats,
                            const Stretch& stretch) {
  const int period = stretch.period;
  const int first = stretch.start + period;  // the second step has a whole one before it
  std::map<int, int> last_readers;
  for (int position = first; position < first + 2 * period; ++position) {
    for (const NodeId operand : graph[repeats.operations[position]].operands) {
      if (repeats.positions[operand] >= stretch.start)
        last_readers[repeats.positions[operand]] = position;
    }
  }
  std::vector<double> changes(period + 1);
  for (const auto& [position, reader] : last_readers) {
    const ir::Node& node = graph[repeats.operations[position]];
    // A view is a poor state: it is smaller than the tensor that it keeps alive, or it is a copy.
    const double weight =
        static_cast<double>(node.type.bytes()) * (ir::is_read_in_place(node.op) ? 2 : 1) + 1;
    changes[std::clamp(position + 1 - first, 0, period)] += weight;
    changes[std::clamp(reader + 1 - first, 0, period)] -= weight;
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return static_cast<int>(std::min_element(changes.begin(), changes.end() - 1) - changes.begin());
}

StepPattern::Use StepPattern::classify(int offset, size_t i) const {
  const NodeId id = operand(1, offset, i);
  const int position = repeats_.positions[id] - stretch_.start;
  if (is_made_up(graph_[id])) return {Use::Kind::kSource};
  if (repeats_.positions[id] < stretch_.start) return {Use::Kind::kInvariant};
  return {position < stretch_.period ? Use::Kind::kCarried : Use::Kind::kOwn,
          position % stretch_.period};
}

std::string_view StepPattern::check_slots(int step, NodeId first, NodeId second, NodeId own) const {
  const Node& node = graph_[own];
  const bool may_grow = node.op == Op::kSlice || node.op == Op::kUpdate ||
                        (node.op == Op::kScalar && ir::is_integer(node.type.dtype));
  for (size_t i = 0; i < node.attributes.size(); ++i) {
    if (!ir::names_slot(node.op, node.attributes, i)) {
      if (node.attributes[i] != graph_[first].attributes[i]) return kOtherNumbers;
      continue;
    }
    const auto value = [&](NodeId id) { return graph_.scalars[graph_[id].attributes[i]]; };
    const ir::Bits stride = may_grow ? value(second) - value(first) : 0;
    if (value(own) != value(first) + step * stride) return kOtherNumbers;
  }
  return {};
}

std::string_view StepPattern::check_use(int step, int offset, size_t i) {
  const Use use = uses_[offset][i];
  const NodeId id = operand(step, offset, i);
  const NodeId model = operand(1, offset, i);
  bool fits = false;
  switch (use.kind) {
    case Use::Kind::kOwn:
      fits = id == at(step, use.offset);
      break;
    case Use::Kind::kCarried:
      fits = step > 0 ? id == at(step - 1, use.offset)
                      : repeats_.positions[id] < stretch_.start &&
                            graph_[id].type == graph_[model].type &&
                            initial_.try_emplace(use.offset, id).first->second == id;
      break;
    case Use::Kind::kInvariant:
      fits = id == model;
      break;
    case Use::Kind::kSource:
      if (graph_[id].op != graph_[model].op || graph_[id].type != graph_[model].type) break;
      return check_slots(step, operand(0, offset, i), model, id);
  }
  return fits ? "" : kOtherTensors;
}

std::string_view StepPattern::check_step(int step) {
  for (int offset = 0; offset < stretch_.period; ++offset) {
    std::string_view why = check_slots(step, at(0, offset), at(1, offset), at(step, offset));
    for (size_t i = 0; why.empty() && i < uses_[offset].size(); ++i)
      why = check_use(step, offset, i);
    if (!why.empty()) return why;
  }
  return {};
}

// Only the carried values of the last step are results.
void StepPattern::cut_at_escapes(const std::vector<int>& last_readers) {
  for (bool is_cut = true; is_cut && stretch_.count > 0;) {
    is_cut = false;
    for (int position = stretch_.start; !is_cut && position < stretch_.end(); ++position) {
      const int step = (position - stretch_.start) / stretch_.period;
      const bool is_carried = initial_.contains((position - stretch_.start) % stretch_.period);
      const int count = is_carried ? step + 1 : step;
      is_cut =
          last_readers[repeats_.operations[position]] >= stretch_.end() && count < stretch_.count;
      if (is_cut) stretch_.count = count;
    }
    if (is_cut && why_cut_.empty()) why_cut_ = kValuesKept;
  }
}

// Makes the body from the first step.
class StepPattern::Roller {
 public:
  explicit Roller(const StepPattern& pattern)
      : pattern_(pattern), graph_(pattern.graph_), body_(rolled_.function.body) {
    rolled_.function.name = "loop";
    rolled_.function.is_rolled = true;
  }

  Rolled run() && {
    absl::flat_hash_map<int, NodeId> carried;
    for (const auto& [offset, initial] : pattern_.initial_) {
      carried[offset] = add_state(graph_[initial].type, initial);
      rolled_.last_values.push_back(pattern_.at(pattern_.stretch_.count - 1, offset));
    }
    std::vector<NodeId> own;
    for (int offset = 0; offset < pattern_.stretch_.period; ++offset) {
      Node node = with_slots([&](int step) { return pattern_.at(step, offset); });
      for (size_t i = 0; i < node.operands.size(); ++i) {
        const Use use = pattern_.uses_[offset][i];
        node.operands[i] = use.kind == Use::Kind::kOwn       ? own[use.offset]
                           : use.kind == Use::Kind::kCarried ? carried[use.offset]
                           : use.kind == Use::Kind::kSource  ? source(offset, i)
                                                             : capture(node.operands[i]);
      }
      ir::adopt_callee(node, graph_, body_);
      own.push_back(body_.add(std::move(node)));
    }
    for (const auto& [offset, initial] : pattern_.initial_) body_.outputs.push_back(own[offset]);
    body_.outputs.insert(body_.outputs.end(), next_counters_.begin(), next_counters_.end());
    // The captures follow the state, whose size is known only now.
    for (const auto& [outer, parameter] : captures_) {
      body_.nodes[parameter].attributes[0] = std::ssize(rolled_.operands);
      rolled_.operands.push_back(outer);
    }
    rolled_.operands.push_back(ir::kNoNode);
    rolled_.sources.push_back({Op::kConstant, {ir::DType::kI64}, {}, {pattern_.stretch_.count}});
    return std::move(rolled_);
  }

 private:
  NodeId add(Node node) {
    node.origin = graph_[pattern_.at(0, 0)].origin;
    return body_.add(std::move(node));
  }

  NodeId add_state(const ir::Type& type, NodeId initial) {
    rolled_.state.push_back(type);
    rolled_.operands.push_back(initial);
    return add(ir::parameter(type, {.number = static_cast<int>(rolled_.state.size()) - 1}));
  }

  NodeId capture(NodeId outer) {
    const auto [entry, is_new] = captures_.try_emplace(outer);
    if (is_new) entry->second = add(ir::parameter(graph_[outer].type, {}));
    return entry->second;
  }

  // The first step's node, with slots of the body. Guards tie the later steps' slots to them.
  template <class NodeOfStep>
  Node with_slots(NodeOfStep node_of) {
    Node node = graph_[node_of(0)];
    for (size_t i = 0; i < node.attributes.size(); ++i) {
      if (!ir::names_slot(node.op, node.attributes, i)) continue;
      const auto slot_of = [&](int step) {
        return static_cast<int>(graph_[node_of(step)].attributes[i]);
      };
      const ir::Bits stride = graph_.scalars[slot_of(1)] - graph_.scalars[slot_of(0)];
      for (int step = 1; step < pattern_.stretch_.count; ++step) {
        if (slot_of(step) == slot_of(0)) continue;
        rolled_.guards.push_back(
            {.slot = slot_of(step), .other_slot = slot_of(0), .bits = step * stride});
      }
      node.attributes[i] = std::ssize(rolled_.slots);
      rolled_.slots.push_back(slot_of(0));
      rolled_.function.strides.push_back(static_cast<int64_t>(stride));
      body_.scalars.push_back(0);
    }
    return node;
  }

  // A scalar that grows becomes a counter.
  NodeId source(int offset, size_t i) {
    Node node = with_slots([&](int step) { return pattern_.operand(step, offset, i); });
    const int64_t stride =
        node.op == Op::kScalar ? std::exchange(rolled_.function.strides.back(), 0) : 0;
    if (stride == 0) return body_.add(std::move(node));
    const ir::Type one{node.type.dtype};
    rolled_.sources.push_back({Op::kScalar, one, {}, {rolled_.slots.back()}});
    const NodeId counter = add_state(one, ir::kNoNode);
    const auto increment = static_cast<int64_t>(ir::from_int(stride, one.dtype));
    next_counters_.push_back(
        add({Op::kAdd, one, {counter, add({Op::kConstant, one, {}, {increment}})}}));
    return add({Op::kBroadcast, node.type, {counter}});
  }

  const StepPattern& pattern_;
  const ir::Graph& graph_;
  Rolled rolled_;
  ir::Graph& body_;
  std::map<NodeId, NodeId> captures_;
  std::vector<NodeId> next_counters_;
};

StepPattern::Rolled StepPattern::roll() const { return Roller(*this).run(); }

}  // namespace braze::passes
