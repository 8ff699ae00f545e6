#include "frontend/trace/interpreter.h"

#include "absl/container/flat_hash_map.h"
#include "frontend/trace/node.h"
#include "ir/attributes.h"
#include "ir/custom.h"

namespace braze::frontend {

Tensors joined(std::initializer_list<Tensors> lists) {
  Tensors all;
  for (const Tensors& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Tensors part(const Tensors& list, size_t first, size_t end) {
  const absl::Span<const Tensor> entries = absl::MakeConstSpan(list).subspan(first, end - first);
  return {entries.begin(), entries.end()};
}

ir::Dims Operation::attributes() const {
  ir::Dims values = node().attributes;
  ir::for_each_slot(op(), values,
                    [&](int64_t& slot) { slot = static_cast<int64_t>(graph->scalars[slot]); });
  return values;
}

Site Operation::site() const {
  return graph->lines.empty() ? Call::site() : site_of(graph->lines[id]);
}

Tensors Operation::apply(Tensors operands) const {
  const absl::Span<const ir::Type> types = node().result_types();
  return apply(std::move(operands), {types.begin(), types.end()}, attributes());
}

Tensors Operation::apply(Tensors operands, std::vector<ir::Type> types, Extents attributes) const {
  for (const ir::Type& type : types) check_shape(make_shape(type.shape));
  Callee callee;
  if (ir::has_function(op()))
    callee.function = graph->functions[ir::call_attributes(node()).function];
  if (ir::is_custom(op())) callee.source = graph->sources[ir::source_number(node())];
  if (types.size() > 1 || callee.function != nullptr || callee.source != nullptr) {
    return record_results(op(), std::move(types), device, std::move(operands), attributes,
                          std::move(callee));
  }
  return {record(op(), from_ir(types[0].dtype), make_shape(types[0].shape), device,
                 absl::MakeSpan(operands), attributes)};
}

Tensors bind_parameters(const ir::Graph& graph, const Tensors& arguments) {
  Tensors values(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == ir::Op::kParameter)
      values[id] = arguments[ir::parameter_info(graph[id]).number];
  }
  return values;
}

Tensors interpret(const ir::Graph& graph, Tensors values, absl::Span<const ir::NodeId> wanted,
                  Device device, Interpreter interpreter, absl::Span<const ir::NodeId> effects) {
  // A handle on a value that is no longer needed would make it look like a loop's state.
  std::vector<ir::NodeId> last_uses(graph.size(), ir::kNoNode);
  for (const ir::NodeId id : effects) last_uses[id] = id;
  for (const ir::NodeId id : wanted) last_uses[id] = graph.size();
  std::vector<ir::NodeId> missing;
  for (ir::NodeId id = graph.size(); id-- > 0;) {
    if (last_uses[id] == ir::kNoNode || !is_null(values[id])) continue;
    missing.push_back(id);
    for (const ir::NodeId operand : graph[id].operands)
      last_uses[operand] = std::max(last_uses[operand], id);
  }

  absl::flat_hash_map<ir::NodeId, Tensors> several;
  for (; !missing.empty(); missing.pop_back()) {
    const ir::NodeId id = missing.back();
    const ir::Node& node = graph[id];
    if (node.op == ir::Op::kResult) {
      values[id] = several[node.operands[0]][ir::result_index(node)];
      if (last_uses[node.operands[0]] == id) several.erase(node.operands[0]);
      continue;
    }
    Tensors operands;
    operands.reserve(node.operands.size());
    for (const ir::NodeId operand : node.operands) operands.push_back(values[operand]);
    for (const ir::NodeId operand : node.operands) {
      if (last_uses[operand] == id) values[operand] = {};
    }
    const Operation operation{&graph, id, device};
    const ResumedCall call(operation.site());
    Tensors results = interpreter(operation, std::move(operands));
    if (node.has_several_results()) {
      if (last_uses[id] > id) several[id] = std::move(results);
    } else if (last_uses[id] > id) {
      values[id] = std::move(results[0]);
    }
  }
  Tensors outputs;
  outputs.reserve(wanted.size());
  for (const ir::NodeId id : wanted) outputs.push_back(values[id]);
  return outputs;
}

}  // namespace braze::frontend
