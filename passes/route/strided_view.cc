#include "passes/route/strided_view.h"

#include <algorithm>
#include <numeric>

#include "ir/attributes.h"
#include "ir/matrix.h"
#include "ir/views.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::Op;

// Simplification leaves short chains. The limit keeps the search linear in the graph.
constexpr size_t kLongestChain = 12;

StridedView with_axes(StridedView view, const Dims& shape, Dims strides) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  view.shape = shape;
  view.layout.strides = std::move(strides);
  return view;
}

Dims slice_strides(StridedView& view, const ir::Node& slice) {
  Dims strides = view.layout.strides;
  for (int axis = 0; axis < slice.type.rank(); ++axis) {
    const ir::WindowAxis window = ir::window_axis(slice, axis);
    const int64_t stride = strides[axis];
    if (window.slot != ir::kNoSlot && stride != 0) {
      view.layout.moving_slots.push_back(window.slot);
      view.layout.moving_strides.push_back(stride);
      view.multiple = std::gcd(view.multiple, window.multiple * stride);
    }
    if (slice.type.shape[axis] == 1) continue;
    if (window.step < 0) {
      const int64_t highest = (slice.type.shape[axis] - 1) * -window.step * stride;
      view.layout.offset += highest;
      view.multiple = std::gcd(view.multiple, highest);
    }
    strides[axis] = stride * window.step;
  }
  return strides;
}

// A sum with a product, such as its bias, is likely to fold into the call that stores the product.
bool adds_to_a_product(const ir::Graph& graph, const ir::Node& node) {
  return node.op == Op::kAdd && std::ranges::any_of(node.operands, [&](ir::NodeId operand) {
           return ir::kind(graph[ir::behind_reshapes(graph, operand)].op) == ir::OpKind::kLibrary;
         });
}

}  // namespace

StridedView StridedView::whole(const ir::Graph& graph, ir::NodeId id) {
  const Dims& shape = graph[id].type.shape;
  return with_axes({.base = id}, shape, ir::dense_strides(shape));
}

bool StridedView::is_whole(const ir::Graph& graph) const {
  return ir::product(shape) == graph[base].type.size() &&
         layout.strides == with_axes({}, shape, ir::dense_strides(shape)).layout.strides;
}

bool is_strided_view(Op op) {
  return op == Op::kReshape || op == Op::kBroadcast || op == Op::kPermute || op == Op::kSlice;
}

std::optional<StridedView> reshape_view(StridedView view, const Dims& shape) {
  // From the innermost axis out, new axes are cut from a run of old ones that nest evenly.
  Dims strides(shape.size());
  size_t old_axis = view.shape.size();
  int64_t left = 1;
  int64_t stride = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      --old_axis;
      if (view.shape[old_axis] == 1) continue;
      if (left == 1) stride = view.layout.strides[old_axis];
      if (view.layout.strides[old_axis] != stride * left) return std::nullopt;
      left *= view.shape[old_axis];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return with_axes(std::move(view), shape, std::move(strides));
}

std::optional<StridedView> apply_view(StridedView view, const ir::Node& node) {
  Dims strides;
  if (node.op == Op::kReshape) return reshape_view(std::move(view), node.type.shape);
  if (node.op == Op::kBroadcast) {
    strides = view.layout.strides;
    strides.insert(strides.begin(), node.type.shape.size() - strides.size(), 0);
  } else if (node.op == Op::kPermute) {
    for (const int64_t axis : ir::permutation(node)) strides.push_back(view.layout.strides[axis]);
  } else {
    strides = slice_strides(view, node);
  }
  return with_axes(std::move(view), node.type.shape, std::move(strides));
}

bool is_stored_anyway(const ir::Node& node) {
  return node.op == Op::kParameter || ir::kind(node.op) == ir::OpKind::kLibrary ||
         ir::kind(node.op) == ir::OpKind::kContraction || ir::kind(node.op) == ir::OpKind::kResult;
}

