#include "passes/rewrite/channels_last.h"

#include <algorithm>
#include <numeric>

#include "ir/attributes.h"
#include "ir/views.h"
#include "passes/rewrite/permutations.h"
#include "passes/rewrite/simplify.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::Node;
using ir::NodeId;
using ir::Op;

// The permutation that moves the last axis to the second place.
Dims channels_second(int rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return axes;
}

// With fewer axes it is any transpose, which other patterns look for.
bool shows_channels_second(const Node& node) {
  return node.op == Op::kPermute && node.type.rank() > 3 &&
         ir::permutation(node) == channels_second(node.type.rank());
}

}  // namespace

ir::Graph keep_channels_last(ir::Graph graph) {
  const auto views_product = [&](const Node& node) {
    return shows_channels_second(node) &&
           graph[ir::behind_reshapes(graph, node.operands[0])].op == Op::kMatmul;
  };
  if (std::ranges::none_of(graph.nodes, views_product)) return graph;
  ir::Rewriter rewriter(graph);
  std::vector<bool> is_moved(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node node = rewriter.translate(id);
    const bool follows =
        kind(node.op) == ir::OpKind::kElementwise &&
        std::ranges::any_of(graph[id].operands, [&](NodeId operand) { return is_moved[operand]; });
    is_moved[id] = follows || views_product(graph[id]);
    if (!follows) {
      rewriter.copy(id);
      continue;
    }
    Replacement out(rewriter, id);
    rewriter.replace(id, compute_beneath(out, node, channels_second(node.type.rank())));
  }
  return simplify(std::move(rewriter).finish());
}

}  // namespace braze::passes
