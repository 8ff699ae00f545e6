#include "passes/route/cuda/attention.h"

#include <algorithm>
#include <numeric>

#include <limits>
#include "ir/attributes.h"
#include "ir/library/attention.h"
#include "passes/route/attention_pattern.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::NodeId;
using ir::Op;

// The limits of cuDNN's fused attention. It reads 16 bytes at a time.

constexpr int64_t kAlignedHalves = 8;

constexpr int64_t kLargestGridSide = 65535;  // batches and heads each take an axis of the grid
constexpr int64_t kMostElements = (int64_t{1} << 31) - 1;

// [batch..., rows, columns] as [batch, heads, rows, columns].
Dims four_axes(Dims shape) {
  if (shape.size() < 4) shape.insert(shape.begin(), 4 - shape.size(), 1);
  const size_t leading = shape.size() - 3;
  return {ir::product(absl::MakeConstSpan(shape).first(leading)), shape[leading],
          shape[leading + 1], shape[leading + 2]};
}

std::string_view size_obstacle(const ir::Graph& graph, const ir::Node& root,
                               const AttentionPattern& pattern, const ir::Target& target) {
  const ir::Node& scores = graph[pattern.scores];
  const Dims shape = four_axes(scores.type.shape);
  const int64_t largest = target.libraries.largest_attention_head;
  for (const int64_t size : {graph[scores.operands[0]].type.shape.back(), root.type.shape.back()}) {
    if (size % kAlignedHalves != 0 || size > largest) {
      return "Attention is not fused: cuDNN takes head sizes that are multiples of 8, up to 128 "
             "(256 on sm_90).";
    }
    if (std::max(shape[0], shape[1]) > kLargestGridSide ||
        shape[0] * shape[1] * std::max(shape[2], shape[3]) * size > kMostElements) {
      return "Attention is not fused: it has more than 65,535 batches or heads, or an operand of "
             "2^31 elements or more.";
    }
  }
  if (shape[2] == 1 || shape[3] == 1) {
    return "Attention is not fused: with one query or one key the scores are only a vector.";
  }
  if ((pattern.mask || pattern.bias != ir::kNoNode) && shape[3] % kAlignedHalves != 0) {
    return "Attention is not fused: with a bias, or a mask that is not known to be causal, the "
           "number of keys has to be a multiple of 8.";
  }
  const NodeId term = pattern.mask ? pattern.mask->condition : pattern.bias;
  if (term != ir::kNoNode) {
    // It is stored once for the batches and heads that share it.
    StridedView view = deepest_view(graph, term);
    view.shape.resize(view.shape.size() - 2);
    view.layout.strides.resize(view.shape.size());
    if (distinct_elements(view) > kMostElements / (shape[2] * shape[3])) {
      return "Attention is not fused: its bias or mask has 2^31 elements or more.";
    }
  }
  return "";
}

std::string_view find_obstacle(const ir::Graph& graph, const Readers& readers, NodeId id,
                               const AttentionPattern& pattern, const Machine& machine) {
  if (machine.target.libraries.largest_attention_head == 0) {
    return "Attention is not fused: that takes cuDNN, on a GPU from sm_80 on.";
  }
  if (!pattern.obstacle.empty()) return pattern.obstacle;
  const ir::DType dtype = graph[id].type.dtype;
  const auto has_dtype = [&](NodeId operand) {
    return graph[operand].type.dtype == dtype || widened_from(graph, operand) == dtype;
  };
  if (!ir::is_half(dtype) || !std::ranges::all_of(graph[pattern.scores].operands, has_dtype)) {
    return "Attention is not fused: that takes q, k and v all in f16 or all in bf16.";
  }
  if (!readers.only_feed(pattern.between, id)) {
    return "Attention is not fused: its scores or weights are needed elsewhere too.";
  }
  const std::string_view obstacle = size_obstacle(graph, graph[id], pattern, machine.target);
  return obstacle.empty() && machine.attention_obstacle ? machine.attention_obstacle() : obstacle;
}

// Whether the node starts on 16 bytes when it is stored. A reshape shares its operand's place.
bool is_aligned(const ir::Graph& graph, NodeId id) {
  while (graph[id].op == Op::kReshape) id = graph[id].operands[0];
  return graph[id].op != Op::kParameter ||
         ir::parameter_info(graph[id]).alignment == ir::kMaxAlignment;
}

