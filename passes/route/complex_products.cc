// (a + ib)(c + id) arrives as ac - bd and ad + bc. Both ways to join them do the same arithmetic.
//
// Along the depth: the left operand's pairs are a real matrix [m, 2k]. Each element of the right
// one becomes the block [[c, d], [-d, c]] of a matrix [2k, 2n], and the product is the result's
// pairs.
//
// Along the sides: a matrix [2m, k] holds a and b, and one of [k, 2n] holds c and d. Their product
// holds the four, which the next kernel combines.
#include "passes/route/complex_products.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "ir/attributes.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/formula.h"
#include "passes/route/products.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::NodeId;
using ir::Op;

using PartIds = std::array<NodeId, 2>;  // the real part, and the imaginary one

struct ComplexProduct {
  NodeId ac;
  NodeId bd;
  PartIds left;
  PartIds right;
  PartIds result;
};

// Of the products whose real part is `id`.
std::optional<ComplexProduct> find_complex_product(const ir::Graph& graph, const Readers& readers,
                                                   NodeId id) {
  const ir::Node& real = graph[id];
  const auto is_own_product = [&](NodeId term) {
    return graph[term].op == Op::kMatmul && readers.of(term).size() == 1;
  };
  if (real.op != Op::kSubtract || !std::ranges::all_of(real.operands, is_own_product))
    return std::nullopt;
  const ir::Node& ac = graph[real.operands[0]];
  const ir::Node& bd = graph[real.operands[1]];
  const auto multiplies = [&](NodeId term, const ir::Node& left, const ir::Node& right) {
    return term < graph.size() && is_own_product(term) && graph[term].attributes == ac.attributes &&
           graph[term].operands[0] == left.operands[0] &&
           graph[term].operands[1] == right.operands[1];
  };
  if (bd.attributes != ac.attributes) return std::nullopt;
  for (const NodeId ad : readers.of(bd.operands[1])) {
    if (!multiplies(ad, ac, bd) || readers.of(ad)[0] == graph.size()) continue;
    const NodeId imaginary = readers.of(ad)[0];
    const ir::Node& sum = graph[imaginary];
    if (sum.op == Op::kAdd && sum.operands[0] == ad && multiplies(sum.operands[1], bd, ac)) {
      return ComplexProduct{.ac = real.operands[0],
                            .bd = real.operands[1],
                            .left = {ac.operands[0], bd.operands[0]},
                            .right = {ac.operands[1], bd.operands[1]},
                            .result = {id, imaginary}};
    }
  }
  return std::nullopt;
}

bool gains_by_joining(const ir::Graph& graph, const ComplexProduct& product,
                      const ir::Target& target) {
  const ir::Node& ac = graph[product.ac];
  if (!ir::is_wide_float(ac.type.dtype) || half_of_operands(graph, ac) ||
      ac.type.rank() + 2 > ir::kMaxRank || !is_worth_a_call(graph, ac, target) ||
      !is_worth_a_call(graph, graph[product.bd], target))
    return false;
  // Four small products share one launch, and fill the device better than one does.
  const int64_t depth = graph[product.left[0]].type.shape.back();
  if (target.libraries.calls_are_launches &&
      4 * ac.type.size() <= target.tuning->products.largest_small_step / depth)
    return false;
  const auto size = [&](NodeId part) { return distinct_elements(deepest_view(graph, part)); };
  // A part that is stored by itself would need a copy, which four products do without.
  return std::ranges::none_of(
      size(product.left[0]) > size(product.right[0]) ? product.left : product.right,
      [&](NodeId part) { return is_stored_anyway(graph[deepest_view(graph, part).base]); });
}

Dims with_matrices(Dims shape, int64_t rows, int64_t columns) {
  shape[shape.size() - 2] = rows;
  shape.back() = columns;
  return shape;
}

// An operand's parts without the repeats of a batch, and as they lie in memory.
class ComplexMatrices {
 public:
  ComplexMatrices(Replacement& out, PartIds ids) : out_(out), shape_(out.type(ids[0]).shape) {
    const int axis = static_cast<int>(shape_.size()) - 2;
    const Dims strides = deepest_view(out.graph(), ids[0]).layout.strides;
    is_transposed_ = strides[axis] == 1 && strides[axis + 1] > 1;
    const PartIds distinct = {out.drop_repeats(ids[0], axis), out.drop_repeats(ids[1], axis)};
    ids_ = out.type(distinct[0]) == out.type(distinct[1]) ? distinct : ids;
  }

  [[nodiscard]] bool is_transposed() const { return is_transposed_; }
  [[nodiscard]] int64_t size() const { return out_.type(ids_[0]).size(); }

  // Both parts, with twice the rows or twice the columns. They alternate if that is the axis along
  // which memory is dense, and otherwise follow each other.
  [[nodiscard]] NodeId doubled(bool along_rows) const {
    const ComplexFormula parts = stored_parts();
    return for_each_batch(
        as_stored(along_rows == is_transposed_ ? side_by_side(parts) : one_above_other(parts)));
  }

  [[nodiscard]] NodeId as_rows_of_pairs() const {
    return for_each_batch(side_by_side({{out_, ids_[0]}, {out_, ids_[1]}}));
  }

  [[nodiscard]] NodeId as_blocks() const {
    const auto [c, d] = stored_parts();
    const Dims shape = c.shape();
    const Formula lines = concat(side_by_side({c, is_transposed_ ? -d : d}),
                                 side_by_side({is_transposed_ ? d : -d, c}), /*axis_from_end=*/1);
    return for_each_batch(as_stored(
        lines.reshaped(with_matrices(shape, 2 * shape[shape.size() - 2], 2 * shape.back()))));
  }

