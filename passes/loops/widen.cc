// A wide value repeats its rows: wide[..., i] is value[..., i % length]. The added lanes thus do
// what other lanes do, and meet no other index or number. In
//
//   next = max(state[:, :, newaxis] + transitions, 1)
//
// the sum and the maximum become wide. `transitions` is read through a view that wraps around, and
// the axis that is reduced reads the first `length` elements of the wide state.
#include "passes/loops/widen.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "ir/library/loop.h"
#include "ir/rewriter.h"
#include "passes/loops/schedules.h"
#include "passes/rewrite/dead_code.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

struct RowWidth {
  int64_t length = 0;

  [[nodiscard]] int64_t width() const { return ir::round_up(length, int64_t{ir::kWarpLanes}); }
  [[nodiscard]] bool applies(const ir::Type& type) const {
    return type.rank() > 0 && type.shape.back() == length;
  }
  [[nodiscard]] ir::Type wide(ir::Type type) const {
    if (applies(type)) type.shape.back() = width();
    return type;
  }
};

Node leading_part(NodeId whole, const ir::Type& type) {
  return {Op::kSlice, type, {whole}, ir::leading_window(type.rank())};
}

// The line of a parameter may lie outside the loop, so its views take that of its first reader.
NodeId view_origin(const Graph& body, NodeId id) {
  for (NodeId reader = id; body[id].op == Op::kParameter && reader < body.size(); ++reader) {
    if (std::ranges::count(body[reader].operands, id) > 0) return reader;
  }
  return id;
}

// The width is less than twice the length, so two copies cover it.
NodeId wrap_rows(NodeId value, const RowWidth& rows, NodeId origin, ir::Rewriter& rewriter) {
  const ir::Type type = rewriter.result()[value].type;
  const auto view = [&](Op op, const ir::Dims& last_axes) {
    ir::Type seen = type;
    seen.shape.pop_back();
    seen.shape.insert(seen.shape.end(), last_axes.begin(), last_axes.end());
    value = rewriter.add(origin, {op, seen, {value}});
  };
  view(Op::kReshape, {1, rows.length});
  view(Op::kBroadcast, {2, rows.length});
  view(Op::kReshape, {2 * rows.length});
  return rewriter.add(origin, leading_part(value, rows.wide(type)));
}

// Gives every value with such rows a wide twin, and keeps whichever of the two is needed.
class BodyWidening {
 public:
  BodyWidening(const Graph& body, int states, RowWidth rows)
      : body_(body), states_(states), rows_(rows), rewriter_(body), twins_(body.size()) {}

  Graph run() && {
    for (NodeId id = 0; id < body_.size(); ++id) add(id);
    std::vector<NodeId> outputs;
    outputs.reserve(body_.outputs.size());
    for (const NodeId id : body_.outputs) outputs.push_back(twins_[id]);
    Graph result = std::move(rewriter_).finish();
    result.outputs = std::move(outputs);
    return remove_dead_nodes(result);
  }

 private:
  void add(NodeId id) {
    const Node& node = body_[id];
    Node twin = node;
    twin.type = rows_.wide(node.type);
    for (NodeId& operand : twin.operands) operand = twins_[operand];
    if (!rows_.applies(node.type)) {
      twins_[id] = reduces_one_row(node) ? rewriter_.replace(id, reduce_wide_row(id, twin))
                                         : rewriter_.copy(id);
    } else if (node.op == Op::kParameter && ir::parameter_info(node).number < states_) {
      twins_[id] = rewriter_.add(id, twin);
      rewriter_.replace(id,
                        rewriter_.add(view_origin(body_, id), leading_part(twins_[id], node.type)));
      state_size_ = std::min(state_size_, node.type.size());
    } else {
      const NodeId narrow = rewriter_.copy(id);
      twins_[id] = keeps_columns(node)
                       ? rewriter_.add(id, twin)
                       : wrap_rows(narrow, rows_, view_origin(body_, id), rewriter_);
    }
  }

  // Whether each position of the last axis comes from the same position of the operands.
  [[nodiscard]] bool keeps_columns(const Node& node) const {
    const auto operand = [&](int i) -> const ir::Type& { return body_[node.operands[i]].type; };
    if (node.op == Op::kScalar || node.op == Op::kConstant || node.op == Op::kBroadcast)
      return true;
    if (node.operands.empty() || !rows_.applies(operand(0))) return false;
    if (node.op == Op::kSlice || node.op == Op::kUpdate) {
      return ir::window_axis(node, node.type.rank() - 1).step == 1 &&
             (node.op == Op::kSlice || rows_.applies(operand(1)));
    }
    if (node.op == Op::kGather || node.op == Op::kScatterSet) {
      const ir::Type& points = node.op == Op::kGather ? node.type : operand(1);
      const ir::Dims& sources = ir::axis_sources(node);
      return rows_.applies(points) && sources.back() == points.rank() - 1 &&
             std::ranges::count(sources, sources.back()) == 1;
    }
    return node.op == Op::kReshape || ir::kind(node.op) == ir::OpKind::kElementwise ||
           ir::kind(node.op) == ir::OpKind::kReduction;
  }

