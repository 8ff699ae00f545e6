#include "passes/loops/shared_state.h"

#include <algorithm>
#include <optional>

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

// Each part of the state that has the size of `shared` takes the shape `whole`.
struct Sharing {
  ir::Dims shared;  // of the same rank
  ir::Dims whole;

  [[nodiscard]] bool applies(const ir::Type& type) const {
    return type.size() == ir::product(shared);
  }
  NodeId spread(NodeId value, NodeId origin, ir::Rewriter& rewriter) const {
    const ir::DType dtype = rewriter.result()[value].type.dtype;
    value = rewriter.add(origin, {Op::kReshape, {dtype, shared}, {value}});
    return rewriter.add(origin, {Op::kBroadcast, {dtype, whole}, {value}});
  }
};

std::optional<Sharing> sharing_in(const Graph& body, const Node& node) {
  if (node.op != Op::kBroadcast) return std::nullopt;
  Sharing sharing{body[node.operands[0]].type.shape, node.type.shape};
  sharing.shared.insert(sharing.shared.begin(), sharing.whole.size() - sharing.shared.size(), 1);
  return sharing;
}

// Nothing if that state goes anywhere but through elementwise work to itself and to such
// broadcasts.
std::optional<Graph> body_with_copies(const Graph& body, const Sharing& sharing) {
  ir::Rewriter rewriter(body);
  std::vector<bool> is_copied(body.size());
  const auto copies_of = [&](NodeId value, NodeId reader) {
    return is_copied[value] ? rewriter[value] : sharing.spread(rewriter[value], reader, rewriter);
  };
  for (NodeId id = 0; id < body.size(); ++id) {
    Node node = body[id];
    const bool is_state = node.op == Op::kParameter && sharing.applies(node.type) &&
                          ir::parameter_info(node).number < std::ssize(body.outputs);
    if (!is_state &&
        std::ranges::none_of(node.operands, [&](NodeId each) { return is_copied[each]; })) {
      rewriter.copy(id);
      continue;
    }
    const std::optional<Sharing> own = sharing_in(body, node);
    is_copied[id] = !own;
    if (node.op == Op::kReshape ||
        (own && own->shared == sharing.shared && own->whole == sharing.whole)) {
      rewriter.replace(id, rewriter[node.operands[0]]);
    } else if (is_state || kind(node.op) == ir::OpKind::kElementwise) {
      for (NodeId& operand : node.operands) operand = copies_of(operand, id);
      node.type.shape = sharing.whole;
      rewriter.replace(id, std::move(node));
    } else {
      return std::nullopt;
    }
  }
  std::vector<NodeId> outputs;
  outputs.reserve(body.outputs.size());
  for (const NodeId id : body.outputs)
    outputs.push_back(sharing.applies(body[id].type) ? copies_of(id, id) : rewriter[id]);
  Graph result = std::move(rewriter).finish();
  result.outputs = std::move(outputs);
  return remove_dead_nodes(result);
}

// Also gives the loop's node in the new graph.
std::pair<Graph, NodeId> with_body(const Graph& graph, NodeId loop, Graph body,
                                   const Sharing& sharing) {
  std::vector<ir::FunctionHandle> functions = graph.functions;
  ir::Function function = ir::callee(graph, graph[loop]);
  function.body = std::move(body);
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = rewriter.translate(id);
    if (id == loop) {
      node.attributes[ir::kTableAttribute] = ir::number_in(functions, ir::make_function(function));
      for (size_t state = 0; state < node.results.size(); ++state) {
        if (!sharing.applies(node.results[state])) continue;
        node.operands[state] = sharing.spread(node.operands[state], id, rewriter);
        node.results[state].shape = sharing.whole;
      }
    } else if (node.op == Op::kResult && graph[id].operands[0] == loop &&
               sharing.applies(node.type)) {
      node.type.shape = sharing.whole;
      const NodeId first = rewriter.add(id, {Op::kSlice,
                                             {node.type.dtype, sharing.shared},
                                             {rewriter.add(id, node)},
                                             ir::leading_window(node.type.rank())});
      node = {Op::kReshape, graph[id].type, {first}};
    }
    rewriter.replace(id, std::move(node));
  }
  const NodeId moved = rewriter[loop];
  Graph result = std::move(rewriter).finish();
  result.functions = std::move(functions);
  return {std::move(result), moved};
}

// The first broadcast from the size of one part of the state to the shape of another.
std::optional<Sharing> find_sharing(const Graph& body, const Node& loop) {
  for (const Node& node : body.nodes) {
    std::optional<Sharing> sharing = sharing_in(body, node);
    if (sharing && ir::product(sharing->shared) > 1 && !sharing->applies(node.type) &&
        std::ranges::any_of(loop.results,
                            [&](const ir::Type& type) { return sharing->applies(type); }) &&
        std::ranges::count(loop.results, sharing->whole, &ir::Type::shape) > 0)
      return sharing;
  }
  return std::nullopt;
}

// Every element repeats the work on smaller values, and is spared a trip to memory in each step.
// That trip is priced as if it stayed in the cache, so a close call leaves the loop as it is.
bool copies_pay(const Graph& body, const Node& loop, const Sharing& sharing,
                const ir::Target& target) {
  const int64_t elements = ir::product(sharing.whole);
  int64_t state_bytes = 0;
  int64_t copied_bytes = 0;
  for (const ir::Type& type : loop.results) {
    if (type.size() == elements) state_bytes += type.bytes();
    if (sharing.applies(type)) copied_bytes += elements * ir::byte_size(type.dtype);
  }
  // The copies are stored at the start and at the end.
  if (2 * (copied_bytes - state_bytes) > target.tuning->fusion.memory_allowance) return false;

  double instructions = 0;
  for (const Node& node : body.nodes) {
    if (node.type.size() > 1 && node.type.size() < elements)
      instructions += info(node.op).cost * (ir::byte_size(node.type.dtype) == 8 ? 2 : 1);
  }
  const ir::LoopTuning& tuning = target.tuning->loops;
  const double added =
      instructions * static_cast<double>(elements) / tuning.instructions_per_second_per_sm;
  const double spared =
      2 * static_cast<double>(state_bytes) / (tuning.bytes_per_second_per_sm * tuning.cache_gain);
  return (added - spared) / target.sm_count < 2 * tuning.launch_seconds;
}

// A block computes what its row shares only once, which no copy beats if the blocks fill the GPU.
bool has_enough_block_rows(const Graph& graph, const Node& loop, const ir::Target& target) {
  const LoopSchedule schedule = schedule_loop(graph, loop, target, WithBlockRows::kYes);
  return schedule.obstacle.empty() && schedule.step.kernel.blocks >= target.sm_count;
}

}  // namespace

Graph copy_shared_state(Graph graph, const ir::Target& target) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& loop = graph[id];
    if (loop.op != Op::kRepeat || !loop.has_several_results() || ir::is_branch(graph, loop))
      continue;
    const Graph body = ir::inline_calls(ir::callee(graph, loop).body);
    const std::optional<Sharing> sharing = find_sharing(body, loop);
    if (!sharing || !copies_pay(body, loop, *sharing, target)) continue;
    std::optional<Graph> copied = body_with_copies(body, *sharing);
    if (!copied || schedule_loop(graph, loop, target).obstacle != kNoRows ||
        has_enough_block_rows(graph, loop, target))
      continue;
    auto [changed, moved] = with_body(graph, id, *std::move(copied), *sharing);
    if (!schedule_loop(changed, changed[moved], target).obstacle.empty()) continue;
    graph = std::move(changed);
    id = moved;
  }
  return graph;
}

}  // namespace braze::passes
