// The first half of passes/loops/step_graph.h: numbers that are known for every step.
#include <algorithm>
#include <numeric>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "ir/library/loop.h"
#include "passes/loops/step_graph.h"
#include "passes/rewrite/cse.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/simplify.h"
#include "passes/route/products.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::kNoSlot;
using ir::Node;
using ir::NodeId;
using ir::Op;

bool is_uniform_source(const Node& node) {
  return node.op == Op::kScalar || node.op == Op::kConstant || node.op == Op::kUndefined;
}

// Every element is first + stride * step, as long as these slots keep their values.
struct Affine {
  int64_t first = 0;
  int64_t stride = 0;
  absl::InlinedVector<int64_t, 4> slots;
};

std::optional<Affine> combine(Op op, const Affine& a, const Affine& b) {
  constexpr int64_t kLargest = int64_t{1} << 31;  // so that nothing here overflows
  constexpr size_t kMostSlots = 16;
  const auto is_small = [](const Affine& x) {
    return x.first > -kLargest && x.first < kLargest && x.stride > -kLargest && x.stride < kLargest;
  };
  if (!is_small(a) || !is_small(b) || a.slots.size() + b.slots.size() > kMostSlots) return {};
  Affine result = a;
  result.slots.insert(result.slots.end(), b.slots.begin(), b.slots.end());
  if (op == Op::kMultiply) {
    if (a.stride != 0 && b.stride != 0) return {};
    result.first = a.first * b.first;
    result.stride = a.first * b.stride + a.stride * b.first;
  } else {
    result.first += op == Op::kAdd ? b.first : -b.first;
    result.stride += op == Op::kAdd ? b.stride : -b.stride;
  }
  return result;
}

class Advancing {
 public:
  Advancing(const Graph& outer, const Node& loop, const Graph& body, StepGraph& step)
      : outer_(outer),
        loop_(loop),
        body_(body),
        step_(step),
        graph_(step.graph),
        states_(ir::state_count(loop)),
        is_rolled_(ir::callee(outer, loop).is_rolled) {
    graph_ = {.lines = body.lines, .sources = body.sources};
    const std::vector<int64_t>& strides = ir::callee(outer, loop).strides;
    for (size_t slot = 0; slot < body.scalars.size(); ++slot) {
      add_slot(ir::call_attributes(loop).slots[slot], body.scalars[slot],
               strides.empty() ? 0 : strides[slot]);
    }
  }

  void run() {
    const NodeId count =
        loop_.op == Op::kRepeat ? operand(ir::parameter_count(loop_)) : ir::kNoNode;
    if (ir::has_known_count(outer_, loop_)) count_ = affine_of(count);
    step_.known_count = count_ ? std::max<int64_t>(count_->first, 0) : -1;
    std::vector<NodeId> first;
    for (int number = 0; number < ir::parameter_count(loop_); ++number) {
      if (number < states_) first.push_back(operand(number));
      parameters_.push_back(number < states_ ? state(number, first.back()) : operand(number));
    }
    std::vector<NodeId> ids;
    for (Node node : body_.nodes) {
      for (NodeId& id : node.operands) id = ids[id];
      ids.push_back(node.op == Op::kParameter ? parameters_[ir::parameter_info(node).number]
                                              : convert(std::move(node)));
    }
    for (const NodeId next : body_.outputs) graph_.outputs.push_back(ids[next]);
    graph_.outputs.insert(graph_.outputs.end(), first.begin(), first.end());
    graph_.outputs.insert(graph_.outputs.end(), parameters_.begin(), parameters_.begin() + states_);
    if (count != ir::kNoNode) graph_.outputs.push_back(count);
  }

 private:
  int64_t add_slot(int64_t outer, ir::Bits value, int64_t stride = 0) {
    step_.slots.push_back(outer);
    step_.kernel.strides.push_back(stride);
    graph_.fixed_slots.push_back(false);
    graph_.scalars.push_back(value);
    return std::ssize(graph_.scalars) - 1;
  }

  void pin(int64_t slot) {
    if (step_.slots[slot] == kNoSlot) return;
    step_.guards.push_back(
        {.slot = static_cast<int>(step_.slots[slot]), .bits = graph_.scalars[slot]});
  }

  // Keeps the difference between two slots.
  void tie(int64_t slot, int64_t other) {
    if (step_.slots[slot] == step_.slots[other]) return;
    step_.guards.push_back({.slot = static_cast<int>(step_.slots[slot]),
                            .other_slot = static_cast<int>(step_.slots[other]),
                            .bits = graph_.scalars[slot] - graph_.scalars[other]});
  }

  NodeId add(Node node) {
    const bool is_state =
        std::ranges::any_of(node.operands, [&](NodeId id) { return is_state_[id]; });
    if (node.op == Op::kSlice || node.op == Op::kUpdate || node.op == Op::kRoll) {
      ir::for_each_slot(node.op, node.attributes,
                        [&](int64_t& slot) { slot = shared_slot(slot, is_state); });
    }
    is_state_.push_back(is_state);
    if (node.origin == ir::kNoNode) node.origin = body_[body_.outputs[0]].origin;
    const NodeId id = graph_.add(std::move(node));
    affine_.push_back(affine_of(id));
    return id;
  }

