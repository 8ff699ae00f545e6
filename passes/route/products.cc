#include "passes/route/products.h"

#include <algorithm>
#include <array>
#include <limits>

#include <ranges>
#include "ir/attributes.h"
#include "ir/library/gemm.h"
#include "ir/matrix.h"
#include "passes/route/match.h"
#include "passes/route/product_choice.h"
#include "passes/route/shared_calls.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::DType;
using ir::NodeId;
using ir::Op;

constexpr int kSplitTerms = 3;

NodeId multiply_and_sum(Replacement& out, const ir::Node& matmul) {
  const DType arithmetic = ir::arithmetic_type(matmul.type.dtype);
  const int64_t inner_axis = matmul.type.rank() - 1;
  Dims left = out.type(matmul.operands[0]).shape;
  Dims right = out.type(matmul.operands[1]).shape;
  left.push_back(1);
  right.insert(right.end() - 2, 1);
  Dims terms = left;
  terms.back() = right.back();
  Dims sums = terms;
  sums[inner_axis] = 1;

  const auto spread = [&](NodeId operand, const Dims& shape) {
    return out.cast(out.broadcast(out.reshape(operand, shape), terms), arithmetic);
  };
  const NodeId a = spread(matmul.operands[0], left);
  const NodeId b = spread(matmul.operands[1], right);
  const NodeId sum = out.add({.op = Op::kSum,
                              .type = {arithmetic, sums},
                              .operands = {out.elementwise(Op::kMultiply, {a, b})},
                              .attributes = {inner_axis}});
  return out.reshape(out.cast(sum, matmul.type.dtype), matmul.type.shape);
}

// The same with the operands exchanged and transposed, if a vector meets a transposed matrix. Its
// sums then run through the matrix in the order of memory, and so can fuse with others that read
// it.
NodeId multiply_in_memory_order(Replacement& out, const ir::Node& matmul) {
  const Dims& shape = matmul.type.shape;
  const auto is_transposed = [&](int side) {
    const Dims strides = deepest_view(out.graph(), matmul.operands[side]).layout.strides;
    return strides[0] == 1 && strides[1] > 1;
  };
  if (shape.size() != 2 ||
      !((shape[1] == 1 && is_transposed(0)) || (shape[0] == 1 && is_transposed(1))))
    return multiply_and_sum(out, matmul);
  const ir::Node exchanged{Op::kMatmul,
                           {matmul.type.dtype, {shape[1], shape[0]}},
                           {out.transpose(matmul.operands[1]), out.transpose(matmul.operands[0])}};
  return out.reshape(multiply_and_sum(out, exchanged), shape);
}

// Converts each matrix once, however many batches it serves.
NodeId convert_matrices(Replacement& out, NodeId operand,
                        absl::FunctionRef<NodeId(NodeId)> convert) {
  Dims shape = out.type(operand).shape;
  const NodeId converted = convert(out.drop_repeats(operand, static_cast<int>(shape.size()) - 2));
  const Dims matrices = out.type(converted).shape;
  std::copy(matrices.end() - 2, matrices.end(), shape.end() - 2);
  return out.broadcast(converted, shape);
}

// An f32 is about high + low, both bf16, so a * b is about a.low * b.high + a.high * b.low +
// a.high * b.high. Laid end to end along the inner axis, the three make one product. The small
// terms come first, while the sum is still small enough to hold their bits.
NodeId split_into_bf16(Replacement& out, NodeId x, bool is_left) {
  const int axis = out.type(x).rank() - (is_left ? 1 : 2);
  const NodeId high = out.cast(x, DType::kBF16);
  const NodeId rest = out.elementwise(Op::kSubtract, {x, out.cast(high, DType::kF32)});
  // An infinity enters the last term only, or its product with a zero would give NaN.
  const NodeId infinity = out.constant(std::numeric_limits<double>::infinity(), out.type(high));
  const NodeId finite = out.elementwise(Op::kLess, {out.elementwise(Op::kAbs, {high}), infinity});
  const NodeId zero = out.constant(0, out.type(high));
  const NodeId low = out.elementwise(Op::kSelect, {finite, out.cast(rest, DType::kBF16), zero});
  const NodeId finite_high = out.elementwise(Op::kSelect, {finite, high, zero});

  ir::Node terms{.op = Op::kConcat,
                 .type = out.type(high),
                 .operands = {is_left ? low : finite_high, is_left ? finite_high : low, high},
                 .attributes = {axis}};
  const int64_t used = kSplitTerms * terms.type.shape[axis];
  const int64_t padded = ir::round_up(used, ir::kChunkHalves);
  if (padded > used) {
    terms.type.shape[axis] = padded - used;
    terms.operands.push_back(out.constant(0, terms.type));
  }
  terms.type.shape[axis] = padded;
  return out.add(std::move(terms));
}

