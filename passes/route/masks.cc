#include "passes/route/masks.h"

#include <algorithm>
#include <cmath>

#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::DType;
using ir::NodeId;
using ir::Op;

// Users write -1e9 for minus infinity, which bf16 rounds to just above that.
constexpr double kVeryNegative = -0.99e9;
constexpr double kLowestF16 = -65504;
// A comparison of two ranges takes about twenty.
constexpr int kMostMaskNodes = 64;
// Keeps the arithmetic on positions far from overflow.
constexpr int64_t kLargestPosition = int64_t{1} << 30;

// An integer that is linear in an element's position: the offset and strides of a view with no
// base. It stands for a condition by being at least 0 exactly where the condition is true.
using Linear = StridedView;

Linear scaled(Linear value, int64_t factor) {
  value.layout.offset *= factor;
  for (int64_t& stride : value.layout.strides) stride *= factor;
  return value;
}

Linear sum(Linear a, const Linear& b) {
  a.layout.offset += b.layout.offset;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    a.layout.strides[axis] += b.layout.strides[axis];
  }
  return a;
}

Linear negation(Linear condition) {
  ++condition.layout.offset;
  return scaled(std::move(condition), -1);
}

// Whether `dtype` holds every value exactly.
bool fits(const Linear& value, DType dtype) {
  auto low = static_cast<double>(value.layout.offset);
  double high = low;
  for (size_t axis = 0; axis < value.shape.size(); ++axis) {
    const double reach = static_cast<double>(value.layout.strides[axis]) *
                         static_cast<double>(value.shape[axis] - 1);
    (reach < 0 ? low : high) += reach;
  }
  if (dtype == DType::kBool) return true;
  const double size = std::max(-low, high);
  if (ir::is_float(dtype))
    return size <= (ir::is_float8(dtype) ? 0x1p3 : ir::is_half(dtype) ? 0x1p8 : 0x1p24);
  return size <= kLargestPosition && low >= ir::to_double(ir::lowest(dtype), dtype) &&
         high <= ir::to_double(ir::highest(dtype), dtype);
}

class Positions {
 public:
  Positions(const ir::Graph& graph, Guards& guards) : graph_(graph), guards_(guards) {}

  // The budget bounds the recursion.
  std::optional<Linear> of(NodeId id) {
    if (--budget_ < 0) return std::nullopt;
    std::optional<Linear> value = evaluate(id);
    return value && fits(*value, graph_[id].type.dtype) ? value : std::nullopt;
  }

 private:
  std::optional<Linear> evaluate(NodeId id) {
    const ir::Node& node = graph_[id];
    if (node.op == Op::kIota) return Linear::whole(graph_, id);
    if (node.operands.empty()) return number(id);
    if (node.op == Op::kSelect) {
      return node.type.dtype == DType::kBool ? where_chosen(id, 1, true) : std::nullopt;
    }
    if (node.op == Op::kCast && node.type.dtype == DType::kBool) {
      return where_chosen(node.operands[0], 0, false);
    }
    if (node.op == Op::kEqual || node.op == Op::kNotEqual) {
      const int side = uniform_source(graph_, node.operands[0]) == nullptr ? 0 : 1;
      const std::optional<double> other = read_number(graph_, node.operands[1 - side], guards_);
      return other ? where_chosen(node.operands[side], *other, node.op == Op::kEqual)
                   : std::nullopt;
    }
    std::optional<Linear> a = of(node.operands[0]);
    if (!a) return std::nullopt;
    if (is_strided_view(node.op)) return fix_offset(apply_view(*a, node));
    if (graph_[node.operands[0]].type.dtype == DType::kBool) {
      return node.op == Op::kNot ? std::optional(negation(*a)) : std::nullopt;
    }
    if (node.op == Op::kCast) return a;
    if (node.operands.size() < 2) return std::nullopt;
    const std::optional<Linear> b = of(node.operands[1]);
    return b ? combine(node.op, *a, *b) : std::nullopt;
  }

  // The condition that `id`, which chooses between two numbers as tril(ones) does, is or is not
  // `value`.
  std::optional<Linear> where_chosen(NodeId id, double value, bool equal) {
    if (--budget_ < 0) return std::nullopt;
    const ir::Node& node = graph_[id];
    if (is_strided_view(node.op)) {
      const std::optional<Linear> beneath = where_chosen(node.operands[0], value, equal);
      return beneath ? fix_offset(apply_view(*beneath, node)) : std::nullopt;
    }
    if (node.op != Op::kSelect) return std::nullopt;
    const std::optional<double> if_true = read_number(graph_, node.operands[1], guards_);
    const std::optional<double> if_false = read_number(graph_, node.operands[2], guards_);
    if (!if_true || !if_false || (*if_true == value) == (*if_false == value)) return std::nullopt;
    const std::optional<Linear> condition = of(node.operands[0]);
    return condition && (*if_true == value) != equal ? negation(*condition) : condition;
  }