  // The analyses compare the places at which the state is read and written, so those are held to
  // what they are now. Where a capture is read may differ from run to run.
  int64_t shared_slot(int64_t slot, bool moves_state) {
    const int64_t stride = step_.kernel.strides[slot];
    if (stride == 0 && !moves_state) return slot;
    const int64_t same = by_value_.try_emplace({graph_.scalars[slot], stride}, slot).first->second;
    if (stride == 0) {
      pin(slot);
      graph_.fixed_slots[same] = true;
      return same;
    }
    tie(slot, same);
    if (moves_state) tie(same, by_stride_.try_emplace(stride, same).first->second);
    return same;
  }

  // The loop's operand, which need not be in memory if its elements are all alike.
  NodeId operand(int number) {
    const Node& node = outer_[loop_.operands[number]];
    if (!is_uniform_source(node)) return parameter(number);
    Node source{.op = node.op, .type = node.type, .attributes = node.attributes};
    if (node.op == Op::kUndefined) source = {Op::kConstant, node.type, {}, {0}};
    if (node.op == Op::kScalar) {
      source.attributes = {add_slot(ir::scalar_slot(node), outer_.scalars[ir::scalar_slot(node)])};
    }
    return add(std::move(source));
  }

  NodeId parameter(int number) {
    const NodeId id = loop_.operands[number];
    return add(ir::parameter(outer_[id].type,
                             {.number = number, .alignment = ir::alignment_of(outer_, id)}));
  }

  NodeId state(int number, NodeId first) {
    const NodeId id = graph_[first].op == Op::kParameter ? first : parameter(number);
    is_state_[id] = true;
    const NodeId increment = increment_of(body_, body_.outputs[number], number);
    if (increment == ir::kNoNode || !affine_[first]) return id;
    const std::optional<Affine> by = affine_[add(body_[increment])];
    if (!by) return id;
    affine_[id] = combine(Op::kAdd, *affine_[first], {.stride = by->first, .slots = by->slots});
    return id;
  }

  [[nodiscard]] std::optional<Affine> affine_of(NodeId id) const {
    const Node& node = graph_[id];
    if (node.type.dtype != ir::DType::kI64) return {};
    if (node.op == Op::kConstant) return Affine{static_cast<int64_t>(ir::constant_bits(node))};
    if (node.op == Op::kScalar) {
      const int64_t slot = ir::scalar_slot(node);
      return Affine{static_cast<int64_t>(graph_.scalars[slot]), 0, {slot}};
    }
    if (node.operands.empty() || !std::ranges::all_of(node.operands, [&](NodeId operand) {
          return affine_[operand].has_value();
        })) {
      return {};
    }
    const Affine& a = *affine_[node.operands[0]];
    if (node.op == Op::kReshape || node.op == Op::kBroadcast) return a;
    if (node.op == Op::kNegate) return combine(Op::kSubtract, {}, a);
    if (node.op != Op::kAdd && node.op != Op::kSubtract && node.op != Op::kMultiply) return {};
    return combine(node.op, a, *affine_[node.operands[1]]);
  }

  // The index without its wrapping, if it is in range and on one side of 0 in every step.
  [[nodiscard]] std::optional<Affine> position(NodeId index, int64_t extent) const {
    if (!affine_[index]) return {};
    const std::optional<Affine> steps = combine(Op::kMultiply, {affine_[index]->stride}, *count_);
    std::optional<Affine> result = combine(Op::kAdd, *affine_[index], {});
    if (!steps || !result) return {};
    if (result->first < 0) result->first += extent;
    const int64_t last = result->first + steps->first - result->stride;
    const auto [low, high] = std::minmax(result->first, last);
    return low >= 0 && high < extent ? result : std::nullopt;
  }

  struct Window {
    ir::Dims shape;
    ir::Dims attributes;
  };

  // What a gather or a scatter reaches, if each of its indices is one affine number.
  std::optional<Window> window_of(const Node& node, const ir::Type& points, size_t next_index) {
    const ir::Dims& whole = graph_[node.operands[0]].type.shape;
    Window window;
    std::vector<std::optional<Affine>> positions;
    int64_t last_source = -1;
    for (size_t axis = 0; axis < whole.size(); ++axis) {
      const int64_t source = ir::axis_sources(node)[axis];
      const bool is_indexed = source == ir::kIndexed;
      positions.push_back(is_indexed ? position(node.operands[next_index++], whole[axis])
                                     : std::nullopt);
      if (is_indexed ? !positions.back() : source <= std::exchange(last_source, source)) return {};
      window.shape.push_back(is_indexed ? 1 : points.shape[source]);
    }
    if (ir::product(window.shape) != points.size()) return {};
    for (const int64_t slot : count_->slots) pin(slot);
    for (const std::optional<Affine>& at : positions) {
      ir::WindowAxis axis;
      if (at) {
        for (const int64_t slot : at->slots) pin(slot);
        axis.slot = add_slot(kNoSlot, at->first, at->stride);
      }
      axis.append_to(window.attributes);
    }
    return window;
  }