bool has_products(const ir::Target& target, DType half) {
  return half == DType::kF16 ? target.libraries.f16_products : target.libraries.bf16_products;
}

// cuBLASLt's fast kernels for the half types read and write whole chunks of 16 bytes. The others
// are several times slower, so a large product gains by copies of what is not aligned.
class Padding {
 public:
  Padding(Replacement& out, const std::array<NodeId, 2>& operands, const ir::Target& target)
      : out_(out) {
    const ir::Type left = out.type(operands[0]);
    const int64_t depth = left.shape.back();
    const int64_t columns = out.type(operands[1]).shape.back();
    const int64_t matrices =
        distinct_elements(deepest_view(out.graph(), operands[1])) / depth / columns;
    const int64_t rows = left.size() / depth / std::max<int64_t>(matrices, 1);
    is_wanted_ = target.libraries.f16_products && ir::is_half(left.dtype) &&
                 gains_by_padding({matrices, rows, columns, depth}, target);
  }

  StridedView operand(NodeId id, bool is_left) {
    StridedView view = matrix_operand(out_.graph(), id);
    if (!is_wanted_) return view;
    const int64_t row_multiple = is_left ? 1 : ir::kChunkHalves;
    if (is_aligned(out_.graph(), view) && view.shape.back() % ir::kChunkHalves == 0 &&
        view.shape[view.shape.size() - 2] % row_multiple == 0)
      return view;
    // The copy of a right operand keeps its order in memory. That of a left one keeps its rows.
    const bool is_transposed = !is_left && order_of(view)->transposed;
    NodeId copy = ir::kNoNode;
    const NodeId padded = convert_matrices(out_, id, [&](NodeId x) {
      copy = out_.pad(is_transposed ? out_.transpose(x) : x, row_multiple, ir::kChunkHalves);
      return is_transposed ? out_.transpose(copy) : copy;
    });
    const auto over_copy =
        find_view(out_.graph(), padded, [&](const StridedView& each) { return each.base == copy; });
    return over_copy.value_or(StridedView::whole(out_.graph(), padded));
  }

 private:
  Replacement& out_;
  bool is_wanted_;
};

// Its result is f32, which the kernel that reads it rounds.
bool goes_to_bf16_library(const ir::Graph& graph, const ir::Node& matmul, const Machine& machine) {
  const int64_t depth = graph[matmul.operands[0]].type.shape.back();
  return half_of_operands(graph, matmul) == DType::kBF16 &&
         matmul.type.size() >= machine.target.tuning->products.least_bf16_library_product / depth &&
         machine.can_call(ir::OptionalCall::kBf16Product);
}

// It keeps the parts aligned, and leaves little over, since few blocks will work on that.
int64_t depth_of_parts(int64_t depth, int64_t parts) {
  constexpr int64_t kTries = 32;
  const int64_t least = ir::round_up(ir::ceil_div(depth, parts), ir::kMaxAlignment);
  int64_t best = least;
  for (int64_t i = 1; i < kTries; ++i) {
    const int64_t each = least + i * ir::kMaxAlignment;
    if (depth % each < depth % best) best = each;
  }
  return best;
}