std::optional<StridedView> find_view(const ir::Graph& graph, ir::NodeId id,
                                     absl::FunctionRef<bool(const StridedView&)> accept) {
  absl::InlinedVector<ir::NodeId, kLongestChain> chain = {id};
  while (chain.size() < kLongestChain && is_strided_view(graph[chain.back()].op)) {
    chain.push_back(graph[chain.back()].operands[0]);
  }
  for (size_t base = chain.size(); base-- > 0;) {
    std::optional<StridedView> view = StridedView::whole(graph, chain[base]);
    for (size_t i = base; view && i-- > 0;) view = apply_view(*std::move(view), graph[chain[i]]);
    if (view && accept(*view)) return view;
  }
  return std::nullopt;
}

std::optional<StridedView> find_operand(const ir::Graph& graph, ir::NodeId id,
                                        absl::FunctionRef<bool(const StridedView&)> accept) {
  return find_view(graph, id, [&](const StridedView& view) {
    const ir::Node& base = graph[view.base];
    // A scalar of rank 0 has no place in memory.
    if (base.op == Op::kScalar && base.type.rank() == 0) return false;
    if (distinct_elements(view) < base.type.size() && !is_stored_anyway(base) &&
        ir::kind(base.op) != ir::OpKind::kScatter && !adds_to_a_product(graph, base)) {
      return false;
    }
    return std::ranges::none_of(view.layout.strides, [](int64_t stride) { return stride < 0; }) &&
           accept(view);
  });
}

std::optional<ir::MatrixOrder> order_of(const StridedView& view) {
  return ir::matrix_order(view.shape[view.shape.size() - 2], view.shape.back(),
                          view.layout.strides);
}

StridedView matrix_operand(const ir::Graph& graph, ir::NodeId id) {
  return *find_operand(graph, id,
                       [](const StridedView& view) { return order_of(view).has_value(); });
}

bool is_aligned(const ir::Graph& graph, const StridedView& matrices) {
  const int64_t per_chunk = ir::kChunkBytes / byte_size(graph[matrices.base].type.dtype);
  const ir::Dims& strides = matrices.layout.strides;
  const int64_t step = std::accumulate(strides.begin(), strides.end() - 2,
                                       std::gcd(order_of(matrices)->leading, matrices.multiple),
                                       std::gcd<int64_t, int64_t>);
  return step % per_chunk == 0 && ir::alignment_of(graph, matrices.base) >= ir::kChunkBytes;
}

StridedView deepest_view(const ir::Graph& graph, ir::NodeId id) {
  return *find_view(graph, id, [](const StridedView&) { return true; });
}

ir::Access beneath_views(ir::IndexPool& pool, const ir::Graph& graph, ir::NodeId id,
                         ir::Coordinates at) {
  for (; is_strided_view(graph[id].op); id = graph[id].operands[0])
    at = ir::reads(pool, graph, id, at)[0].at;
  return {id, ir::flatten(pool, at, graph[id].type.shape)};
}

ir::NodeId source_of_windows(const ir::Graph& graph, ir::NodeId id) {
  const auto below = [&](ir::NodeId node) { return graph[node].operands[0]; };
  ir::NodeId source = ir::kNoNode;
  for (; is_strided_view(graph[id].op); id = below(id)) {
    if (graph[id].op == ir::Op::kSlice && graph[below(id)].op == ir::Op::kReshape &&
        graph[below(below(id))].op == ir::Op::kBroadcast) {
      source = ir::behind_reshapes(graph, below(below(below(id))));
    }
  }
  return source != ir::kNoNode && graph[id].op == ir::Op::kPad ? below(id) : source;
}

bool are_one_view(const ir::Graph& graph, ir::NodeId a, ir::NodeId b) {
  const auto key = [&](ir::NodeId id) {
    const StridedView view = deepest_view(graph, id);
    const ir::Layout& layout = view.layout;
    return std::tuple(view.base, view.shape, layout.strides, layout.offset, layout.moving_slots,
                      layout.moving_strides);
  };
  return key(a) == key(b);
}

int64_t distinct_elements(const StridedView& view) {
  int64_t count = 1;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.layout.strides[axis] != 0) count *= view.shape[axis];
  }
  return count;
}

}  // namespace braze::passes