  NodeId convert(Node node) {
    const bool reads = node.op == Op::kGather;
    if ((!reads && node.op != Op::kScatterSet) || is_rolled_ || step_.known_count < 1) {
      return add(std::move(node));
    }
    const ir::Type points = reads ? node.type : graph_[node.operands[1]].type;
    const std::optional<Window> window = window_of(node, points, reads ? 1 : 2);
    if (!window) return add(std::move(node));
    const ir::Type part{points.dtype, window->shape};
    if (reads) {
      const NodeId slice =
          add({Op::kSlice, part, {node.operands[0]}, window->attributes, node.origin});
      return add({Op::kReshape, points, {slice}, {}, node.origin});
    }
    const NodeId value = add({Op::kReshape, part, {node.operands[1]}, {}, node.origin});
    return add(
        {Op::kUpdate, node.type, {node.operands[0], value}, window->attributes, node.origin});
  }

  const Graph& outer_;
  const Node& loop_;
  const Graph& body_;
  StepGraph& step_;
  Graph& graph_;
  int states_;
  bool is_rolled_;
  std::optional<Affine> count_;
  std::vector<NodeId> parameters_;
  std::vector<bool> is_state_;  // by node: it depends on the state
  std::vector<std::optional<Affine>> affine_;
  absl::flat_hash_map<std::pair<ir::Bits, int64_t>, int64_t> by_value_;  // and stride
  absl::flat_hash_map<int64_t, int64_t> by_stride_;
};

Obstacle obstacle_in(const Node& node) {
  if (ir::is_loop(node.op)) return "it holds another loop or a branch";
  const ir::OpKind sort = ir::kind(node.op);
  if (node.op == Op::kExchange) return "it holds a collective";
  if (node.op == Op::kFft || sort == ir::OpKind::kPairs) return "it holds a Fourier transform";
  if (node.op == Op::kSegmentSum || sort == ir::OpKind::kRangeSum)
    return "it holds a sum of segments";
  if (sort == ir::OpKind::kLibrary || sort == ir::OpKind::kContraction)
    return "it holds a product, a sort or another library call";
  if (sort == ir::OpKind::kScan) return "it holds a cumulative sum or product";
  if (sort == ir::OpKind::kScatter) return "it writes at places that are not known in advance";
  return {};
}

}  // namespace

bool StepGraph::advances(const Node& node) const {
  bool result = false;
  ir::for_each_slot(node.op, node.attributes,
                    [&](int64_t slot) { result |= kernel.strides[slot] != 0; });
  return result;
}

NodeId increment_of(const Graph& body, NodeId next, int state) {
  const Node& node = body[next];
  if (node.op != Op::kAdd || node.type.size() != 1 || !ir::is_integer(node.type.dtype)) {
    return ir::kNoNode;
  }
  for (const int side : {0, 1}) {
    const Node& counter = body[node.operands[side]];
    const Node& other = body[node.operands[1 - side]];
    if (counter.op == Op::kParameter && ir::parameter_info(counter).number == state &&
        (other.op == Op::kScalar || other.op == Op::kConstant)) {
      return node.operands[1 - side];
    }
  }
  return ir::kNoNode;
}

Obstacle find_advancing_windows(const Graph& outer, const Node& loop, const ir::Target& target,
                                StepGraph& step) {
  if (ir::callee(outer, loop).inlined_size > target.tuning->loops.max_work)
    return "its body is too large";
  const Graph body = remove_dead_nodes(simplify(
      write_short_products_as_sums(simplify(ir::inline_calls(ir::body_of(outer, loop))), target)));
  for (const Node& node : body.nodes) {
    if (node.op != Op::kScatterSet && !obstacle_in(node).empty()) return obstacle_in(node);
  }
  step.operands = static_cast<int>(loop.operands.size());
  Advancing(outer, loop, body, step).run();

  // Slots that are equal in the first step may differ later, so merging must not see their values.
  std::vector<ir::Bits> values(step.graph.scalars.size());
  std::iota(values.begin(), values.end(), 0);
  std::swap(values, step.graph.scalars);
  std::vector<bool> fixed = std::exchange(step.graph.fixed_slots, {});
  step.graph = remove_dead_nodes(merge_common_nodes(simplify(step.graph)));
  step.graph.scalars = std::move(values);
  step.graph.fixed_slots = std::move(fixed);
  for (const Node& node : step.graph.nodes) {
    if (!obstacle_in(node).empty()) return obstacle_in(node);
  }
  return {};
}

}  // namespace braze::passes