// Rows are contiguous and aligned. Keys and values may be shared by all heads.
std::optional<StridedView> head_operand(Replacement& out, NodeId id, bool may_share) {
  const NodeId heads = out.reshape(id, four_axes(out.type(id).shape));
  return find_operand(out.graph(), heads, [&](const StridedView& view) {
    const Dims& strides = view.layout.strides;
    for (int axis = 0; axis < 3; ++axis) {
      const bool may_repeat = view.shape[axis] == 1 || (axis == 1 && may_share);
      if (strides[axis] % kAlignedHalves != 0 || (strides[axis] == 0 && !may_repeat)) return false;
    }
    return strides[3] == 1 && view.multiple % kAlignedHalves == 0 &&
           out.graph()[view.base].type.size() <= kMostElements &&
           is_aligned(out.graph(), view.base);
  });
}

NodeId transpose(Replacement& out, NodeId id) {
  const int rank = out.type(id).rank();
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[rank - 2], axes[rank - 1]);
  ir::Node node{Op::kPermute, out.type(id), {id}, axes};
  std::swap(node.type.shape[rank - 2], node.type.shape[rank - 1]);
  return out.add(std::move(node));
}

// The operand that holds `id` once for all the batches and heads that share it.
NodeId shared_by_heads(Replacement& out, NodeId id) {
  const NodeId once = out.drop_repeats(out.reshape(id, four_axes(out.type(id).shape)), 2);
  const StridedView view = deepest_view(out.graph(), once);
  return view.is_whole(out.graph()) ? out.reshape(view.base, view.shape) : once;
}

NodeId mask_as_bias(Replacement& out, NodeId condition, const Mask& mask, ir::DType dtype) {
  condition = shared_by_heads(out, condition);
  const ir::Type type{dtype, out.type(condition).shape};
  const NodeId if_true = out.constant(mask.keeps_where_true ? 0 : mask.fill, type);
  const NodeId if_false = out.constant(mask.keeps_where_true ? mask.fill : 0, type);
  return out.elementwise(Op::kSelect, {condition, if_true, if_false});
}

NodeId reduce(Replacement& out, Op op, NodeId x, int64_t axis) {
  ir::Node node{op, out.type(x), {x}, {axis}};
  node.type.shape[axis] = 1;
  return out.add(std::move(node));
}

NodeId choose(Replacement& out, NodeId condition, NodeId x, double otherwise) {
  return out.elementwise(Op::kSelect, {out.broadcast(condition, out.type(x).shape), x,
                                       out.constant(otherwise, out.type(x))});
}

// cuDNN multiplies the scores by log2(e), so a row that is all near the lowest float would look
// like one with no key. Beside so huge a term every score rounds away, and halving the row changes
// no weight.
NodeId halve_huge_rows(Replacement& out, NodeId bias) {
  constexpr double kHuge = 0x1p100;
  const NodeId top = out.elementwise(Op::kAbs, {reduce(out, Op::kMax, bias, 3)});
  const ir::Type rows = out.type(top);
  const NodeId is_moderate = out.elementwise(Op::kLess, {top, out.constant(kHuge, rows)});
  const NodeId factor = choose(out, is_moderate, out.constant(1, rows), 0.5);
  return out.elementwise(Op::kMultiply, {bias, out.broadcast(factor, out.type(bias).shape)});
}

// cuDNN can only add a mask, and minus infinity does not hide a score that is NaN or infinite. So
// it is given zeros for the keys that no query sees, and for what is not finite. All have four
// axes.
class HiddenKeys {
 public:
  HiddenKeys(Replacement& out, NodeId condition, const Mask& mask) : out_(out) {
    sees_ = out.drop_repeats(out.reshape(condition, four_axes(out.type(condition).shape)), 3);
    if (!mask.keeps_where_true) sees_ = out.elementwise(Op::kNot, {sees_});
  }

  NodeId clear(NodeId keys) {
    const bool is_per_query = out_.type(sees_).shape[2] > 1;
    const NodeId is_seen = transpose(out_, is_per_query ? reduce(out_, Op::kMax, sees_, 2) : sees_);
    const Dims shape = out_.type(keys).shape;
    // Keys that all heads share stay shared, unless the heads have different masks.
    const NodeId once =
        out_.type(sees_).shape[1] == 1 && is_shared_by_heads(keys) ? first_head(keys) : keys;
    NodeId cleared = choose(out_, is_seen, once, 0);
    if (is_per_query) {
      const NodeId infinity =
          out_.constant(std::numeric_limits<double>::infinity(), out_.type(once));
      const NodeId is_finite =
          out_.elementwise(Op::kLess, {out_.elementwise(Op::kAbs, {once}), infinity});
      is_sound_ = reduce(out_, Op::kMin, is_finite, 3);
      cleared = choose(out_, is_finite, cleared, 0);
    }
    return out_.broadcast(cleared, shape);
  }

