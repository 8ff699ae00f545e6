// One operation of a graph, as an eager library would run it.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"

namespace braze::runtime {

struct SingleOp {
  // The operation comes last. Before it is what it reads in place. The stored values behind those
  // are its parameters, and it has its own slots. There are no outputs yet.
  ir::Graph graph;
  std::vector<ir::NodeId> nodes;   // by node of `graph`: the node of the whole
  std::vector<ir::NodeId> inputs;  // the same, by parameter number
};
SingleOp single_op(const ir::Graph& whole, ir::NodeId id);  // `whole` has no calls

}  // namespace braze::runtime
