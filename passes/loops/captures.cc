#include "passes/loops/captures.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "ir/library/loop.h"
#include "ir/rewriter.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

class Sinking {
 public:
  Sinking(const Graph& graph, NodeId loop, const ir::FusionTuning& tuning)
      : graph_(graph),
        tuning_(tuning),
        loop_(graph[loop]),
        function_(ir::callee(graph, loop_)),
        rewriter_(function_.body) {}

  // The new loop, with operands of the old graph. Nothing if no capture moves.
  std::optional<Node> run(std::vector<ir::FunctionHandle>& functions) && {
    const Graph& body = function_.body;
    const int parameters = ir::parameter_count(loop_);
    for (NodeId id = 0; id < body.size(); ++id) {
      const int number = body[id].op == Op::kParameter ? ir::parameter_info(body[id]).number : -1;
      const std::set<NodeId> nodes = number >= ir::state_count(loop_)
                                         ? cheap_expression(loop_.operands[number])
                                         : std::set<NodeId>();
      if (nodes.empty()) {
        rewriter_.copy(id);
      } else {
        rewriter_.replace(id, sink(nodes, id, parameters));
      }
    }
    if (inner_.empty()) return std::nullopt;
    ir::Function sunk = function_;
    sunk.body = std::move(rewriter_).finish();
    sunk.body.scalars.resize(ir::call_attributes(loop_).slots.size());
    if (sunk.is_rolled) sunk.strides.resize(sunk.body.scalars.size());
    loop_.operands.insert(loop_.operands.begin() + parameters, captures_.begin(), captures_.end());
    loop_.attributes[ir::kTableAttribute] =
        ir::number_in(functions, ir::make_function(std::move(sunk)));
    return std::move(loop_);
  }

 private:
  // Its nodes, down to sources and to values that are much smaller. None if it is not cheap.
  [[nodiscard]] std::set<NodeId> cheap_expression(NodeId root) const {
    constexpr size_t kMaxNodes = 32;
    const ir::Type& type = graph_[root].type;
    if (type.size() <= tuning_.small_tensor) return {};
    double budget = tuning_.byte_cost * ir::byte_size(type.dtype);
    std::set<NodeId> nodes;
    for (std::vector<NodeId> pending = {root}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      const Node& node = graph_[id];
      const bool is_small = static_cast<double>(node.type.size()) * tuning_.expansion <=
                            static_cast<double>(type.size());
      if (is_small || !nodes.insert(id).second) continue;
      const bool can_move =
          node.op == Op::kIota || node.op == Op::kScalar || node.op == Op::kConstant ||
          node.op == Op::kBroadcast || node.op == Op::kReshape ||
          (ir::kind(node.op) == ir::OpKind::kElementwise && node.op != Op::kCustom);
      budget -= ir::info(node.op).cost;
      if (!can_move || budget < 0 || nodes.size() > kMaxNodes) return {};
      pending.insert(pending.end(), node.operands.begin(), node.operands.end());
    }
    return nodes;
  }

  NodeId sink(const std::set<NodeId>& nodes, NodeId parameter, int first_capture) {
    for (const NodeId id : nodes) {
      Node node = graph_[id];
      node.origin = ir::kNoNode;
      for (NodeId& operand : node.operands) {
        const auto [entry, is_new] = inner_.try_emplace(operand);
        if (is_new) {
          const int number = first_capture + static_cast<int>(captures_.size());
          entry->second =
              rewriter_.add(parameter, ir::parameter(graph_[operand].type, {.number = number}));
          captures_.push_back(operand);
        }
        operand = entry->second;
      }
      ir::for_each_slot(node.op, node.attributes, [&](int64_t& slot) {
        loop_.attributes.push_back(
            std::exchange(slot, std::ssize(ir::call_attributes(loop_).slots)));
      });
      inner_[id] = rewriter_.add(parameter, std::move(node));
    }
    return inner_[*nodes.rbegin()];
  }

  const Graph& graph_;
  const ir::FusionTuning& tuning_;
  Node loop_;
  const ir::Function& function_;
  ir::Rewriter rewriter_;
  std::map<NodeId, NodeId> inner_;  // the body's node for each of the graph's
  std::vector<NodeId> captures_;
};

}  // namespace

Graph sink_captures(Graph graph, const ir::Target& target) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!ir::is_loop(graph[id].op)) continue;
    std::vector<ir::FunctionHandle> functions = graph.functions;
    if (std::optional<Node> loop = Sinking(graph, id, target.tuning->fusion).run(functions)) {
      graph.nodes[id] = *std::move(loop);
      graph.functions = std::move(functions);
    }
  }
  return graph;
}

}  // namespace braze::passes
