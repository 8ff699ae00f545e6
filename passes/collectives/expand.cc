#include "passes/collectives/expand.h"

#include "ir/contraction.h"
#include "ir/library/collective.h"
#include "ir/library/loop.h"
#include "passes/rewrite/formula.h"

namespace braze::passes {
namespace {

using ir::Collective;
using ir::Combination;
using ir::Dims;
using ir::DType;
using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

Formula reinterpreted(const Formula& x, DType dtype) {
  return x.make({Op::kBitcast, {dtype, x.shape()}, {x.id()}});
}

Formula exactly(ir::Bits bits, const Formula& like) {
  return like.make({Op::kConstant, like.type(), {}, {static_cast<int64_t>(bits)}});
}

// What a reduction combines in place of the values: floats to add, or else signed integers that
// are ordered as the values are. The largest wins, so a minimum reverses them, and a NaN is last.
class ReductionKeys {
 public:
  ReductionKeys(const Collective& collective, DType dtype)
      : collective_(collective),
        dtype_(dtype),
        wide_(is_float(dtype)                             ? arithmetic_type(dtype)
              : byte_size(dtype) < byte_size(DType::kI32) ? DType::kI32
                                                          : dtype),
        key_(is_float(dtype) && !collective.takes_extreme() ? wide_
             : byte_size(wide_) == byte_size(DType::kI32)   ? DType::kI32
                                                            : DType::kI64) {}

  [[nodiscard]] Formula encode(const Formula& x) const {
    const Formula wide = x.as(wide_);
    const Formula keys = reversed(ordered(reinterpreted(wide, key_)));
    if (!is_float(wide_) || !collective_.takes_extreme()) return keys;
    return select(Formula::apply(Op::kEqual, {wide, wide}), keys, exactly(highest(key_), keys));
  }

  [[nodiscard]] Formula decode(const Formula& keys) const {
    const Formula wide = reinterpreted(ordered(reversed(keys)), wide_);
    if (collective_.combination != Combination::kMean) return wide.as(dtype_);
    return Formula::apply(Op::kDivide, {wide, wide.like(static_cast<double>(collective_.ranks))})
        .as(dtype_);
  }

 private:
  // Each of these undoes itself.
  [[nodiscard]] Formula ordered(const Formula& bits) const {
    if (!collective_.takes_extreme() || is_signed_integer(wide_)) return bits;
    if (is_integer(wide_)) return Formula::apply(Op::kXor, {bits, exactly(lowest(key_), bits)});
    return select(bits < bits.like(0),
                  Formula::apply(Op::kXor, {bits, exactly(highest(key_), bits)}), bits);
  }
  [[nodiscard]] Formula reversed(const Formula& keys) const {
    return collective_.combination == Combination::kMin ? Formula::apply(Op::kNot, {keys}) : keys;
  }

