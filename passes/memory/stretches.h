// Memory as a constraint of planning. Fusion delays work and merging launches brings it forward, so
// both can keep a whole loop's temporaries alive at once. In
//
//   for (...) total += abs(matmul(a[i], b));
//
// one kernel for all the additions would need every product. When a plan takes much more memory
// than its operations would one by one, the graph is divided into stretches of program order, and
// planned again. Nothing fuses or merges across the end of a stretch, and a value that crosses one
// keeps no more alive than its own size.
#pragma once

#include <vector>

#include "ir/plan.h"

namespace braze::passes {

// Of a graph without calls: the most bytes that are alive at once, and those alive after each node,
// if each operation in turn stores its result. Views and numbers take none, an update of a dead
// value takes its place, and parameters do not count.
struct ProgramOrder {
  explicit ProgramOrder(const ir::Graph& graph);

  double peak = 0;
  std::vector<double> alive_after;
};

// For Graph::stretch_starts. Each stretch has about `budget` bytes of the temporaries of `plan`,
// which was made from `graph`, and ends where little is alive.
std::vector<ir::NodeId> choose_stretches(const ir::Graph& graph, const ProgramOrder& order,
                                         const ir::Plan& plan, double budget);

// The number of each node's stretch. They never decrease.
std::vector<int> stretches_of(const ir::Graph& graph);

// For each node, whether a later stretch reads it, directly or through views.
std::vector<bool> crossing_values(const ir::Graph& graph, const std::vector<int>& stretches);

}  // namespace braze::passes
