// Walks a traced graph, with a tensor for each of its values. Recording each operation again is a
// retrace. The transforms record something else in its place.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "frontend/trace/access.h"
#include "frontend/trace/trace.h"
#include "ir/function.h"

namespace braze::frontend {

inline bool is_null(const Tensor& tensor) { return Access::pointer(tensor) == nullptr; }

// Lists of tensors, end to end, and the entries of one from `first` up to `end`.
Tensors joined(std::initializer_list<Tensors> lists);
Tensors part(const Tensors& list, size_t first, size_t end = SIZE_MAX);

// One node of a graph, which has to outlive it.
struct Operation {
  const ir::Graph* graph;
  ir::NodeId id;
  Device device;

  [[nodiscard]] const ir::Node& node() const { return (*graph)[id]; }
  [[nodiscard]] ir::Op op() const { return node().op; }
  [[nodiscard]] const ir::Type& operand_type(size_t i) const {
    return (*graph)[node().operands[i]].type;
  }
  // With the values of slots in place of their numbers, as the trace has them.
  [[nodiscard]] ir::Dims attributes() const;
  // Its own line, or the current call if the graph has no lines.
  [[nodiscard]] Site site() const;

  // Each records the operation, and gives a tensor for each of its results.
  [[nodiscard]] Tensors apply(Tensors operands) const;
  [[nodiscard]] Tensors apply(Tensors operands, std::vector<ir::Type> types,
                              Extents attributes) const;
};

using Interpreter = absl::FunctionRef<Tensors(const Operation&, Tensors operands)>;
inline Tensors apply_as_it_is(const Operation& operation, Tensors operands) {
  return operation.apply(std::move(operands));
}

// A value for each node, which is null but for the parameters.
Tensors bind_parameters(const ir::Graph& graph, const Tensors& arguments);

// Computes the wanted nodes from the `values` that are not null, each at its own line. What they do
// not need is skipped, apart from the `effects`. kResult nodes are resolved here, and never reach
// the interpreter.
Tensors interpret(const ir::Graph& graph, Tensors values, absl::Span<const ir::NodeId> wanted,
                  Device device, Interpreter interpreter = apply_as_it_is,
                  absl::Span<const ir::NodeId> effects = {});

inline Tensors interpret_call(const ir::Graph& graph, const Tensors& arguments, Device device,
                              Interpreter interpreter = apply_as_it_is) {
  return interpret(graph, bind_parameters(graph, arguments), graph.outputs, device, interpreter,
                   ir::effects_of(graph));
}

}  // namespace braze::frontend