// The parts of the depth are a further axis of the batch, and what is left over is a second call.
NodeId call_in_parts(Replacement& out, ir::Node call, const ir::Gemm& whole, int64_t parts) {
  const ir::Type type = call.type;
  const int64_t axis = type.rank() - 2;
  const int64_t a_step = whole.a.strides[axis + 1];
  const int64_t b_step = whole.b.strides[axis];
  ir::Gemm each = whole;
  each.k = depth_of_parts(whole.k, parts);
  parts = whole.k / each.k;
  each.a.strides.insert(each.a.strides.begin() + axis, each.k * a_step);
  each.b.strides.insert(each.b.strides.begin() + axis, each.k * b_step);
  ir::Node split{Op::kGemm, type, call.operands, each.attributes()};
  split.type.shape.insert(split.type.shape.begin() + axis, parts);
  ir::Type sums = split.type;
  sums.shape[axis] = 1;
  const NodeId total =
      out.reshape(out.add({Op::kSum, sums, {out.add(std::move(split))}, {axis}}), type.shape);

  const int64_t done = parts * each.k;
  if (done == whole.k) return total;
  ir::Gemm rest = whole;
  rest.k -= done;
  rest.a.offset += done * a_step;
  rest.b.offset += done * b_step;
  call.attributes = rest.attributes();
  return out.elementwise(Op::kAdd, {total, out.add(std::move(call))});
}

NodeId call_library(Replacement& out, const ir::Node& matmul, const Machine& machine) {
  const ir::Target& target = machine.target;
  const bool stays_bf16 = goes_to_bf16_library(out.graph(), matmul, machine);
  // The products of halves are exact in f32, so a library can take them as they were.
  const std::optional<DType> half = half_of_operands(out.graph(), matmul);
  const bool takes_halves =
      half && half != matmul.type.dtype && (stays_bf16 || has_products(target, *half));
  const bool may_reduce = matmul.type.dtype == DType::kF32 && !takes_halves &&
                          target.libraries.tf32_products && target.libraries.bf16_products;
  const ir::Precision precision = may_reduce ? ir::precision_of(matmul) : ir::Precision::kFull;
  ir::Type type = matmul.type;
  if (ir::is_half(type.dtype) && !has_products(target, type.dtype)) {
    type.dtype = ir::arithmetic_type(type.dtype);
  }

  std::array operands = {matmul.operands[0], matmul.operands[1]};
  for (size_t side = 0; side < operands.size(); ++side) {
    NodeId& operand = operands[side];
    if (takes_halves) {
      operand = out.before_widening(operand);
    } else if (precision == ir::Precision::kSplitBf16) {
      operand = convert_matrices(out, operand,
                                 [&](NodeId x) { return split_into_bf16(out, x, side == 0); });
    } else if (type != matmul.type && !stays_bf16) {
      operand = convert_matrices(out, operand, [&](NodeId x) { return out.cast(x, type.dtype); });
    }
  }
  Padding padding(out, operands, target);
  const StridedView left = padding.operand(operands[0], true);
  const StridedView right = padding.operand(operands[1], false);
  const ir::Gemm gemm{.k = left.shape.back(),
                      .a = left.layout,
                      .b = right.layout,
                      .tf32 = precision == ir::Precision::kTf32};
  ir::Type padded = type;
  padded.shape.back() = right.shape.back();
  const ir::Node whole{Op::kGemm, padded, {left.base, right.base}, gemm.attributes()};
  const bool may_split = ir::is_wide_float(padded.dtype) && padded.rank() < ir::kMaxRank &&
                         padded.size() > left.shape[padded.rank() - 2] * padded.shape.back();
  const int64_t parts = may_split ? parts_of_depth(padded, gemm.k, target) : 1;
  NodeId call = parts > 1 ? call_in_parts(out, whole, gemm, parts) : out.add(whole);
  if (padded != type) call = out.add({Op::kSlice, type, {call}, ir::leading_window(type.rank())});
  return out.cast(call, matmul.type.dtype);
}

NodeId route(Replacement& out, const ir::Node& matmul, const Machine& machine) {
  const ir::Target& target = machine.target;
  if (!is_worth_a_call(out.graph(), matmul, target))
    return target.is_simt() ? multiply_in_memory_order(out, matmul) : multiply_and_sum(out, matmul);
  return call_library(out, matmul, machine);
}