 private:
  [[nodiscard]] Formula as_stored(const Formula& x) const {
    return is_transposed_ ? Formula(out_, out_.transpose(x.id())) : x;
  }

  [[nodiscard]] ComplexFormula stored_parts() const {
    return {as_stored({out_, ids_[0]}), as_stored({out_, ids_[1]})};
  }

  [[nodiscard]] NodeId for_each_batch(const Formula& x) const {
    const Dims own = x.shape();
    return x.broadcast(with_matrices(shape_, own[own.size() - 2], own.back())).id();
  }

  static Formula concat(const Formula& a, const Formula& b, int axis_from_end) {
    ir::Type type = a.type();
    const int axis = type.rank() - axis_from_end;
    type.shape[axis] *= 2;
    return a.make({Op::kConcat, type, {a.id(), b.id()}, {axis}});
  }

  static Formula one_above_other(const ComplexFormula& parts) {
    return concat(parts.real, parts.imaginary, /*axis_from_end=*/2);
  }

  // The pairs of which `part` is all of one side, in order. Else no node.
  [[nodiscard]] NodeId pairs_behind(const Formula& part, int which) const {
    const StridedView view = deepest_view(out_.graph(), part.id());
    const ir::Node& base = out_.graph()[view.base];
    const bool is_side =
        base.op == Op::kPart && ir::which_part(base) == which && view.is_whole(out_.graph());
    return is_side ? base.operands[0] : ir::kNoNode;
  }

  [[nodiscard]] Formula side_by_side(const ComplexFormula& parts) const {
    Dims shape = parts.real.shape();
    shape.back() *= 2;
    const NodeId pairs = pairs_behind(parts.real, 0);
    const bool are_stored = pairs != ir::kNoNode && pairs == pairs_behind(parts.imaginary, 1);
    return (are_stored ? Formula(out_, pairs) : parts.pairs()).reshaped(shape);
  }

  Replacement& out_;
  Dims shape_;
  PartIds ids_;
  bool is_transposed_;
};

// One of the two parts along an axis of a product whose operand was doubled.
Formula one_part_of(const Formula& x, int axis, bool alternate, int which) {
  Dims shape = x.shape();
  const int64_t extent = shape[axis] /= 2;
  if (!alternate) return x.window(axis, which * extent, (which + 1) * extent);
  Dims split = shape;
  split.insert(split.begin() + axis + 1, 2);
  if (axis + 1 == std::ssize(shape)) return x.reshaped(split).part(which);
  return x.reshaped(split).window(axis + 1, which, which + 1).reshaped(shape);
}

bool moves_less_along_depth(const ComplexMatrices& left, const ComplexMatrices& right,
                            int64_t results) {
  // The reals that are written and read again for each complex element. Blocks also count their
  // slower kernel.
  constexpr int64_t kCopy = 4;
  constexpr int64_t kFourProducts = 8;
  constexpr int64_t kBlocks = 10;
  const int64_t left_copy = kCopy * left.size();
  return kBlocks * right.size() + (left.is_transposed() ? left_copy : 0) <
         kFourProducts * results + (left.is_transposed() ? 0 : left_copy);
}

ComplexFormula as_one_product(Replacement& out, ir::Node matmul, const ComplexMatrices& left,
                              const ComplexMatrices& right) {
  const int axis = matmul.type.rank() - 2;
  Dims pairs = matmul.type.shape;
  pairs.push_back(2);
  const bool along_depth = moves_less_along_depth(left, right, matmul.type.size());
  matmul.type.shape.back() *= 2;
  if (along_depth) {
    matmul.operands = {left.as_rows_of_pairs(), right.as_blocks()};
    return ComplexFormula::of_pairs(Formula(out, out.add(matmul)).reshaped(pairs));
  }
  matmul.type.shape[axis] *= 2;
  matmul.operands = {left.doubled(/*along_rows=*/true), right.doubled(/*along_rows=*/false)};
  const Formula all(out, out.add(matmul));
  const auto term = [&](int of_left, int of_right) {
    return one_part_of(one_part_of(all, axis, left.is_transposed(), of_left), axis + 1,
                       !right.is_transposed(), of_right);
  };
  return {term(0, 0) - term(1, 1), term(0, 1) + term(1, 0)};
}

}  // namespace

ir::Graph join_complex_products(ir::Graph graph, const Machine& machine) {
  if (machine.is_memory_limited) return graph;
  const Readers readers(graph);
  std::map<NodeId, ComplexProduct> products;  // by the earlier part of the result
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<ComplexProduct> product = find_complex_product(graph, readers, id);
    if (product && gains_by_joining(graph, *product, machine.target))
      products.emplace(std::ranges::min(product->result), *product);
  }
  if (products.empty()) return graph;
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto found = products.find(id); found != products.end()) {
      const auto& [ac, bd, left, right, result] = found->second;
      Replacement out(rewriter, id);
      const ComplexMatrices of_left(out, {rewriter[left[0]], rewriter[left[1]]});
      const ComplexMatrices of_right(out, {rewriter[right[0]], rewriter[right[1]]});
      const ComplexFormula joined = as_one_product(out, graph[ac], of_left, of_right);
      rewriter.replace(result[0], joined.real.id());
      rewriter.replace(result[1], joined.imaginary.id());
    } else if (rewriter[id] == ir::kNoNode) {
      rewriter.copy(id);
    }
  }
  return remove_dead_nodes(std::move(rewriter).finish());
}

}  // namespace braze::passes