  const Collective& collective_;
  DType dtype_;
  DType wide_;
  DType key_;
};

// The axes in the order in which unequal parts travel.
Dims travelling_axes(const Collective& collective, int rank) {
  Dims axes;
  for (const ir::Division* division : {&collective.split, &collective.join}) {
    if (division->exists()) axes.push_back(division->axis);
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(axes, axis) == 0) axes.push_back(axis);
  }
  return axes;
}

// Gives the blocks from the ranks side by side, as [rows, columns].
Formula side_by_side(const Formula& blocks, const ir::Division& join, int64_t rows) {
  const int64_t columns = blocks.type().size() / rows;
  const auto ranks = static_cast<int>(join.lengths.size());
  if (join.is_even()) return blocks.reshaped({ranks, rows, columns / ranks}).permuted({1, 0, 2});
  const int64_t unit = columns / join.total();
  Node concat{Op::kConcat, {blocks.dtype(), {rows, columns}}, {}, {1}};
  for (int rank = 0; rank < ranks; ++rank) {
    if (join.lengths[rank] == 0) continue;
    const Formula block =
        blocks.window(0, rows * unit * join.start(rank), rows * unit * join.start(rank + 1));
    concat.operands.push_back(block.reshaped({rows, unit * join.lengths[rank]}).id());
  }
  return blocks.make(concat);
}

// Equal parts keep their own order of axes, so that whole rows move and nothing is transposed.
bool has_equal_parts(const Collective& collective) {
  const auto is_equal = [](const ir::Division& parts) {
    return !parts.exists() || parts.is_even();
  };
  return is_equal(collective.split) && is_equal(collective.join);
}

int64_t rows_before(const Dims& shape, const ir::Division& division) {
  return ir::product(absl::MakeConstSpan(shape).first(division.axis));
}

// As a vector that holds each rank's part in one run.
Formula packed(Formula x, const Collective& collective) {
  const int64_t size = x.type().size();
  if (!has_equal_parts(collective)) {
    x = x.permuted(travelling_axes(collective, x.type().rank()));
  } else if (collective.split.exists() && size > 0) {
    const int64_t rows = rows_before(x.shape(), collective.split);
    x = x.reshaped({rows, collective.ranks, size / rows / collective.ranks}).permuted({1, 0, 2});
  }
  return x.reshaped({size});
}

Formula unpacked(Formula y, const Collective& collective, const Dims& shape) {
  const bool is_empty = y.type().size() == 0;
  if (has_equal_parts(collective)) {
    if (collective.join.exists() && !is_empty)
      y = side_by_side(y, collective.join, rows_before(shape, collective.join));
    return y.reshaped(shape);
  }
  if (collective.kind == ir::CollectiveKind::kAllToAll && !is_empty)
    y = side_by_side(y, collective.join, shape[collective.split.axis]);
  Dims travelled;
  Dims back(shape.size());
  for (const int64_t axis : travelling_axes(collective, static_cast<int>(shape.size()))) {
    back[axis] = std::ssize(travelled);
    travelled.push_back(shape[axis]);
  }
  return y.reshaped(travelled).permuted(back);
}

class CollectiveExpansion {
 public:
  // A loop's body gets its first token as the parameter `state`.
  CollectiveExpansion(const Graph& graph, std::optional<int> state)
      : graph_(graph), state_(state), rewriter_(graph), values_(graph.size()) {
    if (state) token_ = rewriter_.add(0, ir::parameter(ir::token_type(), {.number = *state}));
  }

  Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& old = graph_[id];
      if (old.op == Op::kCollective) {
        add_exchange(id);
      } else if (old.op == Op::kResult && graph_[old.operands[0]].op == Op::kCollective) {
        rewriter_.replace(id, values_[old.operands[0]][ir::result_index(old)]);
      } else if (ir::has_effects(graph_, old)) {
        add_loop(id);
      } else {
        rewriter_.replace(id, carried_over(id));
      }
    }
    rewriter_.add_output(token_);
    Graph result = std::move(rewriter_).finish();
    result.functions = std::move(functions_);
    return result;
  }

 private:
  Node carried_over(NodeId id) {
    Node node = rewriter_.translate(id);
    if (ir::has_function(node.op)) {
      node.attributes[ir::kTableAttribute] =
          ir::number_in(functions_, graph_.functions[ir::call_attributes(node).function]);
    }
    if (node.op == Op::kParameter && state_ && ir::parameter_info(node).number >= *state_)
      ++node.attributes[0];
    return node;
  }

  void add_loop(NodeId id) {
    Node loop = rewriter_.translate(id);
    const int states = ir::state_count(loop);
    const ir::Function& function = ir::callee(graph_, loop);
    const Graph body = ir::inline_calls(function.body, ir::is_fusible_attention);
    loop.attributes[ir::kTableAttribute] = ir::number_in(
        functions_, ir::make_function(function.name, CollectiveExpansion(body, states).run()));
    if (token_ == ir::kNoNode) token_ = rewriter_.add(id, {Op::kUndefined, ir::token_type()});
    loop.operands.insert(loop.operands.begin() + states, token_);
    if (states == 1) loop.results = {std::exchange(loop.type, {})};
    loop.results.push_back(ir::token_type());
    const NodeId whole = rewriter_.replace(id, loop);
    token_ = rewriter_.add(id, {Op::kResult, ir::token_type(), {whole}, {states}});
    if (states == 1) rewriter_.replace(id, Node{Op::kResult, loop.results[0], {whole}, {0}});
  }

  void add_exchange(NodeId id) {
    const Node& old = graph_[id];
    Replacement out(rewriter_, id);
    Formula x(out, rewriter_[old.operands[0]]);
    const ir::Exchange exchange{Collective::of(old), x.type()};
    const Collective& collective = exchange.collective;
    ir::Type type = old.results[0];
    const bool has_pairs = is_complex(type.dtype);
    if (has_pairs) {
      type.dtype = part_type(type.dtype);
      const auto part = [&](Op op) {
        return packed(x.make({op, {type.dtype, x.shape()}, {x.id()}}), collective);
      };
      x = ComplexFormula{part(Op::kReal), part(Op::kImag)}.pairs();
      type.shape.push_back(2);
    } else {
      x = packed(x, collective);
    }
    const ReductionKeys keys(collective, type.dtype);
    x = (collective.reduces() ? keys.encode(x) : x).reshaped({x.type().size()});
    // No step makes an empty value, so none could wait for one.
    const NodeId given = x.type().size() > 0 ? x.id() : out.constant(0, {x.dtype(), {1}});

    Node node{.op = Op::kExchange,
              .operands = {given},
              .attributes = exchange.attributes(),
              .results = {{x.dtype(), {type.size()}}, ir::token_type()}};
    if (token_ != ir::kNoNode) node.operands.push_back(token_);
    const NodeId whole = out.add(node);
    Formula y = x.make({Op::kResult, node.results[0], {whole}, {0}});
    token_ = out.add({Op::kResult, ir::token_type(), {whole}, {ir::kTokenResult}});

    y = unpacked(collective.reduces() ? keys.decode(y) : y, collective, type.shape);
    if (has_pairs) y = y.make({Op::kComplex, old.results[0], {y.part(0).id(), y.part(1).id()}});
    values_[id] = {y.id(), token_};
  }

  const Graph& graph_;
  std::optional<int> state_;
  ir::Rewriter rewriter_;
  std::vector<std::array<NodeId, 2>> values_;  // the results of each collective
  std::vector<ir::FunctionHandle> functions_;
  NodeId token_ = ir::kNoNode;
};

}  // namespace

Graph expand_collectives(Graph graph) {
  if (!ir::has_effects(graph)) return graph;
  return CollectiveExpansion(graph, std::nullopt).run();
}

}  // namespace braze::passes
