// Rebuilds a graph node by node. A pass visits the old nodes in order and, for each, copies it,
// replaces it with a new node, or skips it:
//
//   Rewriter rewriter(graph);
//   for (NodeId id = 0; id < graph.size(); ++id) {
//     Node node = rewriter.translate(id);
//     if (is_identity(node)) rewriter.replace(id, node.operands[0]); else rewriter.copy(id);
//   }
//   return std::move(rewriter).finish();
#pragma once

#include <utility>
#include <vector>

#include "ir/graph.h"

namespace braze::ir {

class Rewriter {
 public:
  // `source` outlives the rewriter. All but its nodes and outputs carries over.
  explicit Rewriter(const Graph& source) : source_(source), new_ids_(source.nodes.size(), kNoNode) {
    result_.nodes.reserve(source.nodes.size());
    result_.scalars = source.scalars;
    result_.guards = source.guards;
    result_.notes = source.notes;
    result_.lines = source.lines;
    result_.functions = source.functions;
    result_.sources = source.sources;
    result_.stretch_starts = source.stretch_starts;
  }

  // The new graph so far. add() invalidates references to its nodes.
  [[nodiscard]] const Graph& result() const { return result_; }

  // The new node that stands for `old`, or kNoNode while there is none.
  [[nodiscard]] NodeId operator[](NodeId old) const { return new_ids_[old]; }

  // A copy of `old` whose operands are nodes of the new graph.
  [[nodiscard]] Node translate(NodeId old) const {
    Node node = source_[old];
    for (NodeId& operand : node.operands) operand = new_ids_[operand];
    return node;
  }

  // Appends `node`, whose operands are new nodes, as a part of the work of `old`. A node that names
  // no origin takes that of `old`.
  NodeId add(NodeId old, Node node) {
    if (node.origin == kNoNode) node.origin = source_[old].origin;
    return result_.add(std::move(node));
  }

  // From here on, readers of `old` read `replacement`.
  NodeId replace(NodeId old, NodeId replacement) { return new_ids_[old] = replacement; }
  NodeId replace(NodeId old, Node node) { return replace(old, add(old, std::move(node))); }
  NodeId copy(NodeId old) { return replace(old, translate(old)); }

  void guard(const Guard& guard) { result_.guards.push_back(guard); }
  void note(NodeId old, std::string_view text) {
    result_.notes.push_back({.origin = source_[old].origin, .text = text});
  }

  // Follows the outputs that finish() carries over.
  void add_output(NodeId id) { added_outputs_.push_back(id); }

  // Every output has been copied or replaced.
  [[nodiscard]] Graph finish() && {
    for (const NodeId output : source_.outputs) result_.outputs.push_back(new_ids_[output]);
    result_.outputs.insert(result_.outputs.end(), added_outputs_.begin(), added_outputs_.end());
    return std::move(result_);
  }

 private:
  const Graph& source_;
  std::vector<NodeId> new_ids_;
  std::vector<NodeId> added_outputs_;
  Graph result_;
};

}  // namespace braze::ir
