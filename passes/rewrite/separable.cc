#include "passes/rewrite/separable.h"

#include <algorithm>
#include <ranges>

#include "ir/attributes.h"
#include "ir/views.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/followed_axis.h"
#include "passes/rewrite/simplify.h"
#include "passes/route/match.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

constexpr size_t kLongestChain = 64;

bool is_unary(const Node& node) {
  return kind(node.op) == ir::OpKind::kElementwise && !node.operands.empty() &&
         std::ranges::count(node.operands, node.operands[0]) == std::ssize(node.operands);
}

struct Link {
  NodeId node;
  int64_t axis;
};

// From the reduction's operand up to the value whose axis is best reduced instead. Empty if that
// saves too little.
std::vector<Link> chain_of(const ir::Graph& graph, const Node& reduction, int64_t axis,
                           int64_t least_saved) {
  std::vector<Link> chain = {{reduction.operands[0], axis}};
  const auto size_of = [&](const Link& link) { return graph[link.node].type.size(); };
  int64_t terms = size_of(chain[0]);
  bool has_function = false;
  while (chain.size() < kLongestChain) {
    const Node& node = graph[chain.back().node];
    const bool reduces = node.op == combining_op(reduction) && !has_function;
    has_function |= is_unary(node);
    if (!reduces && !is_unary(node) && !is_strided_view(node.op)) break;
    const auto axes = std::views::iota(0, graph[node.operands[0]].type.rank());
    const auto from = std::ranges::find(
        axes, chain.back().axis, [&](int each) { return followed_axis(graph, node, 0, each); });
    if (from == axes.end()) break;
    chain.push_back({node.operands[0], *from});
    if (reduces) terms = size_of(chain.back());
  }
  // The reductions of the chain have to come after the new one.
  auto first = chain.begin();
  for (auto link = chain.begin(); link + 1 != chain.end(); ++link) {
    if (graph[link->node].op == combining_op(reduction)) first = link + 1;
  }
  chain.erase(std::ranges::min_element(first, chain.end(), {}, size_of) + 1, chain.end());
  const int64_t taps = graph[chain[0].node].type.shape[axis];
  const int64_t repeats = terms / std::max<int64_t>(size_of(chain.back()), 1);
  if (repeats < 2 || (taps - 1) * repeats - taps < least_saved) chain.clear();
  return chain;
}

// Gives what replaces the start of the chain, whose axis then has one element.
NodeId reduce_first(Replacement& out, Op op, const std::vector<Link>& chain) {
  NodeId value = chain.back().node;
  const auto links = chain | std::views::reverse | std::views::drop(1);
  for (const Link& link : links) {
    Node node = out.graph()[link.node];
    if (!is_unary(node)) continue;
    node.type.shape = out.type(value).shape;
    std::ranges::fill(node.operands, value);
    value = out.add(std::move(node));
  }
  ir::Type reduced = out.type(value);
  reduced.shape[chain.back().axis] = 1;
  value = out.add({op, reduced, {value}, {chain.back().axis}});
  for (const Link& link : links) {
    Node node = out.graph()[link.node];
    if (is_unary(node)) continue;
    node.type.dtype = reduced.dtype;
    node.type.shape[link.axis] = 1;
    node.operands = {value};
    value = out.add(std::move(node));
  }
  return value;
}

NodeId separate(Replacement& out, const Node& node, int64_t least_saved) {
  if (!is_separable(node)) return out.add(node);
  Node rest = node;
  rest.op = combining_op(node);
  for (const int64_t axis : ir::reduced_axes(node)) {
    const std::vector<Link> chain = chain_of(out.graph(), rest, axis, least_saved);
    if (!chain.empty()) rest.operands[0] = reduce_first(out, rest.op, chain);
  }
  if (rest.operands == node.operands) return out.add(node);
  const NodeId result = out.add(std::move(rest));
  if (node.op != Op::kMean) return result;
  const auto count = static_cast<double>(ir::reduced_length(out.graph(), node));
  return out.elementwise(Op::kDivide, {result, out.constant(count, node.type)});
}

}  // namespace

bool is_separable(const Node& node) {
  return node.op == Op::kMax || node.op == Op::kMin ||
         ((node.op == Op::kSum || node.op == Op::kMean) && !ir::is_narrow_float(node.type.dtype));
}

Op combining_op(const Node& reduction) {
  return reduction.op == Op::kMean ? Op::kSum : reduction.op;
}

ir::Graph separate_window_reductions(ir::Graph graph, const ir::Target& target) {
  const int64_t least = target.tuning->fusion.least_separated_terms;
  const auto gains = [&](const Node& node) {
    return is_separable(node) && std::ranges::any_of(ir::reduced_axes(node), [&](int64_t axis) {
             return !chain_of(graph, node, axis, least).empty();
           });
  };
  if (std::ranges::none_of(graph.nodes, gains)) return graph;
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    Replacement out(rewriter, id);
    rewriter.replace(id, separate(out, rewriter.translate(id), least));
  }
  return remove_dead_nodes(simplify(std::move(rewriter).finish()));
}

}  // namespace braze::passes