  // The lanes can share such a reduction, each with the elements that it has computed.
  [[nodiscard]] bool reduces_one_row(const Node& node) const {
    if (node.op != Op::kSum && !ir::has_flag(node.op, ir::kNeedsElements)) return false;
    const ir::Type& terms = body_[node.operands[0]].type;
    return rows_.applies(terms) && terms.size() <= state_size_ &&
           ir::reduced_axes(node) == ir::Dims{terms.rank() - 1};
  }

  // Repeated elements change neither an extreme nor its first position, but a sum has to skip them.
  Node reduce_wide_row(NodeId id, Node twin) {
    if (twin.op != Op::kSum) return twin;
    const auto add = [&](Node node) { return rewriter_.add(id, std::move(node)); };
    const ir::Type terms = rewriter_.result()[twin.operands[0]].type;
    const ir::Type row{ir::DType::kI64, {rows_.width()}};
    const NodeId columns = add({Op::kIota, row});
    const NodeId length = add({Op::kConstant, row, {}, {rows_.length}});
    const NodeId is_first = add({Op::kLess, {ir::DType::kBool, row.shape}, {columns, length}});
    const NodeId counts = add({Op::kBroadcast, {ir::DType::kBool, terms.shape}, {is_first}});
    const auto identity = static_cast<int64_t>(ir::from_double(-0.0, terms.dtype));
    const NodeId nothing = add({Op::kConstant, terms, {}, {identity}});
    twin.operands[0] = add({Op::kSelect, terms, {counts, twin.operands[0], nothing}});
    return twin;
  }

  const Graph& body_;
  int states_;
  RowWidth rows_;
  ir::Rewriter rewriter_;
  std::vector<NodeId> twins_;  // the value itself, if it has other rows
  int64_t state_size_ = INT64_MAX;
};

struct WideLoop {
  RowWidth rows;
  ir::FunctionHandle function;
};

// Its operands are still the narrow ones.
Node wide_loop_node(Node loop, const WideLoop& wide, std::vector<ir::FunctionHandle>& functions) {
  loop.type = wide.rows.wide(loop.type);
  for (ir::Type& type : loop.results) type = wide.rows.wide(type);
  loop.attributes[ir::kTableAttribute] = ir::number_in(functions, wide.function);
  return loop;
}

bool is_one_kernel(const Graph& graph, const Node& loop, const WideLoop& wide,
                   const ir::Target& target) {
  Graph trial{.scalars = graph.scalars};
  Node node = wide_loop_node(loop, wide, trial.functions);
  for (int i = 0; i < std::ssize(node.operands); ++i) {
    Node source = graph[node.operands[i]];
    if (!source.operands.empty()) source = ir::parameter(source.type, {});
    if (i < ir::state_count(loop)) source.type = wide.rows.wide(source.type);
    node.operands[i] = trial.add(std::move(source));
  }
  const LoopSchedule schedule = schedule_loop(trial, node, target);
  return schedule.obstacle.empty() && schedule.step.kernel.lanes > 1;
}

// `is_copied` says whether a result will also be stored without its added columns. It then takes
// more than twice its memory, and the excess has to fit the allowance of a plan.
std::optional<WideLoop> find_wide_loop(const Graph& graph, const Node& loop,
                                       const ir::Target& target, auto is_copied) {
  if (target.warp_size != ir::kWarpLanes || ir::is_branch(graph, loop)) return std::nullopt;
  std::set<int64_t> lengths;
  for (const ir::Type& type : loop.result_types()) {
    const int64_t length = type.rank() == 0 ? 0 : type.shape.back();
    if (2 * length > ir::kWarpLanes && length % ir::kWarpLanes != 0 &&
        length < ir::kWarpLanes * target.tuning->loops.max_state_words) {
      lengths.insert(length);
    }
  }
  if (lengths.empty()) return std::nullopt;
  const LoopSchedule narrow = schedule_loop(graph, loop, target);
  const ir::LoopKernel& kernel = narrow.step.kernel;
  const bool lacks_threads =
      narrow.obstacle.empty() && kernel.tile.empty() && kernel.lanes == 1 && !kernel.is_staged &&
      kernel.rows < target.tuning->loops.few_rows_per_sm * target.sm_count / 4;
  if (narrow.obstacle != kNoRows && !lacks_threads) return std::nullopt;
  for (const int64_t length : lengths) {
    const RowWidth rows{length};
    int64_t excess = 0;
    for (int state = 0; state < ir::state_count(loop); ++state) {
      const ir::Type& type = loop.result_types()[state];
      if (is_copied(state)) excess += rows.wide(type).bytes() - type.bytes();
    }
    if (excess > target.tuning->fusion.memory_allowance) continue;
    ir::Function function = ir::callee(graph, loop);
    const Graph body = ir::inline_calls(std::move(function.body));
    function.body = BodyWidening(body, ir::state_count(loop), rows).run();
    WideLoop wide{rows, ir::make_function(std::move(function))};
    if (is_one_kernel(graph, loop, wide, target)) return wide;
  }
  return std::nullopt;
}

