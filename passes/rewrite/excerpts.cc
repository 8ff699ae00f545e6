#include "passes/rewrite/excerpts.h"

#include <algorithm>
#include <map>

#include "ir/attributes.h"
#include "ir/dependencies.h"
#include "passes/rewrite/cse.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/followed_axis.h"
#include "passes/rewrite/simplify.h"
#include "passes/route/match.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::OpKind;

// With more than this fraction of a value needed, several narrow calls lose to one whole.
constexpr float kSmallFraction = 0.125;
// One narrow call only has to save enough to be worth reading a view.
constexpr float kSmallSoleFraction = 0.75;
// Bounds the recursion.
constexpr int kLongestNarrowedChain = 64;

// What is taken of one axis: a window, or the positions in a vector of the new graph.
struct Taken {
  int64_t extent = 0;
  ir::WindowAxis window;
  NodeId positions = ir::kNoNode;

  [[nodiscard]] auto key() const {
    return std::tuple(extent, window.slot, window.multiple, window.step, positions);
  }
  bool operator<(const Taken& other) const { return key() < other.key(); }
  [[nodiscard]] bool is_all_of(int64_t whole) const { return key() == Taken{whole}.key(); }
};
using Excerpt = std::vector<Taken>;

bool is_stored_whole(Op op) {
  return op == Op::kMatmul || ir::is_sort(op) || kind(op) == OpKind::kReduction ||
         kind(op) == OpKind::kScan;
}

bool lets_excerpts_through(const Node& node) {
  const bool is_plain_view =
      kind(node.op) == OpKind::kView && node.op != Op::kUpdate && node.op != Op::kGather;
  return is_stored_whole(node.op) || kind(node.op) == OpKind::kElementwise || is_plain_view;
}

// For each node, the length of the chain from it to a large value that would be stored for the sake
// of a small part, or 0 if there is none.
std::vector<int> find_wasteful(const Graph& graph, const ir::Target& target) {
  std::vector<float> needed(graph.size());
  for (const NodeId output : graph.outputs) needed[output] = 1;
  // The one slice through which all of a node's readers are reached, or else the graph's size.
  std::vector<NodeId> slices(graph.size(), ir::kNoNode);
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const NodeId slice = node.op == Op::kSlice && needed[id] == 1                   ? id
                         : lets_excerpts_through(node) && slices[id] != ir::kNoNode ? slices[id]
                                                                                    : graph.size();
    for (const NodeId operand : node.operands) {
      slices[operand] =
          slices[operand] == ir::kNoNode || slices[operand] == slice ? slice : graph.size();
      // An operand that turns out to be needed whole is left as it is.
      const Op like = lets_excerpts_through(node) && node.op != Op::kSlice ? Op::kAdd : node.op;
      needed[operand] = ir::needed_of_operand(needed[operand], like, needed[id], node.type.size(),
                                              graph[operand].type.size());
    }
  }
  std::vector<int> chains(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool has_one_slice = slices[id] != graph.size();
    if (needed[id] > (has_one_slice ? kSmallSoleFraction : kSmallFraction) ||
        !lets_excerpts_through(node))
      continue;
    int64_t bytes = node.type.bytes();
    for (const NodeId operand : node.operands) {
      if (chains[operand] > 0) chains[id] = std::max(chains[id], chains[operand] + 1);
      if (kind(node.op) == OpKind::kReduction) bytes = graph[operand].type.bytes();
    }
    if (is_stored_whole(node.op) && bytes > target.tuning->fusion.large_value)
      chains[id] = std::max(chains[id], 1);
    if (chains[id] > kLongestNarrowedChain) chains[id] = 0;
  }
  return chains;
}

// Rewrites one slice or gather.
class Narrowing {
 public:
  Narrowing(const Graph& graph, const std::vector<int>& wasteful, ir::Rewriter& rewriter, NodeId id)
      : graph_(graph), wasteful_(wasteful), rewriter_(rewriter), out_(rewriter, id), id_(id) {}

  // No node if the gather takes more than whole slices along one axis.
  NodeId run() {
    const Node& node = graph_[id_];
    Excerpt excerpt = whole(node.operands[0]);
    if (node.op == Op::kSlice) {
      for (int axis = 0; axis < node.type.rank(); ++axis) excerpt[axis] = window_of(node, axis);
    } else if (!read_gather(node, excerpt)) {
      return ir::kNoNode;
    }
    return out_.reshape(narrow(node.operands[0], excerpt), node.type.shape);
  }

 private:
  [[nodiscard]] Excerpt whole(NodeId old) const {
    Excerpt excerpt;
    for (const int64_t extent : graph_[old].type.shape) excerpt.push_back({extent});
    return excerpt;
  }

