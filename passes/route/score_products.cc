#include "passes/route/score_products.h"

#include <cmath>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_set.h"
#include "ir/attributes.h"
#include "ir/matrix.h"
#include "passes/route/generated_attention.h"
#include "passes/route/masks.h"
#include "passes/route/strided_view.h"
#include "passes/route/tile_table.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::DType;
using ir::NodeId;
using ir::Op;
using ir::ScoreProduct;

constexpr size_t kMostTermNodes = 256;

bool keeps_places(const ir::Node& node) {
  return kind(node.op) == ir::OpKind::kElementwise || node.op == Op::kReshape;
}

bool shows_state(const ir::Graph& graph, NodeId id, ir::SoftmaxState which) {
  while (is_strided_view(graph[id].op) || graph[id].op == Op::kCast) id = graph[id].operands[0];
  return graph[id].op == Op::kSoftmaxState &&
         graph[id].attributes[0] == static_cast<int64_t>(which);
}

// Of a node that shows the totals, in f32.
NodeId reciprocal_of_totals(Replacement& out, NodeId id) {
  ir::Node node = out.graph()[id];
  if (node.op == Op::kCast) return reciprocal_of_totals(out, node.operands[0]);
  node.type.dtype = DType::kF32;
  if (node.op == Op::kSoftmaxState) {
    node.attributes = {static_cast<int64_t>(ir::SoftmaxState::kReciprocalOfTotal)};
  } else {
    node.operands[0] = reciprocal_of_totals(out, node.operands[0]);
  }
  return out.add(std::move(node));
}

bool transposes(const ir::Node& node) {
  if (node.op != Op::kPermute || node.type.rank() < 2) return false;
  Dims order = ir::permutation(node);
  std::swap(order[order.size() - 2], order.back());
  return std::ranges::is_sorted(order);
}

// The dtype in which a product's operands would be multiplied.
DType dtype_of_operands(const ir::Graph& graph, const ir::Node& matmul) {
  return half_of_operands(graph, matmul).value_or(matmul.type.dtype);
}

// Tries one operand of a product as its terms. All nodes are of the new graph.
class ScoreProductMatch {
 public:
  ScoreProductMatch(Replacement& out, const ir::Node& matmul, const ir::Target& target)
      : out_(out),
        matmul_(matmul),
        target_(target),
        tuning_(target.tuning->matrices),
        dtype_(dtype_of_operands(out.graph(), matmul)) {}

  // No node if it does not fit. With the terms on the right, the transpose is computed.
  NodeId run(int side) && {
    NodeId terms = matmul_.operands[side];
    form_.is_transposed = side == 1;
    for (; graph()[terms].op == Op::kCast || transposes(graph()[terms]);
         terms = graph()[terms].operands[0]) {
      if (!ir::is_float(out_.type(terms).dtype) || ir::is_float8(out_.type(terms).dtype)) break;
      form_.is_transposed ^= graph()[terms].op == Op::kPermute;
    }
    const Dims given = out_.type(terms).shape;
    shape_ = given;
    if (!find_chain(terms)) {
      if (!sums_stacked_matrices(terms)) return ir::kNoNode;
      terms = graph()[terms].operands[0];
      shape_ = out_.type(terms).shape;
      if (!find_chain(terms)) return ir::kNoNode;
    }
    NodeId values = narrow(matmul_, 1 - side);
    if (side == 1) values = out_.transpose(values);
    const int64_t width = out_.type(values).shape.back();
    if (!choose_tiles(width)) return ir::kNoNode;
    if (shape_ != given)
      values = out_.reshape(values, ir::with_matrix(shape_, three_axes(shape_)[1], width));
    NodeId result = write(terms, values);
    if (shape_ != given) {
      const int64_t batches = three_axes(given)[0];
      result =
          out_.reshape(result, {batches, three_axes(shape_)[0] / batches, given.back(), width});
      result = out_.add(
          {Op::kSum, {matmul_.type.dtype, {batches, 1, given.back(), width}}, {result}, {1}});
      result = out_.reshape(result, ir::with_matrix(given, given.back(), width));
    }
    out_.guard(guards_);
    return side == 1 ? out_.transpose(result) : result;
  }

 private:
  // A bool of the scores' size, and the value that it has. No node stands for a causal mask.
  using Condition = std::pair<NodeId, bool>;
  using Conditions = absl::btree_set<Condition>;