using Results = std::set<std::pair<NodeId, int64_t>>;  // a loop, and a part of its state

// Those that something needs other than as a loop's capture.
Results results_read_directly(const Graph& graph) {
  Results results;
  const auto add = [&](NodeId id) {
    const Node& node = graph[id];
    if (node.op == Op::kResult) results.emplace(node.operands[0], ir::result_index(node));
    if (ir::is_loop(node.op) && !node.has_several_results()) results.emplace(id, 0);
  };
  for (const Node& node : graph.nodes) {
    const size_t count = ir::is_loop(node.op) ? ir::state_count(node) : node.operands.size();
    std::for_each_n(node.operands.begin(), count, add);
  }
  std::ranges::for_each(graph.outputs, add);
  return results;
}

class RowWidening {
 public:
  RowWidening(const Graph& graph, const ir::Target& target)
      : graph_(graph), rewriter_(graph), functions_(graph.functions) {
    const Results read = results_read_directly(graph);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!ir::is_loop(graph[id].op)) continue;
      const auto is_copied = [&](int state) {
        return graph[graph[id].operands[state]].op != Op::kUndefined || read.contains({id, state});
      };
      if (auto wide = find_wide_loop(graph, graph[id], target, is_copied)) loops_[id] = *wide;
    }
  }

  [[nodiscard]] bool finds_nothing() const { return loops_.empty(); }

  Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& old = graph_[id];
      Node node = rewriter_.translate(id);
      if (const auto loop = loops_.find(id); loop != loops_.end()) {
        node = wide_loop_node(std::move(node), loop->second, functions_);
        for (int state = 0; state < ir::state_count(old); ++state)
          node.operands[state] = wide_start(node.operands[state], loop->second.rows, id);
      } else if (old.op == Op::kResult && loops_.contains(old.operands[0])) {
        node.type = loops_[old.operands[0]].rows.wide(node.type);
      }
      if (ir::is_loop(old.op)) capture_wide_results(old, node);
      const bool is_wide = node.type != old.type;
      const NodeId added = rewriter_.replace(id, std::move(node));
      if (!is_wide) continue;
      wide_results_[id] = added;
      rewriter_.replace(id, leading_part(added, old.type));
    }
    Graph result = std::move(rewriter_).finish();
    result.functions = std::move(functions_);
    return remove_dead_nodes(result);
  }

 private:
  NodeId wide_start(NodeId first, const RowWidth& rows, NodeId loop) {
    Node node = rewriter_.result()[first];
    if (!rows.applies(node.type)) return first;
    if (node.op != Op::kUndefined && node.op != Op::kConstant && node.op != Op::kScalar)
      return wrap_rows(first, rows, loop, rewriter_);
    node.type = rows.wide(node.type);
    return rewriter_.add(loop, std::move(node));
  }

  // A capture has to be stored, so a later loop takes the wide result and slices it in its body.
  void capture_wide_results(const Node& old, Node& loop) {
    const auto is_wide = [&](NodeId id) { return wide_results_.contains(id); };
    if (std::none_of(old.operands.begin() + ir::state_count(old), old.operands.end(), is_wide))
      return;
    int64_t& number_of_function = loop.attributes[ir::kTableAttribute];
    ir::Function function = *functions_[number_of_function];
    const Graph body = std::move(function.body);
    for (int number = ir::state_count(old); number < ir::parameter_count(old); ++number) {
      if (is_wide(old.operands[number]))
        loop.operands[number] = wide_results_[old.operands[number]];
    }
    ir::Rewriter rewriter(body);
    for (NodeId id = 0; id < body.size(); ++id) {
      Node node = rewriter.translate(id);
      if (node.op == Op::kParameter)
        node.type = rewriter_.result()[loop.operands[ir::parameter_info(node).number]].type;
      const NodeId added = rewriter.replace(id, node);
      if (node.type == body[id].type) continue;
      rewriter.replace(id, rewriter.add(view_origin(body, id), leading_part(added, body[id].type)));
    }
    function.body = std::move(rewriter).finish();
    number_of_function = ir::number_in(functions_, ir::make_function(std::move(function)));
  }

  const Graph& graph_;
  ir::Rewriter rewriter_;
  std::vector<ir::FunctionHandle> functions_;
  absl::flat_hash_map<NodeId, WideLoop> loops_;
  absl::flat_hash_map<NodeId, NodeId> wide_results_;  // by the old graph's node
};

}  // namespace

Graph widen_loop_rows(Graph graph, const ir::Target& target) {
  if (!target.is_simt() || std::ranges::none_of(graph.nodes, ir::is_loop, &Node::op)) return graph;
  RowWidening widening(graph, target);
  if (widening.finds_nothing()) return graph;
  return std::move(widening).run();
}

bool can_widen_rows(const Graph& graph, const Node& loop, const ir::Target& target) {
  return find_wide_loop(graph, loop, target, [](int /*state*/) { return true; }).has_value();
}

}  // namespace braze::passes
