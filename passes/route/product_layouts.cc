#include "passes/route/product_layouts.h"

#include <algorithm>
#include <optional>

#include "ir/matrix.h"
#include "ir/views.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/formula.h"
#include "passes/route/products.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::NodeId;
using ir::Op;

// Whether `view` has the elements of the value beneath it, once that is seen in `shape` and then
// permuted by `axes`.
bool shows_permuted(const ir::Graph& graph, NodeId view, const Dims& shape, const Dims& axes) {
  ir::IndexPool pool;
  const ir::Coordinates at = ir::any_element(pool, shape);
  ir::Coordinates permuted_at;
  Dims permuted;
  for (const int64_t axis : axes) {
    permuted_at.push_back(at[axis]);
    permuted.push_back(shape[axis]);
  }
  const ir::Access element = beneath_views(
      pool, graph, view, ir::reshape(pool, permuted_at, permuted, graph[view].type.shape));
  return graph[element.node].type.size() == ir::product(shape) &&
         element.index == ir::flatten(pool, at, shape);
}

// An operand that lies in memory as [outer, depth, inner].
struct MiddleAxis {
  NodeId base;
  int64_t outer;
  int64_t depth;
  int64_t inner;
};

std::optional<MiddleAxis> find_middle_axis(const ir::Graph& graph, NodeId operand, bool is_left) {
  const ir::Type& type = graph[operand].type;
  const int axis = type.rank() - (is_left ? 1 : 2);
  ir::IndexPool pool;
  const ir::Coordinates at = ir::any_element(pool, type.shape);
  const ir::Access element = beneath_views(pool, graph, operand, at);
  const int64_t points = type.size() / type.shape[axis];
  const int64_t inner = pool.stride(element.index, at[axis]).value_or(0);
  if (inner <= 1 || inner >= points || points % inner != 0) return std::nullopt;
  const MiddleAxis found{element.node, points / inner, type.shape[axis], inner};
  const Dims axes = is_left ? Dims{0, 2, 1} : Dims{1, 0, 2};
  return shows_permuted(graph, operand, {found.outer, found.depth, inner}, axes)
             ? std::optional(found)
             : std::nullopt;
}

class ProductArranger {
 public:
  ProductArranger(const ir::Graph& graph, const ir::Target& target)
      : graph_(graph),
        target_(target),
        tuning_(target.tuning->products),
        readers_(graph),
        rewriter_(graph) {}

  ir::Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (rewriter_[id] != ir::kNoNode) continue;
      rewriter_.copy(id);
      if (graph_[id].op != Op::kMatmul || !is_worth_a_call(graph_, graph_[id], target_)) continue;
      if (!batch_over_outer_axes(id, /*is_left=*/true) &&
          !batch_over_outer_axes(id, /*is_left=*/false))
        exchange_operands(id);
    }
    return remove_dead_nodes(std::move(rewriter_).finish());
  }

 private:
  // The form in which the product's readers need it.
  [[nodiscard]] NodeId last_view(NodeId id) const {
    while (readers_.of(id).size() == 1) {
      const NodeId reader = readers_.of(id)[0];
      if (reader == graph_.size() ||
          (graph_[reader].op != Op::kReshape && graph_[reader].op != Op::kPermute))
        break;
      id = reader;
    }
    return id;
  }

  [[nodiscard]] bool has_halves(NodeId id) const {
    return half_of_operands(graph_, graph_[id]).has_value();
  }

  [[nodiscard]] bool suits_a_batch(NodeId id, const MiddleAxis& x, int64_t columns) const {
    const int64_t padding = ir::round_up(x.inner, tuning_.batch_tile_side) - x.inner;
    return x.inner >= tuning_.least_batch_side &&
           padding * columns <= tuning_.columns_per_copy * x.inner &&
           (!has_halves(id) || x.inner % ir::kChunkHalves == 0);
  }

  // The new product has the elements of `view`, in order.
  void replace(NodeId id, NodeId view, const Formula& left, const Formula& right) {
    ir::Type type{graph_[id].type.dtype, left.shape()};
    type.shape.back() = right.shape().back();
    const Formula product =
        left.make({Op::kMatmul, type, {left.id(), right.id()}, graph_[id].attributes});
    rewriter_.replace(view, product.reshaped(graph_[view].type.shape).id());
  }

  bool batch_over_outer_axes(NodeId id, bool is_left) {
    Replacement out(rewriter_, id);
    const ir::Node matmul = rewriter_.translate(id);
    const int batch_rank = matmul.type.rank() - 2;
    const NodeId operand = matmul.operands[is_left ? 0 : 1];
    const std::optional<MiddleAxis> x = find_middle_axis(out.graph(), operand, is_left);
    if (!x || (!is_left && batch_rank > 0)) return false;
    const int64_t columns = matmul.type.size() / x->outer / x->inner;
    NodeId matrix = out.drop_repeats(matmul.operands[is_left ? 1 : 0], batch_rank);
    if (out.type(matrix).size() != x->depth * columns || !suits_a_batch(id, *x, columns))
      return false;
    if (!is_left) matrix = out.transpose(matrix);

    const Formula shared = Formula(out, matrix).reshaped({1, x->depth, columns});
    const Formula slabs = Formula(out, x->base).reshaped({x->outer, x->depth, x->inner});
    const Dims traced =
        is_left ? Dims{x->outer, x->inner, columns} : Dims{columns, x->outer, x->inner};
    const NodeId view = last_view(id);
    if (shows_permuted(graph_, view, traced, is_left ? Dims{0, 2, 1} : Dims{1, 0, 2})) {
      replace(id, view, shared.permuted({0, 2, 1}).broadcast({x->outer, columns, x->depth}), slabs);
      return true;
    }
    // Generated products of halves read any view, but fold such a batch into rows again.
    if (has_halves(id) && target_.is_simt()) return false;
    const bool saves_copy = is_left ? matrix_operand(out.graph(), operand).base != x->base
                                    : shows_permuted(graph_, view, traced, {1, 2, 0});
    if (saves_copy) {
      replace(id, is_left ? id : view, slabs.permuted({0, 2, 1}),
              shared.broadcast({x->outer, x->depth, columns}));
    }
    return saves_copy;
  }

  // (a b)^T is b^T a^T. Halves stay, since generated products tell tokens and weights apart.
  void exchange_operands(NodeId id) {
    const ir::Type& type = graph_[id].type;
    const int64_t rows = type.shape[type.rank() - 2];
    const int64_t columns = type.shape.back();
    const NodeId view = last_view(id);
    if (view == id || has_halves(id) || std::min(rows, columns) < tuning_.least_batch_side ||
        !shows_permuted(graph_, view, {type.size() / rows / columns, rows, columns}, {0, 2, 1}))
      return;
    Replacement out(rewriter_, id);
    const ir::Node matmul = rewriter_.translate(id);
    const Formula left(out, out.transpose(matmul.operands[1]));
    replace(id, view, left, {out, out.transpose(matmul.operands[0])});
  }

  const ir::Graph& graph_;
  const ir::Target& target_;
  const ir::ProductTuning& tuning_;
  const Readers readers_;
  ir::Rewriter rewriter_;
};

}  // namespace

ir::Graph arrange_products(ir::Graph graph, const ir::Target& target) {
  if (std::ranges::count(graph.nodes, Op::kPermute, &ir::Node::op) == 0) return graph;
  return ProductArranger(graph, target).run();
}

}  // namespace braze::passes