ir::Graph replace_products(const ir::Graph& graph,
                           absl::FunctionRef<NodeId(Replacement&, const ir::Node&)> replace) {
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::kMatmul) {
      rewriter.copy(id);
      continue;
    }
    const ir::Node matmul = rewriter.translate(id);
    Replacement out(rewriter, id);
    rewriter.replace(id, replace(out, matmul));
  }
  return std::move(rewriter).finish();
}

}  // namespace

bool is_worth_a_call(const ir::Graph& graph, const ir::Node& matmul, const ir::Target& target) {
  const ir::ProductTuning& tuning = target.tuning->products;
  const Dims& shape = matmul.type.shape;
  const int64_t m = shape[shape.size() - 2];
  const int64_t n = shape.back();
  const int64_t k = graph[matmul.operands[0]].type.shape.back();
  if (!ir::is_float(matmul.type.dtype) || k <= tuning.thin_inner_size) return false;
  if (std::max({m, n, kSplitTerms * (k + ir::kChunkHalves)}) >
      std::numeric_limits<int32_t>::max()) {
    return false;
  }
  // A generated product gives each tile one block, where a reduction has many share the depth.
  if (target.libraries.only_large_products &&
      k > tuning.largest_small_side * tuning.thin_inner_size &&
      matmul.type.size() < tuning.largest_small_side * target.sm_count)
    return false;
  // A call would store the left operand, only to read it a few times.
  const NodeId left = deepest_view(graph, matmul.operands[0]).base;
  if (n <= tuning.thin_inner_size && kind(graph[left].op) == ir::OpKind::kElementwise) return false;
  const Dims strides = deepest_view(graph, matmul.operands[1]).layout.strides;
  const bool has_one_group =
      std::ranges::all_of(std::views::iota(0, matmul.type.rank() - 2),
                          [&](int axis) { return shape[axis] == 1 || strides[axis] == 0; });
  if (ir::is_wide_float(matmul.type.dtype) && !half_of_operands(graph, matmul) &&
      n <= tuning.most_direct_filters && (n <= tuning.thin_inner_size || has_one_group) &&
      source_of_windows(graph, matmul.operands[0]) != ir::kNoNode)
    return false;
  // Batches that share their right operand are further rows of one product.
  int64_t rows = m;
  for (int axis = matmul.type.rank() - 3; axis >= 0 && strides[axis] == 0; --axis) {
    rows *= shape[axis];
  }
  const bool streams_rows = k <= tuning.most_small_depth && k * n <= tuning.largest_small_operand &&
                            matmul.type.size() >= n * tuning.least_streamed_rows;
  const auto is_narrow = [&](int64_t side) { return side <= tuning.narrow_side; };
  if (target.is_simt() && ir::is_wide_float(matmul.type.dtype) &&
      !half_of_operands(graph, matmul) &&
      (std::ranges::count_if(std::array{rows, n, k}, is_narrow) >= 2 ||
       (n <= tuning.largest_small_side && (is_narrow(k) || streams_rows)) ||
       (std::max(rows, n) <= tuning.deep_narrow_side && k >= tuning.least_split_depth)))
    return false;
  // A product with a vector reads each element of the matrix once, as a reduction does.
  return rows > 1 && n > 1 && rows * n > tuning.small_product / k;
}

ir::Graph route_products(const ir::Graph& graph, const Machine& machine) {
  return replace_products(
      graph, [&](Replacement& out, const ir::Node& matmul) { return route(out, matmul, machine); });
}

ir::Graph write_short_products_as_sums(const ir::Graph& graph, const ir::Target& target) {
  const ir::LoopTuning& tuning = target.tuning->loops;
  return replace_products(graph, [&](Replacement& out, const ir::Node& matmul) {
    const int64_t most = half_of_operands(out.graph(), matmul) || !target.is_simt()
                             ? target.tuning->products.narrow_side
                             : tuning.max_product_depth;
    const bool is_short = std::max(out.type(matmul.operands[0]).shape.back(),
                                   std::min(matmul.type.shape.back(),
                                            matmul.type.shape[matmul.type.rank() - 2])) <= most;
    return is_short ? multiply_and_sum(out, matmul) : out.add(matmul);
  });
}

}  // namespace braze::passes