  [[nodiscard]] const ir::Graph& graph() const { return out_.graph(); }
  [[nodiscard]] int64_t depth(NodeId matmul) const {
    return out_.type(graph()[matmul].operands[0]).shape.back();
  }
  [[nodiscard]] bool has_matrices(NodeId id) const {
    const Dims shape = out_.type(id).shape;
    return shape.size() >= 2 && three_axes(shape) == three_axes(shape_);
  }
  NodeId narrow(const ir::Node& matmul, int side) {
    const NodeId operand = matmul.operands[side];
    return matmul.type.dtype == dtype_ ? operand : out_.before_widening(operand);
  }

  // The gradient of keys that several heads share has those heads' rows in one matrix.
  [[nodiscard]] bool sums_stacked_matrices(NodeId terms) const {
    if (!form_.is_transposed || graph()[terms].op != Op::kReshape) return false;
    const Dims parts = out_.type(graph()[terms].operands[0]).shape;
    return parts.size() > 2 && parts.back() == shape_.back() &&
           three_axes(shape_)[1] % three_axes(parts)[1] == 0;
  }

  // What the node is an elementwise function of, in order, or nothing if that is too much.
  [[nodiscard]] std::vector<NodeId> sources(NodeId id) const {
    absl::btree_set<NodeId> pending = {id};
    std::vector<NodeId> reached;
    while (!pending.empty()) {
      if (reached.size() == kMostTermNodes) return {};
      const ir::Node& node = graph()[reached.emplace_back(*pending.rbegin())];
      pending.erase(reached.back());
      if (keeps_places(node)) pending.insert(node.operands.begin(), node.operands.end());
    }
    std::ranges::reverse(reached);
    return reached;
  }

  [[nodiscard]] NodeId deepest_product(absl::Span<const NodeId> nodes) const {
    NodeId best = ir::kNoNode;
    for (const NodeId id : nodes) {
      if (graph()[id].op == Op::kMatmul && has_matrices(id) && depth(id) <= tuning_.largest_head &&
          dtype_of_operands(graph(), graph()[id]) == dtype_ &&
          (best == ir::kNoNode || depth(id) >= depth(best)))
        best = id;
    }
    return best;
  }

  // Other products in the logits stay as the forward pass has stored them.
  bool find_chain(NodeId terms) {
    chain_.clear();
    const std::vector<NodeId> reached = sources(terms);
    const auto shifted = std::ranges::find_if(reached, [&](NodeId id) {
      return graph()[id].op == Op::kSubtract &&
             shows_state(graph(), graph()[id].operands[1], ir::SoftmaxState::kGreatest);
    });
    if (shifted == reached.end() || (target_.is_simt() && !ir::is_half(dtype_))) return false;
    const std::vector<NodeId> logits = sources(*shifted);
    std::vector<NodeId> others;
    std::ranges::set_difference(reached, logits, std::back_inserter(others));
    scores_ = {deepest_product(logits), deepest_product(others)};
    if (scores_[0] == ir::kNoNode) return false;
    std::erase(scores_, ir::kNoNode);
    for (const NodeId id : reached) {
      const ir::Node& node = graph()[id];
      const bool follows = keeps_places(node) && std::ranges::any_of(node.operands, [&](NodeId x) {
                             return is_in_chain(x);
                           });
      if (follows && node.type.dtype == DType::kF64) return false;
      if (follows || std::ranges::count(scores_, id) > 0) chain_.push_back(id);
    }
    return true;
  }
  [[nodiscard]] bool is_in_chain(NodeId id) const { return std::ranges::binary_search(chain_, id); }

