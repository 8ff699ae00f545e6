#include "passes/route/tile_table.h"

#include "ir/attributes.h"
#include "passes/route/strided_view.h"

namespace braze::passes {

using ir::Dims;
using ir::DType;
using ir::NodeId;
using ir::Op;

namespace {

// Whether the view counts from 0 along one of its last two axes, and is the same along all others.
bool counts_up(const ir::Graph& graph, const StridedView& view) {
  const ir::Node& base = graph[view.base];
  const ir::Node& source = base.op == Op::kCast ? graph[base.operands[0]] : base;
  const size_t rank = view.shape.size();
  const int64_t length = view.shape[rank - 2] * view.shape.back();
  return source.op == Op::kIota && base.type.dtype != DType::kBool && length > 1 &&
         length == base.type.size() && length == ir::product(view.shape) &&
         view.layout.strides[rank - 2] + view.layout.strides.back() == 1;
}

Dims without_leading_ones(const Dims& shape) {
  return {std::ranges::find_if(shape, [](int64_t extent) { return extent != 1; }), shape.end()};
}

}  // namespace

NodeId positions(Replacement& out, const Dims& shape, int from_end) {
  Dims own(from_end, 1);
  own[0] = shape[shape.size() - from_end];
  return out.broadcast(out.cast(out.add({Op::kIota, {DType::kI64, own}}), DType::kI32), shape);
}

TileTable::TileTable(Replacement& out, const Dims& scores, int64_t row_tile, int64_t key_tile)
    : out_(out), row_tile_(row_tile), key_tile_(key_tile), shape_(scores) {
  shape_[shape_.size() - 2] = ir::ceil_div(shape_[shape_.size() - 2], row_tile);
  shape_.back() = ir::ceil_div(shape_.back(), key_tile);
}

NodeId TileTable::all(ir::FusedAttention::Visibility visibility) {
  return out_.constant(visibility, {DType::kI32, shape_});
}

NodeId TileTable::of(NodeId mask, bool is_formula, const ir::MatrixTuning& tuning) {
  const ir::Type scores = out_.type(mask);
  const bool is_large =
      scores.shape.back() > tuning.max_untabled_keys || scores.size() > tuning.max_untabled_scores;
  NodeId tiles = is_large || is_formula ? bounded(mask) : ir::kNoNode;
  if (is_large && tiles == ir::kNoNode) tiles = counted(mask);
  return tiles == ir::kNoNode ? all(ir::FusedAttention::kPartial) : tiles;
}

NodeId TileTable::counted(NodeId mask) {
  const Interval kept = count(out_.drop_repeats(mask, static_cast<int>(shape_.size())));
  return classify(kept.high, kept.low);
}

TileTable::Interval TileTable::count(NodeId flags) {
  const Dims shape = out_.type(flags).shape;
  const int64_t all =
      std::min(shape[shape.size() - 2], row_tile_) * std::min(shape.back(), key_tile_);
  const NodeId sums = reduce_tiles(Op::kSum, out_.cast(flags, DType::kI32), 0);
  return {apply(Op::kEqual, number(all, sums), sums), apply(Op::kLess, number(0, sums), sums)};
}

NodeId TileTable::bounded(NodeId mask) {
  const std::optional<Interval> kept = interval_of(mask);
  return kept ? classify(kept->high, kept->low) : ir::kNoNode;
}

NodeId TileTable::reduce_tiles(Op op, NodeId values, ir::Bits identity) {
  auto [dtype, counts] = out_.type(values);
  const int64_t rank = std::ssize(counts);
  const int64_t rows = std::min(counts[rank - 2], row_tile_);
  const int64_t keys = std::min(counts.back(), key_tile_);
  counts[rank - 2] = ir::ceil_div(counts[rank - 2], rows);
  counts.back() = ir::ceil_div(counts.back(), keys);
  Dims tiled = counts;
  tiled.insert(tiled.end() - 1, 1);
  tiled.push_back(1);
  const ir::Type reduced{dtype, tiled};
  tiled[rank - 1] = rows;
  tiled.back() = keys;
  const NodeId tiles = out_.reshape(out_.pad(values, rows, keys, identity), tiled);
  return out_.broadcast(
      out_.reshape(out_.add({op, reduced, {tiles}, {rank - 1, rank + 1}}), counts), shape_);
}

std::optional<TileTable::Interval> TileTable::interval_of(NodeId id) {
  const ir::Node node = out_.graph()[id];
  const DType dtype = node.type.dtype;
  if (--visits_left_ < 0 || (dtype != DType::kBool && dtype != DType::kI32 && dtype != DType::kI64))
    return std::nullopt;
  Dims shape = node.type.shape;
  if (shape.size() > shape_.size()) return std::nullopt;
  shape.insert(shape.begin(), shape_.size() - shape.size(), 1);
  if (uniform_source(out_.graph(), id) != nullptr) {
    const NodeId one = out_.add({Op::kSlice,
                                 {dtype, Dims(shape.size(), 1)},
                                 {out_.reshape(id, shape)},
                                 ir::leading_window(static_cast<int>(shape.size()))});
    const NodeId everywhere = out_.broadcast(one, shape_);
    return Interval{everywhere, everywhere};
  }
  const NodeId line = out_.drop_repeats(out_.reshape(id, shape), static_cast<int>(shape.size()));
  shape = out_.type(line).shape;
  if (shape.back() > 1 && shape[shape.size() - 2] > 1) return through_operands(node);
  // A formula of positions needs no kernel, and a reduction is exact.
  const int before = reductions_;
  const std::optional<Interval> found = through_operands(node);
  if (found && reductions_ == before) return found;
  reductions_ = before;
  return of_line(line);
}

std::optional<TileTable::Interval> TileTable::through_operands(const ir::Node& node) {
  const bool keeps_axes =
      node.op == Op::kBroadcast ||
      (node.op == Op::kReshape && without_leading_ones(node.type.shape) ==
                                      without_leading_ones(out_.type(node.operands[0]).shape));
  if (!keeps_axes && kind(node.op) != ir::OpKind::kElementwise) return std::nullopt;
  const std::optional<Interval> a = interval_of(node.operands[0]);
  if (keeps_axes || !a) return a;
  const std::optional<Interval> b = node.operands.size() == 2 ? interval_of(node.operands[1]) : a;
  return b ? combine(node, *a, *b) : b;
}

// Of a value that is the same for all the queries, or for all the keys.
TileTable::Interval TileTable::of_line(NodeId line) {
  const auto [dtype, shape] = out_.type(line);
  if (counts_up(out_.graph(), deepest_view(out_.graph(), line))) {
    const bool is_of_keys = shape.back() > 1;
    const int64_t length = is_of_keys ? key_tile_ : row_tile_;
    const NodeId tile = out_.cast(positions(out_, shape_, is_of_keys ? 1 : 2), dtype);
    const NodeId first = apply(Op::kMultiply, tile, number(length, tile));
    return {first, apply(Op::kAdd, first, number(length - 1, tile))};
  }
  if (shape.back() * shape[shape.size() - 2] == 1)
    return {out_.broadcast(line, shape_), out_.broadcast(line, shape_)};
  ++reductions_;
  if (dtype == DType::kBool) return count(line);
  return {reduce_tiles(Op::kMin, line, ir::highest(dtype)),
          reduce_tiles(Op::kMax, line, ir::lowest(dtype))};
}

std::optional<TileTable::Interval> TileTable::combine(const ir::Node& node, Interval a,
                                                      Interval b) {
  const Op op = node.op;
  const auto inverted = [&](Interval x) {
    return Interval{out_.elementwise(Op::kNot, {x.high}), out_.elementwise(Op::kNot, {x.low})};
  };
  if (out_.type(a.low).dtype == DType::kBool) {
    if (op == Op::kNot) return inverted(a);
    if (op != Op::kAnd && op != Op::kOr) return std::nullopt;
    return Interval{apply(op, a.low, b.low), apply(op, a.high, b.high)};
  }
  if (op == Op::kLess || op == Op::kLessEqual)
    return Interval{apply(op, a.high, b.low), apply(op, a.low, b.high)};
  if (op == Op::kEqual || op == Op::kNotEqual) {
    const auto both_at_most = [&](NodeId w, NodeId x, NodeId y, NodeId z) {
      return apply(Op::kAnd, apply(Op::kLessEqual, w, x), apply(Op::kLessEqual, y, z));
    };
    const Interval equal = {both_at_most(a.high, b.low, b.high, a.low),
                            both_at_most(a.low, b.high, b.low, a.high)};
    return op == Op::kEqual ? equal : inverted(equal);
  }
  if (op == Op::kCast && node.type.dtype == DType::kI64)
    return Interval{out_.cast(a.low, DType::kI64), out_.cast(a.high, DType::kI64)};
  if (op == Op::kAdd)
    return unless_overflowing({apply(op, a.low, b.low), apply(op, a.high, b.high)}, a, b);
  if (op == Op::kSubtract)
    return unless_overflowing({apply(op, a.low, b.high), apply(op, a.high, b.low)}, a, b);
  if (op != Op::kAbs) return std::nullopt;
  const auto or_negated = [&](NodeId x, NodeId y) {
    return apply(Op::kMaximum, x, out_.elementwise(Op::kNegate, {y}));
  };
  return unless_overflowing({or_negated(a.low, a.high), or_negated(a.high, a.low)}, a, b);
}

TileTable::Interval TileTable::unless_overflowing(Interval result, Interval a, Interval b) {
  constexpr int64_t kSafe = 1 << 30;
  const ir::Type type = out_.type(a.low);
  const NodeId is_safe =
      apply(Op::kAnd, apply(Op::kLess, number(-kSafe, a.low), apply(Op::kMinimum, a.low, b.low)),
            apply(Op::kLess, apply(Op::kMaximum, a.high, b.high), number(kSafe, a.low)));
  const auto or_else = [&](NodeId bound, ir::Bits bits) {
    return out_.elementwise(
        Op::kSelect,
        {is_safe, bound, out_.add({Op::kConstant, type, {}, {static_cast<int64_t>(bits)}})});
  };
  return {or_else(result.low, ir::lowest(type.dtype)),
          or_else(result.high, ir::highest(type.dtype))};
}

NodeId TileTable::number(int64_t value, NodeId like) {
  return out_.constant(static_cast<double>(value), out_.type(like));
}

NodeId TileTable::classify(NodeId has_any, NodeId has_all) {
  return apply(Op::kAdd, out_.cast(has_any, DType::kI32), out_.cast(has_all, DType::kI32));
}

}  // namespace braze::passes