  // The axes of the indices stand in the place of the indexed one.
  bool read_gather(const Node& node, Excerpt& excerpt) {
    if (ir::indexed_axis_count(node) != 1) return false;
    const Dims& sources = ir::axis_sources(node);
    const int64_t indexed = std::ranges::find(sources, ir::kIndexed) - sources.begin();
    const int64_t index_rank = node.type.rank() + 1 - std::ssize(sources);
    const Dims strides = deepest_view(graph_, node.operands[1]).layout.strides;
    Node positions{Op::kSlice,
                   graph_[node.operands[1]].type,
                   {rewriter_[node.operands[1]]},
                   ir::leading_window(node.type.rank())};
    for (int64_t axis = 0; axis < std::ssize(sources); ++axis) {
      if (axis == indexed) continue;
      const int64_t own = axis < indexed ? axis : axis + index_rank - 1;
      if (sources[axis] != own || strides[own] != 0 || node.type.shape[own] != excerpt[axis].extent)
        return false;
      positions.type.shape[own] = 1;
    }
    const int64_t count = positions.type.size();
    excerpt[indexed] = {.extent = count,
                        .positions = out_.reshape(out_.add(std::move(positions)), {count})};
    return true;
  }

  NodeId take(NodeId value, const Excerpt& excerpt) {
    for (size_t axis = 0; axis < excerpt.size(); ++axis) {
      const Taken& taken = excerpt[axis];
      Node part{Op::kSlice, out_.type(value), {value}};
      if (taken.is_all_of(part.type.shape[axis])) continue;
      part.type.shape[axis] = taken.extent;
      for (size_t other = 0; other < excerpt.size(); ++other) {
        if (taken.positions == ir::kNoNode) {
          (other == axis ? taken.window : ir::WindowAxis()).append_to(part.attributes);
        } else {
          part.attributes.push_back(other == axis ? ir::kIndexed : static_cast<int64_t>(other));
        }
      }
      if (taken.positions != ir::kNoNode) {
        Dims along(excerpt.size(), 1);
        along[axis] = taken.extent;
        part.op = Op::kGather;
        part.operands.push_back(
            out_.broadcast(out_.reshape(taken.positions, along), part.type.shape));
      }
      value = out_.add(std::move(part));
    }
    return value;
  }

  // An axis that is taken whole may still state its alignment.
  static Taken window_of(const Node& slice, int64_t axis) {
    Taken taken = {slice.type.shape[axis], ir::window_axis(slice, static_cast<int>(axis))};
    if (taken.window.slot == ir::kNoSlot) taken.window.multiple = 1;
    return taken;
  }

  NodeId narrow(NodeId old, const Excerpt& excerpt) {
    if (const auto known = narrowed_.find({old, excerpt}); known != narrowed_.end())
      return known->second;
    Node node = graph_[old];
    // An axis that no operand follows is computed whole, and taken afterwards.
    Excerpt inner = whole(old);
    Excerpt outer = excerpt;
    for (size_t side = 0; wasteful_[old] > 0 && side < node.operands.size(); ++side) {
      const NodeId operand = graph_[old].operands[side];
      Excerpt part = whole(operand);
      for (int64_t axis = 0; axis < std::ssize(part); ++axis) {
        const int64_t own = followed_axis(graph_, graph_[old], side, axis);
        if (own < 0 && node.op == Op::kSlice) part[axis] = window_of(node, axis);
        if (own < 0) continue;
        part[axis] = inner[own] = excerpt[own];
        outer[own] = {excerpt[own].extent};
      }
      node.operands[side] = narrow(operand, part);
    }
    for (size_t axis = 0; axis < inner.size(); ++axis) node.type.shape[axis] = inner[axis].extent;
    if (node.op == Op::kSlice) node.attributes = ir::leading_window(node.type.rank());
    const NodeId value = wasteful_[old] > 0 ? out_.add(std::move(node)) : rewriter_[old];
    return narrowed_[{old, excerpt}] = take(value, outer);
  }

  const Graph& graph_;
  const std::vector<int>& wasteful_;
  ir::Rewriter& rewriter_;
  Replacement out_;
  NodeId id_;
  std::map<std::pair<NodeId, Excerpt>, NodeId> narrowed_;
};

}  // namespace

Graph narrow_to_excerpts(Graph graph, const ir::Target& target) {
  const std::vector<int> wasteful = find_wasteful(graph, target);
  if (std::ranges::count(wasteful, 0) == graph.size()) return graph;
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool takes_part =
        (node.op == Op::kSlice || node.op == Op::kGather) && wasteful[node.operands[0]] > 0;
    const NodeId narrowed =
        takes_part ? Narrowing(graph, wasteful, rewriter, id).run() : ir::kNoNode;
    narrowed == ir::kNoNode ? rewriter.copy(id) : rewriter.replace(id, narrowed);
  }
  return remove_dead_nodes(
      merge_common_nodes(simplify(remove_dead_nodes(std::move(rewriter).finish()))));
}

}  // namespace braze::passes
