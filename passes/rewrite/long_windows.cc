#include "passes/rewrite/long_windows.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "ir/attributes.h"
#include "ir/views.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/formula.h"
#include "passes/rewrite/separable.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

// The windows of `taps` neighbours along the middle axis of `source`, seen in this shape.
struct LongWindow {
  ir::NodeId source;
  ir::Dims shape;
  int64_t taps;
};

// The length of the first round's windows, which leaves the fewest terms in all.
int64_t first_taps(int64_t taps) {
  const auto terms = [=](int64_t first) { return first + taps / first + taps % first; };
  int64_t best = 2;
  for (int64_t first = 3; first * first <= 2 * taps; ++first) {
    if (terms(first) < terms(best)) best = first;
  }
  return best;
}

// Whether the view's axis `taps` slides along its axis `places`, over all of a node beneath it.
std::optional<LongWindow> window_of(const ir::Graph& graph, ir::NodeId view, int taps, int places) {
  ir::IndexPool pool;
  ir::Dims shape = graph[view].type.shape;
  ir::Coordinates at = ir::any_element(pool, shape);
  ir::Coordinates slid = at;
  slid[places] = pool.add(at[places], std::exchange(slid[taps], ir::IndexPool::kZero));
  const int64_t length = std::exchange(shape[taps], 1);
  shape[places] += length - 1;
  const ir::Index expected = ir::flatten(pool, slid, shape);
  for (ir::NodeId id = view; is_strided_view(graph[id].op);) {
    at = ir::reads(pool, graph, id, at)[0].at;
    id = graph[id].operands[0];
    const ir::Type& type = graph[id].type;
    if (type.size() != ir::product(shape) || ir::flatten(pool, at, type.shape) != expected)
      continue;
    const int64_t outer = ir::product(ir::Dims(shape.begin(), shape.begin() + places));
    return LongWindow{id, {outer, shape[places], type.size() / outer / shape[places]}, length};
  }
  return std::nullopt;
}

std::optional<LongWindow> find_long_window(const ir::Graph& graph, const ir::Node& node,
                                           const ir::FusionTuning& tuning) {
  if (!is_separable(node) || !is_strided_view(graph[node.operands[0]].op)) return std::nullopt;
  const ir::Dims& shape = graph[node.operands[0]].type.shape;
  const int64_t taps = ir::reduced_length(graph, node);
  if (taps < tuning.least_split_taps ||
      static_cast<double>(node.type.size() * taps) * tuning.tap_cost < 2 * tuning.launch_cost)
    return std::nullopt;
  const ir::Dims axes = ir::reduced_axes(node);
  const auto axis = std::ranges::find(axes, taps, [&](int64_t each) { return shape[each]; });
  for (int places = 0; axis != axes.end() && places < std::ssize(shape); ++places) {
    // The first round takes nearly every element as a place, however few the windows are.
    if (places == *axis || shape[places] < 4 * first_taps(taps)) continue;
    if (auto window = window_of(graph, node.operands[0], static_cast<int>(*axis), places))
      return window;
  }
  return std::nullopt;
}

// The views are those of windows_along() in frontend/ops/windows.cc.
Formula reduce_windows(const Formula& x, ir::Op op, int64_t taps, int64_t dilation,
                       int64_t places) {
  const ir::Dims shape = x.shape();
  const auto [outer, n, inner] = std::array{shape[0], shape[1], shape[2]};
  const int64_t span = (taps - 1) * dilation + 1;
  const Formula windows = x.reshaped({outer, 1, n, inner})
                              .broadcast({outer, span + 1, n, inner})
                              .reshaped({outer, (span + 1) * n, inner})
                              .window(1, 0, span * (n + 1))
                              .reshaped({outer, span, n + 1, inner})
                              .stepped(1, dilation)
                              .window(2, 0, places)
                              .permuted({0, 2, 3, 1});
  return x.make({op, {x.dtype(), {outer, places, inner, 1}}, {windows.id()}, {3}})
      .reshaped({outer, places, inner});
}

ir::NodeId in_two_rounds(Replacement& out, const ir::Node& node, const LongWindow& window) {
  const ir::Op op = combining_op(node);
  const Formula x = Formula(out, window.source).reshaped(window.shape);
  const int64_t places = window.shape[1] - window.taps + 1;
  const int64_t first = first_taps(window.taps);
  const int64_t second = window.taps / first;
  const Formula parts = reduce_windows(x, op, first, 1, places + (second - 1) * first);
  Formula total = reduce_windows(parts, op, second, first, places);
  for (int64_t tap = first * second; tap < window.taps; ++tap)
    total = Formula::apply(*info(op).combiner, {total, x.window(1, tap, tap + places)});
  if (node.op == ir::Op::kMean)
    total = Formula::apply(ir::Op::kDivide, {total, total.like(static_cast<double>(window.taps))});
  return total.reshaped(node.type.shape).id();
}

}  // namespace

ir::Graph split_long_windows(ir::Graph graph, const ir::Target& target) {
  const ir::FusionTuning& tuning = target.tuning->fusion;
  const auto gains = [&](const ir::Node& node) {
    return find_long_window(graph, node, tuning).has_value();
  };
  if (std::ranges::none_of(graph.nodes, gains)) return graph;
  ir::Rewriter rewriter(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    Replacement out(rewriter, id);
    const ir::Node node = rewriter.translate(id);
    const std::optional<LongWindow> window = find_long_window(out.graph(), node, tuning);
    rewriter.replace(id, window ? in_two_rounds(out, node, *window) : out.add(node));
  }
  return remove_dead_nodes(std::move(rewriter).finish());
}

}  // namespace braze::passes