  static std::optional<Linear> combine(Op op, const Linear& a, const Linear& b) {
    if (op == Op::kAdd) return sum(a, b);
    if (op == Op::kSubtract) return sum(a, scaled(b, -1));
    if (op == Op::kLessEqual) return sum(b, scaled(a, -1));
    if (op == Op::kLess) return negation(sum(a, scaled(b, -1)));
    if (op == Op::kMultiply && distinct_elements(a) == 1) return scaled(b, a.layout.offset);
    if (op == Op::kMultiply && distinct_elements(b) == 1) return scaled(a, b.layout.offset);
    return std::nullopt;
  }

  std::optional<Linear> number(NodeId id) {
    const ir::Type& type = graph_[id].type;
    const std::optional<double> value = read_number(graph_, id, guards_);
    if (!value || type.dtype == DType::kBool || *value != std::trunc(*value) ||
        std::abs(*value) > kLargestPosition) {
      return std::nullopt;
    }
    return Linear{
        .shape = type.shape,
        .layout = {.strides = ir::Dims(type.shape.size()), .offset = static_cast<int64_t>(*value)}};
  }

  std::optional<Linear> fix_offset(std::optional<Linear> value) {
    if (!value) return std::nullopt;
    for (const int64_t slot : value->layout.moving_slots) {
      guards_.push_back({.slot = static_cast<int>(slot), .bits = graph_.scalars[slot]});
    }
    value->layout = {.strides = value->layout.strides,
                     .offset = value->layout.start(graph_.scalars)};
    return value;
  }

  const ir::Graph& graph_;
  Guards& guards_;
  int budget_ = kMostMaskNodes;
};

// Whether `layout` counts rows less columns.
bool is_row_less_column(const ir::Layout& layout) {
  const size_t rank = layout.strides.size();
  if (rank < 2) return false;
  ir::Dims expected(rank);
  expected[rank - 2] = 1;
  expected[rank - 1] = -1;
  return layout.offset == 0 && layout.strides == expected;
}

void append(Guards& guards, const Guards& more) {
  guards.insert(guards.end(), more.begin(), more.end());
}

}  // namespace

std::optional<Mask> match_mask(const ir::Graph& graph, NodeId id, Guards& guards) {
  const ir::Node& node = graph[id];
  if (node.op != Op::kSelect) return std::nullopt;
  const double highest_fill = node.type.dtype == DType::kF16 ? kLowestF16 : kVeryNegative;
  for (const int side : {1, 2}) {
    Guards read;
    const std::optional<double> fill = read_number(graph, node.operands[3 - side], read);
    if (!fill || !(*fill <= highest_fill)) continue;
    append(guards, read);
    return Mask{.kept = node.operands[side],
                .condition = node.operands[0],
                .keeps_where_true = side == 1,
                .fill = *fill};
  }
  return std::nullopt;
}

bool is_causal(const ir::Graph& graph, const Mask& mask, Guards& guards) {
  Guards read;
  const std::optional<Linear> condition = Positions(graph, read).of(mask.condition);
  if (!condition) return false;
  const Linear kept = mask.keeps_where_true ? *condition : negation(*condition);
  if (!is_row_less_column(kept.layout)) return false;
  append(guards, read);
  return true;
}

bool keeps_matrices(const ir::Graph& graph, NodeId id) {
  const ir::Node& node = graph[id];
  if (node.op != Op::kBroadcast && node.op != Op::kReshape && node.op != Op::kCast) return false;
  const auto matrix_of = [](const ir::Type& type) {
    return absl::MakeConstSpan(type.shape).last(std::min<size_t>(type.shape.size(), 2));
  };
  const ir::Type& operand = graph[node.operands[0]].type;
  return matrix_of(operand) == matrix_of(node.type) && ir::is_float(operand.dtype);
}

bool is_causal_bias(const ir::Graph& graph, NodeId id, Guards& guards) {
  while (keeps_matrices(graph, id)) id = graph[id].operands[0];
  Guards read;
  const std::optional<Mask> mask = match_mask(graph, id, read);
  // A score can make up for the lowest f16, which is then only a bias.
  if (!mask || mask->fill > kVeryNegative || read_number(graph, mask->kept, read) != 0 ||
      !is_causal(graph, *mask, read)) {
    return false;
  }
  append(guards, read);
  return true;
}

}  // namespace braze::passes
