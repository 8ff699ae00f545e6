#include "passes/loops/trim.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "ir/library/loop.h"
#include "ir/rewriter.h"
#include "passes/rewrite/dead_code.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

class Trimming {
 public:
  Trimming(const Graph& graph, const Node& loop, const std::vector<int>& used_results)
      : loop_(loop),
        function_(ir::callee(graph, loop)),
        states_(ir::state_count(loop)),
        is_kept_(states_),
        is_read_(ir::parameter_count(loop)) {
    if (ir::is_branch(graph, loop)) read_state_for_captures();
    std::vector<int> needed = used_results;
    if (loop.op == Op::kWhile) needed.push_back(0);
    std::vector<bool> reached(function_.body.size());
    while (!needed.empty()) {
      const int state = needed.back();
      needed.pop_back();
      if (is_kept_[state] || is_invariant(state)) continue;
      is_kept_[state] = true;
      reach(function_.body.outputs[state], reached, needed);
    }
  }

  [[nodiscard]] bool is_kept(int state) const { return is_kept_[state]; }
  [[nodiscard]] bool changes_nothing() const {
    return std::ranges::count(is_kept_, false) == 0 &&
           std::find(is_read_.begin() + states_, is_read_.end(), false) == is_read_.end();
  }

  // `node` is the loop, with its operands in the new graph. It has no state if none is kept.
  Node apply(Node node, std::vector<ir::FunctionHandle>& functions) && {
    const Node old = std::move(node);
    Node loop{.op = old.op, .attributes = old.attributes};
    std::vector<int> numbers(is_read_.size());
    const auto add_operand = [&](int number) {
      numbers[number] = static_cast<int>(loop.operands.size());
      loop.operands.push_back(old.operands[number]);
    };
    Graph& body = function_.body;
    const std::vector<NodeId> outputs = std::exchange(body.outputs, {});
    for (int state = 0; state < states_; ++state) {
      if (!is_kept_[state]) continue;
      add_operand(state);
      body.outputs.push_back(outputs[state]);
      loop.results.push_back(old.result_types()[state]);
    }
    if (loop.results.empty()) return {};
    for (int number = 0; number < std::ssize(is_read_); ++number) {
      if (is_read_[number] && (number >= states_ || !is_kept_[number])) add_operand(number);
    }
    if (old.op == Op::kRepeat) loop.operands.push_back(ir::count_operand(old));
    if (loop.results.size() == 1) loop.type = std::exchange(loop.results, {})[0];
    body = remove_dead_nodes(body);
    for (Node& each : body.nodes) {
      if (each.op == Op::kParameter) each.attributes[0] = numbers[ir::parameter_info(each).number];
    }
    loop.attributes[ir::kTableAttribute] =
        ir::number_in(functions, ir::make_function(std::move(function_)));
    return loop;
  }

 private:
  // A branch's state still has its first value when the body reads it, which can then change it in
  // place.
  void read_state_for_captures() {
    const auto* const state = loop_.operands.begin();
    for (Node& node : function_.body.nodes) {
      if (node.op != Op::kParameter) continue;
      const auto* const same =
          std::find(state, state + states_, loop_.operands[ir::parameter_info(node).number]);
      if (same != state + states_ && ir::parameter_info(node).number >= states_) {
        node.attributes[0] = same - state;
      }
    }
  }

  [[nodiscard]] bool is_invariant(int state) const {
    const Node& output = function_.body[function_.body.outputs[state]];
    return output.op == Op::kParameter && ir::parameter_info(output).number == state &&
           (loop_.op != Op::kWhile || state > 0);
  }

  void reach(NodeId output, std::vector<bool>& reached, std::vector<int>& needed) {
    for (std::vector<NodeId> pending = {output}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (reached[id]) continue;
      reached[id] = true;
      const Node& node = function_.body[id];
      pending.insert(pending.end(), node.operands.begin(), node.operands.end());
      if (node.op != Op::kParameter) continue;
      const int number = ir::parameter_info(node).number;
      is_read_[number] = true;
      if (number < states_) needed.push_back(number);
    }
  }

  const Node& loop_;
  ir::Function function_;
  int states_;
  std::vector<bool> is_kept_;
  std::vector<bool> is_read_;  // by parameter
};

// Gives the new node for each part of the state. One that is not kept keeps its first value.
std::vector<NodeId> add_trimmed(NodeId id, const Node& old, Trimming trimming,
                                std::vector<ir::FunctionHandle>& functions,
                                ir::Rewriter& rewriter) {
  Node translated = rewriter.translate(id);
  std::vector<NodeId> values(translated.operands.begin(),
                             translated.operands.begin() + ir::state_count(old));
  std::vector<int> kept;
  for (int state = 0; state < ir::state_count(old); ++state) {
    if (trimming.is_kept(state)) kept.push_back(state);
  }
  const Node loop = std::move(trimming).apply(std::move(translated), functions);
  if (kept.empty()) return values;
  const NodeId whole = rewriter.add(id, loop);
  for (int64_t i = 0; i < std::ssize(kept); ++i) {
    values[kept[i]] =
        kept.size() == 1 ? whole : rewriter.add(id, {Op::kResult, loop.results[i], {whole}, {i}});
  }
  return values;
}

// Says whether it has changed anything. Every node of the graph is needed.
bool trim_once(Graph& graph) {
  absl::flat_hash_map<NodeId, std::vector<int>> used;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::kResult) {
      used[node.operands[0]].push_back(static_cast<int>(ir::result_index(node)));
    } else if (ir::is_loop(node.op) && !node.has_several_results()) {
      used[id] = {0};
    }
  }
  ir::Rewriter rewriter(graph);
  std::vector<ir::FunctionHandle> functions = graph.functions;
  absl::flat_hash_map<NodeId, std::vector<NodeId>> trimmed;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::kResult && trimmed.contains(node.operands[0])) {
      rewriter.replace(id, trimmed[node.operands[0]][ir::result_index(node)]);
      continue;
    }
    if (ir::is_loop(node.op)) {
      if (Trimming trimming(graph, node, used[id]); !trimming.changes_nothing()) {
        trimmed[id] = add_trimmed(id, node, std::move(trimming), functions, rewriter);
        rewriter.replace(id, trimmed[id][0]);
        continue;
      }
    }
    rewriter.copy(id);
  }
  graph = std::move(rewriter).finish();
  graph.functions = std::move(functions);
  return !trimmed.empty();
}

}  // namespace

// What one loop no longer reads may be the result of an earlier one.
Graph trim_loops(Graph graph) {
  constexpr int kMaxRounds = 4;
  if (std::ranges::none_of(graph.nodes, ir::is_loop, &Node::op)) return graph;
  for (int round = 0; round < kMaxRounds && trim_once(graph); ++round) {
    graph = remove_dead_nodes(graph);
  }
  return graph;
}

}  // namespace braze::passes