  // Products that will share a kernel have to come to the same choice.
  bool choose_tiles(int64_t value_size) {
    const int64_t rows = three_axes(shape_)[form_.is_transposed ? 2 : 1];
    const int64_t keys = three_axes(shape_)[form_.is_transposed ? 1 : 2];
    int64_t head = value_size;
    for (const NodeId id : scores_) head = std::max(head, depth(id));
    if (head > tuning_.largest_head || keys > tuning_.max_key_tiles * 32 ||
        three_axes(shape_)[0] * rows > tuning_.largest_extent) {
      return false;
    }
    if (!target_.is_simt()) {
      std::tie(form_.row_tile, form_.key_tile) =
          lane_tile(rows, head, ScoreProduct::kMostScores, target_);
      return true;
    }
    const int64_t widest_for_more_keys =
        ir::kPanelHalves * (target_.instructions.async_products ? 2 : 1);
    form_.row_tile = tuning_.tile_rows / 2;
    form_.key_tile = head <= widest_for_more_keys ? 64 : 32;
    // Two left operands, two turns of up to three others, and the list of tiles.
    return (2 * form_.row_tile + 6 * form_.key_tile) * ir::round_up(head, ir::kPanelHalves) * 2 +
               ir::ceil_div(keys, form_.key_tile) * 4 + ir::kTileAlignment <=
           target_.shared_bytes_per_block;
  }

  // All of these hold exactly where `id` has that value.
  void split_condition(NodeId id, bool value, Conditions& parts) {
    const ir::Node node = graph()[id];
    if (has_matrices(id) &&
        is_causal(graph(), {.condition = id, .keeps_where_true = value}, guards_)) {
      parts.insert({ir::kNoNode, true});
    } else if (node.op == Op::kReshape || node.op == Op::kNot) {
      split_condition(node.operands[0], value ^ (node.op == Op::kNot), parts);
    } else if (node.op == (value ? Op::kAnd : Op::kOr)) {
      for (const NodeId operand : node.operands) split_condition(operand, value, parts);
    } else {
      parts.insert({id, value});
    }
  }

  // By node of the chain: what holds wherever it is not 0. A factor of 0 hides even a NaN, as a
  // mask does in the forward pass.
  Conditions find_support() {
    absl::flat_hash_map<NodeId, Conditions> support;
    for (const NodeId id : chain_) {
      const ir::Node node = graph()[id];
      const auto of = [&](int operand) { return support[node.operands[operand]]; };
      Conditions own;
      if (node.op == Op::kSelect && !is_in_chain(node.operands[0])) {
        for (const int kept : {1, 2}) {
          if (read_number(graph(), node.operands[3 - kept], guards_) != 0) continue;
          own = of(kept);
          split_condition(node.operands[0], kept == 1, own);
        }
      } else if (node.op == Op::kAdd || node.op == Op::kSubtract) {
        const Conditions first = of(0);
        std::ranges::set_intersection(first, of(1), std::inserter(own, own.end()));
      } else if (node.op == Op::kMultiply || node.op == Op::kDivide || node.op == Op::kNegate ||
                 node.op == Op::kCast || node.op == Op::kReshape) {
        own = of(0);
        if (node.op == Op::kMultiply) own.merge(of(1));
      }
      support[id] = std::move(own);
    }
    return support[chain_.back()];
  }

  // The operand that a select takes wherever the conditions hold, or no node.
  NodeId chosen_operand(const ir::Node& node, const Conditions& known) {
    for (const bool value : {true, false}) {
      if (node.op != Op::kSelect || is_in_chain(node.operands[0])) break;
      Conditions parts;
      split_condition(node.operands[0], value, parts);
      if (std::ranges::includes(known, parts)) return node.operands[value ? 1 : 2];
    }
    return ir::kNoNode;
  }

  // The chain without the selects that the mask decides, and with no division for each score.
  NodeId lean_terms(const Conditions& known) {
    absl::flat_hash_map<NodeId, NodeId> wide;
    for (const NodeId id : scores_)
      wide.emplace(id, out_.add({Op::kScores, {DType::kF32, shape_}, {}, {std::ssize(wide)}}));
    absl::flat_hash_map<NodeId, NodeId> copies;
    std::vector<NodeId> lean;
    for (const NodeId id : chain_) {
      if (wide.contains(id)) continue;
      ir::Node node = graph()[id];
      if (const NodeId chosen = chosen_operand(node, known); chosen != ir::kNoNode) {
        node = {Op::kReshape, node.type, {chosen}};
      } else if (node.op == Op::kDivide &&
                 shows_state(graph(), node.operands[1], ir::SoftmaxState::kTotal)) {
        node.op = Op::kMultiply;  // widen_chain() makes the dtypes agree
        node.operands[1] = reciprocal_of_totals(out_, node.operands[1]);
      }
      for (NodeId& operand : node.operands) {
        if (copies.contains(operand)) operand = copies[operand];
      }
      lean.push_back(copies[id] = out_.add(std::move(node)));
    }
    return widen_chain(out_, lean, std::move(wide), guards_);
  }

