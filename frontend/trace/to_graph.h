// What tensors mean, as a graph that the reference interpreter or the planner can take.
#pragma once

#include "braze/tensor.h"
#include "ir/graph.h"

namespace braze::frontend {

struct TracedGraph {
  ir::Graph graph;     // one output for each tensor, in order
  Tensors parameters;  // by number; all are already stored
};

// Evaluates nothing and changes nothing. A tensor that is already stored is a parameter.
TracedGraph to_graph(const Tensors& tensors);

}  // namespace braze::frontend
