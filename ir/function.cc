#include "ir/function.h"

#include "absl/container/flat_hash_map.h"
#include "ir/attributes.h"
#include "ir/custom.h"
#include "ir/graph_key.h"

namespace braze::ir {
namespace {

// Where a function's nodes go: what its parameters, slots and origins are in the outermost graph.
struct CallSite {
  absl::Span<const NodeId> arguments;
  absl::Span<const int64_t> slots;
  NodeId origin;
};

std::vector<NodeId> append_zeros(const Node& call, Graph& result) {
  std::vector<NodeId> zeros;
  for (const Type& type : call.result_types())
    zeros.push_back(result.add({Op::kConstant, type, {}, {0}, call.origin}));
  return zeros;
}

// Appends the nodes of `graph` to `result`, and gives its outputs there. Without a site, `graph` is
// the outermost.
std::vector<NodeId> append_inlined(const Graph& graph, const CallSite* site,
                                   bool (*stays)(const Function&), Graph& result) {
  std::vector<NodeId> ids(graph.size(), kNoNode);
  absl::flat_hash_map<NodeId, std::vector<NodeId>> call_results;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    if (node.op == Op::kResult && call_results.contains(node.operands[0])) {
      ids[id] = call_results[node.operands[0]][result_index(node)];
      continue;
    }
    if (site != nullptr && node.op == Op::kParameter) {
      ids[id] = site->arguments[parameter_info(node).number];
      continue;
    }
    for (NodeId& operand : node.operands) operand = ids[operand];
    if (site != nullptr) {
      node.origin = site->origin;
      for_each_slot(node.op, node.attributes, [&](int64_t& slot) { slot = site->slots[slot]; });
    }
    if (node.op == Op::kCall && (stays == nullptr || !stays(callee(graph, node)))) {
      const CallSite inner{node.operands, call_attributes(node).slots, node.origin};
      const Function& function = callee(graph, node);
      std::vector<NodeId> outputs = function.name == kBackwardRule
                                        ? append_zeros(node, result)
                                        : append_inlined(function.body, &inner, stays, result);
      ids[id] = outputs[0];
      if (node.has_several_results()) call_results[id] = std::move(outputs);
      continue;
    }
    adopt_callee(node, graph, result);
    ids[id] = result.add(std::move(node));
  }
  std::vector<NodeId> outputs;
  outputs.reserve(graph.outputs.size());
  for (const NodeId output : graph.outputs) outputs.push_back(ids[output]);
  return outputs;
}

// Other ranks may differentiate a call that this one drops.
bool has_backward_rule(const Graph& graph) {
  return std::ranges::count(graph.functions, kBackwardRule, &Function::name) > 0;
}

// A plan takes the lines of a body's faults from the body, so bodies on other lines differ.
support::Digest digest_of(const Function& function) {
  std::string text = function.name + ' ' + key_of(function.body).hex();
  const auto add = [&text](const auto& value) {
    text.append(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  SourceLine last;
  for (const SourceLine& line : function.body.lines) {
    add(line.line);
    if (line.file != last.file) text.append(line.file);
    if (line.function != last.function) text.append(line.function);
    if (line.scope != last.scope) text.append(line.scope).push_back(0);
    last = line;
  }
  for (const int64_t stride : function.strides) add(stride);
  if (function.is_rolled) {
    for (const Node& node : function.body.nodes) add(node.origin);
  }
  return support::Digest::of(text);
}

}  // namespace

bool has_effects(const Graph& graph) {
  return std::ranges::any_of(graph.nodes,
                             [&](const Node& node) { return has_effects(graph, node); });
}

std::vector<NodeId> effects_of(const Graph& graph) {
  std::vector<NodeId> effects;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (has_effects(graph, graph[id])) effects.push_back(id);
  }
  return effects;
}

void adopt_callee(Node& node, const Graph& from, Graph& to) {
  if (has_function(node.op)) {
    node.attributes[kTableAttribute] =
        number_in(to.functions, from.functions[call_attributes(node).function]);
  } else if (is_custom(node.op)) {
    node.attributes[kTableAttribute] = number_in(to.sources, from.sources[source_number(node)]);
  }
}

FunctionHandle make_function(Function function) {
  std::ranges::fill(function.body.scalars, 0);
  const Graph& graph = function.body;
  function.digest = digest_of(function);
  function.call_depth = 1;
  function.longest_path = 0;
  function.inlined_size = inlined_size(graph);
  function.has_effects =
      function.name != kBackwardRule && (has_effects(graph) || has_backward_rule(graph));

  std::vector<int32_t> paths(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    int64_t path = 0;
    for (const NodeId operand : node.operands) path = std::max<int64_t>(path, paths[operand] + 1);
    if (has_function(node.op)) {
      function.call_depth = std::max(function.call_depth, callee(graph, node).call_depth + 1);
    }
    if (node.op == Op::kCall) path += callee(graph, node).longest_path - 1;
    paths[id] = static_cast<int32_t>(std::min<int64_t>(path, 1 << 24));
    function.longest_path = std::max(function.longest_path, paths[id]);
  }
  return std::make_shared<const Function>(std::move(function));
}

int64_t inlined_size(const Graph& graph) {
  constexpr int64_t kLargest = int64_t{1} << 40;
  int64_t size = graph.size();
  for (const Node& node : graph.nodes) {
    if (has_function(node.op)) size = std::min(size + callee(graph, node).inlined_size, kLargest);
  }
  return size;
}

Graph inline_calls(Graph graph, bool (*stays)(const Function&)) {
  if (graph.functions.empty()) return graph;
  Graph result{.scalars = std::move(graph.scalars),
               .guards = std::move(graph.guards),
               .notes = std::move(graph.notes),
               .lines = std::move(graph.lines)};
  result.nodes.reserve(inlined_size(graph));
  result.outputs = append_inlined(graph, nullptr, stays, result);
  return result;
}

}  // namespace braze::ir