  // NaN for the queries that see a key which is not finite.
  NodeId restore(NodeId result) {
    if (is_sound_ == ir::kNoNode) return result;
    const ir::DType dtype = out_.type(result).dtype;
    Dims flags = out_.type(is_sound_).shape;
    std::swap(flags[2], flags[3]);
    const int64_t queries = out_.type(sees_).shape[2];
    const NodeId spoilt =
        out_.reshape(out_.cast(out_.elementwise(Op::kNot, {is_sound_}), dtype), flags);
    const NodeId seen_by = out_.broadcast(transpose(out_, out_.cast(sees_, dtype)),
                                          {flags[0], flags[1], flags[3], queries});
    const NodeId counts =
        out_.add({Op::kMatmul, {dtype, {flags[0], flags[1], 1, queries}}, {spoilt, seen_by}});
    const NodeId is_clean =
        out_.elementwise(Op::kEqual, {counts, out_.constant(0, out_.type(counts))});
    return choose(out_, out_.reshape(is_clean, {flags[0], flags[1], queries, 1}), result,
                  std::numeric_limits<double>::quiet_NaN());
  }

 private:
  [[nodiscard]] bool is_shared_by_heads(NodeId keys) const {
    return deepest_view(out_.graph(), keys).layout.strides[1] == 0;
  }
  NodeId first_head(NodeId keys) {
    ir::Node slice{Op::kSlice, out_.type(keys), {keys}, ir::leading_window(4)};
    slice.type.shape[1] = 1;
    return out_.add(std::move(slice));
  }

  Replacement& out_;
  NodeId sees_;
  NodeId is_sound_ = ir::kNoNode;  // for each key
};

// No node if an operand is misaligned.
NodeId call_library(ir::Rewriter& rewriter, NodeId id, const AttentionPattern& pattern) {
  Replacement out(rewriter, id);
  const ir::Node root = rewriter.translate(id);
  ir::Node scores = rewriter.translate(pattern.scores);
  for (NodeId& operand : scores.operands) {
    if (scores.type.dtype != root.type.dtype) operand = out.before_widening(operand);
  }
  NodeId keys = transpose(out, scores.operands[1]);
  std::optional<HiddenKeys> hidden;
  if (pattern.mask) {
    hidden.emplace(out, rewriter[pattern.mask->condition], *pattern.mask);
    keys = hidden->clear(out.reshape(keys, four_axes(out.type(keys).shape)));
  }
  const std::optional<StridedView> q = head_operand(out, scores.operands[0], false);
  const std::optional<StridedView> k = head_operand(out, keys, true);
  const std::optional<StridedView> v = head_operand(out, root.operands[1], true);
  if (!q || !k || !v) return ir::kNoNode;

  const ir::Attention attention{.keys = k->shape[2],
                                .head_size = k->shape[3],
                                .q = q->layout,
                                .k = k->layout,
                                .v = v->layout,
                                .scale = pattern.scale,
                                .causal = pattern.causal};
  ir::Node call{.op = Op::kAttention,
                .type = {root.type.dtype, four_axes(root.type.shape)},
                .operands = {q->base, k->base, v->base},
                .attributes = attention.attributes()};
  if (pattern.mask) {
    call.operands.push_back(
        mask_as_bias(out, rewriter[pattern.mask->condition], *pattern.mask, root.type.dtype));
  } else if (pattern.bias != ir::kNoNode) {
    NodeId bias = rewriter[pattern.bias];
    if (widened_from(out.graph(), bias) == root.type.dtype) bias = out.before_widening(bias);
    bias = shared_by_heads(out, bias);
    if (out.type(bias).dtype != root.type.dtype) bias = out.cast(bias, ir::DType::kF32);
    if (out.type(bias).dtype != ir::DType::kF16) bias = halve_huge_rows(out, bias);
    if (!is_aligned(out.graph(), bias)) return ir::kNoNode;
    call.operands.push_back(bias);
  }
  const NodeId result = out.add(std::move(call));
  return out.reshape(hidden ? hidden->restore(result) : result, root.type.shape);
}

}  // namespace

ir::Graph fuse_attention(const ir::Graph& graph, const Machine& machine) {
  const Readers readers(graph);
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    rewriter.copy(id);
    if (graph[id].op != Op::kMatmul) continue;
    const std::optional<AttentionPattern> pattern = match_attention(graph, id);
    if (!pattern) continue;
    std::string_view obstacle = find_obstacle(graph, readers, id, *pattern, machine);
    if (obstacle.empty()) {
      const NodeId call = call_library(rewriter, id, *pattern);
      if (call != ir::kNoNode) {
        for (const ir::Guard& guard : pattern->guards) rewriter.guard(guard);
        rewriter.replace(id, call);
        continue;
      }
      obstacle = "Attention is not fused: an operand does not start on a multiple of 16 bytes.";
    }
    rewriter.note(id, obstacle);
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