  // The x of where(isfinite(x), x, 0), or no node.
  NodeId before_clearing(NodeId id) {
    const ir::Node& node = graph()[id];
    if (node.op != Op::kSelect) return ir::kNoNode;
    const ir::Node& test = graph()[node.operands[0]];
    const bool clears = test.op == Op::kLess && graph()[test.operands[0]].op == Op::kAbs &&
                        graph()[test.operands[0]].operands[0] == node.operands[1] &&
                        read_number(graph(), test.operands[1], guards_) == INFINITY &&
                        read_number(graph(), node.operands[2], guards_) == 0;
    return clears ? node.operands[1] : ir::kNoNode;
  }

  NodeId write(NodeId terms, NodeId values) {
    const Conditions support = find_support();
    Logits masks{.scores = terms};
    for (const auto& [id, value] : support) {
      masks.is_causal |= id == ir::kNoNode;
      if (id == ir::kNoNode) continue;
      const NodeId part = out_.reshape(value ? id : out_.elementwise(Op::kNot, {id}), shape_);
      masks.mask =
          masks.mask == ir::kNoNode ? part : out_.elementwise(Op::kAnd, {masks.mask, part});
    }
    const NodeId mask =
        support.empty() ? out_.constant(1, {DType::kBool, shape_}) : whole_mask(out_, masks);
    const bool swaps = form_.is_transposed;
    TileTable table(out_, shape_, swaps ? form_.key_tile : form_.row_tile,
                    swaps ? form_.row_tile : form_.key_tile);
    const NodeId tiles = support.empty() ? table.all(ir::FusedAttention::kVisible)
                                         : table.of(mask, masks.mask == ir::kNoNode, tuning_);
    if (const NodeId raw = before_clearing(values); raw != ir::kNoNode) {
      form_.clears_values = true;
      values = raw;
    }

    const auto flat = [&](NodeId id) { return out_.reshape(id, three_axes(out_.type(id).shape)); };
    const auto in_chunks = [&](NodeId id) { return out_.pad(flat(id), 1, ir::kChunkHalves); };
    ir::Node fused{.op = Op::kScoreProduct,
                   .operands = {in_chunks(values), flat(lean_terms(support)), flat(mask),
                                flat(swaps ? out_.transpose(tiles) : tiles)},
                   .attributes = form_.attributes()};
    for (const NodeId id : scores_) {
      const ir::Node product = graph()[id];
      std::array sides = {narrow(product, 0), out_.transpose(narrow(product, 1))};
      if (swaps) std::swap(sides[0], sides[1]);
      for (const NodeId side : sides) {
        // One node stands for one tile.
        const bool is_values = are_one_view(graph(), side, values);
        fused.operands.push_back(is_values ? fused.operands[ScoreProduct::kValues]
                                           : in_chunks(side));
      }
    }
    const Dims result =
        ir::with_matrix(shape_, three_axes(shape_)[swaps ? 2 : 1], out_.type(values).shape.back());
    const Dims matrices = three_axes(result);
    fused.type = {matmul_.type.dtype, {matrices[0], matrices[1], 1, matrices[2]}};
    return out_.reshape(out_.add(std::move(fused)), result);
  }

  Replacement& out_;
  const ir::Node& matmul_;
  const ir::Target& target_;
  const ir::MatrixTuning& tuning_;
  DType dtype_;
  ScoreProduct form_;
  Dims shape_;                  // of the terms, before any transposition
  std::vector<NodeId> scores_;  // kMatmul nodes
  std::vector<NodeId> chain_;   // those and what depends on them, in order
  Guards guards_;
};

}  // namespace

ir::Graph fuse_score_products(const ir::Graph& graph, const ir::Target& target) {
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    ir::Node node = rewriter.translate(id);
    Replacement out(rewriter, id);
    NodeId fused = ir::kNoNode;
    for (const int side : {0, 1}) {
      if (node.op == Op::kMatmul && fused == ir::kNoNode)
        fused = ScoreProductMatch(out, node, target).run(side);
    }
    rewriter.replace(id, fused == ir::kNoNode ? out.add(std::move(node)) : fused);
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
