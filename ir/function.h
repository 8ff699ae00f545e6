// Sub-graphs. A kCall keeps a composite such as softmax whole, so that it can be recognised by
// name. A loop has one for its body.
#pragma once

#include <string>

#include "ir/attributes.h"
#include "ir/graph.h"

namespace braze::ir {

// Calls nest at most this deeply, which lets passes recurse into them.
inline constexpr int kMaxCallDepth = 32;

// A function captures nothing: its tensors are its parameters, and its scalars are the caller's.
// So one function serves calls that differ in their data and their numbers.
struct Function {
  std::string name;  // an identifier
  // Parameter i is the call's operand i. `scalars` only says how many slots there are. Only the
  // body of a loop has lines.
  Graph body;
  // A pass has made it from the steps of a plain loop. Its origins are then the caller's, and a
  // slot that moves a window grows by its stride in each step. It is never saved.
  bool is_rolled = false;
  std::vector<int64_t> strides;  // by slot

  support::Digest digest;    // of all the above
  int call_depth = 1;        // 1 if it calls nothing
  int64_t inlined_size = 0;  // see inlined_size()
  int32_t longest_path = 0;  // in operations, with those of the functions that it calls
  bool has_effects = false;  // see has_effects()
};

// The name of a function that only reverse mode runs: a user's rule that has collectives. It stands
// in the forward pass, where nothing reads it, so it has no effect there and is never inlined.
inline constexpr std::string_view kBackwardRule = "backward_rule";

inline const Function& callee(const Graph& graph, const Node& call) {
  return *graph.functions[call_attributes(call).function];
}

// Whether it is or holds a kCollective, and so has to run even if nothing reads it.
inline bool has_effects(const Graph& graph, const Node& node) {
  return node.op == Op::kCollective || (has_function(node.op) && callee(graph, node).has_effects);
}
bool has_effects(const Graph& graph);
std::vector<NodeId> effects_of(const Graph& graph);

// For a node that moves from one graph to another: gives `to` the function or the source that the
// node names, if any, and renumbers it.
void adopt_callee(Node& node, const Graph& from, Graph& to);

// Every call and loop in the body names one of the body's functions. What follows the digest in
// `function` is filled in.
FunctionHandle make_function(Function function);
inline FunctionHandle make_function(std::string name, Graph body) {
  return make_function({.name = std::move(name), .body = std::move(body)});
}

// The number of nodes with every call inlined. It stops growing at 2^40.
int64_t inlined_size(const Graph& graph);

// Replaces each kCall by its function's nodes, which take the call's origin, unless `stays` says so
// of the function.
Graph inline_calls(Graph graph, bool (*stays)(const Function&) = nullptr);

}  // namespace braze::ir
