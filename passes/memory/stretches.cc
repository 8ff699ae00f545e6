#include "passes/memory/stretches.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "ir/views.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::NodeId;
using ir::Op;

// The bytes that the plan stores for each origin, but does not return.
absl::flat_hash_map<NodeId, double> temporary_bytes(const ir::Plan& plan) {
  const Graph& graph = plan.graph;
  std::vector<bool> is_output(graph.size());
  for (const NodeId output : graph.outputs) is_output[ir::behind_reshapes(graph, output)] = true;
  absl::flat_hash_map<NodeId, double> bytes;
  for (const ir::Step& step : plan.steps) {
    for (const NodeId output : step.outputs) {
      const ir::Node& node = graph[output];
      if (is_output[output] || node.op == Op::kPiece) continue;
      const int64_t scratch = step.scratch_bytes / std::ssize(step.outputs);
      bytes[node.origin] += static_cast<double>(node.type.bytes() + scratch);
    }
  }
  return bytes;
}

}  // namespace

ProgramOrder::ProgramOrder(const Graph& graph) : alive_after(graph.size() + 1) {
  std::vector<NodeId> last_uses(graph.size());
  std::vector<bool> is_output(graph.size());
  for (const NodeId output : graph.outputs) {
    last_uses[output] = graph.size();
    is_output[output] = true;
  }
  const auto is_view = [&](NodeId id) {
    return ir::is_read_in_place(graph[id].op) && (!is_output[id] || graph[id].op == Op::kParameter);
  };
  for (NodeId id = graph.size(); id-- > 0;) {
    last_uses[id] = std::max(last_uses[id], id);
    for (const NodeId operand : graph[id].operands) {
      last_uses[operand] = std::max(last_uses[operand], is_view(id) ? last_uses[id] : id);
    }
  }
  std::vector<double> freed(graph.size() + 1);
  double alive = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    double bytes = 0;
    if (!is_view(id)) {
      for (const ir::Type& type : node.result_types()) bytes += static_cast<double>(type.bytes());
    }
    const bool changes_base = node.op == Op::kUpdate || kind(node.op) == ir::OpKind::kScatter;
    const bool is_in_place =
        node.op == Op::kResult ||
        (changes_base && !is_view(node.operands[0]) && last_uses[node.operands[0]] == id);
    if (!is_in_place) peak = std::max(peak, alive + bytes);
    if (node.has_several_results()) bytes = 0;  // each of its kResult nodes has its own
    freed[last_uses[id]] += bytes;
    alive += bytes - freed[id];
    alive_after[id] = alive;
  }
}

std::vector<NodeId> choose_stretches(const Graph& graph, const ProgramOrder& order,
                                     const ir::Plan& plan, double budget) {
  absl::flat_hash_map<NodeId, double> stored = temporary_bytes(plan);
  std::vector<double> stored_before(graph.size() + 1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    double bytes = std::exchange(stored[node.origin], 0);
    // The plan may have merged it with an equal one, which the stretches will not.
    if (kind(node.op) == ir::OpKind::kLibrary || kind(node.op) == ir::OpKind::kScan) {
      bytes = std::max(bytes, static_cast<double>(node.type.bytes()));
    }
    stored_before[id + 1] = stored_before[id] + bytes;
  }

  std::vector<NodeId> starts;
  NodeId start = 0;
  for (NodeId id = 1; id < graph.size(); ++id) {
    const double so_far = stored_before[id] - stored_before[start];
    if (so_far == 0 || stored_before[id + 1] == stored_before[id] ||
        stored_before[id + 1] - stored_before[start] <= budget)
      continue;
    NodeId best = ir::kNoNode;
    for (NodeId next = id;
         next > start && 2 * (stored_before[next] - stored_before[start]) >= so_far; --next) {
      const bool has_own_origin = graph[next].origin > graph[next - 1].origin;
      if (has_own_origin &&
          (best == ir::kNoNode || order.alive_after[next - 1] < order.alive_after[best - 1]))
        best = next;
    }
    if (best == ir::kNoNode) continue;
    start = best;
    starts.push_back(graph[start].origin);
  }
  std::ranges::sort(starts);
  return starts;
}

std::vector<int> stretches_of(const Graph& graph) {
  std::vector<int> stretches(graph.size());
  int stretch = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    while (stretch < std::ssize(graph.stretch_starts) &&
           graph.stretch_starts[stretch] <= graph[id].origin)
      ++stretch;
    stretches[id] = stretch;
  }
  return stretches;
}

std::vector<bool> crossing_values(const Graph& graph, const std::vector<int>& stretches) {
  std::vector<bool> crosses(graph.size());
  if (graph.stretch_starts.empty()) return crosses;
  for (NodeId id = graph.size(); id-- > 0;) {
    const bool passes_on = crosses[id] && ir::is_read_in_place(graph[id].op);
    for (const NodeId operand : graph[id].operands) {
      if (passes_on || stretches[operand] < stretches[id]) crosses[operand] = true;
    }
  }
  return crosses;
}

}  // namespace braze::passes
