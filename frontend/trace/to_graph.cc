#include "frontend/trace/to_graph.h"

#include "frontend/trace/linear_trace.h"

namespace braze::frontend {

TracedGraph to_graph(const Tensors& tensors) {
  const LinearTrace linear = linearize(tensors, LinearTrace::Outputs::kAsGiven);
  return {.graph = runtime::graph_of(linear.request()), .parameters = linear.parameters};
}

}  // namespace braze::frontend
