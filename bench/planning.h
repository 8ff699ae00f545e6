// How the time to plan grows with the graph.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "braze/braze.h"

namespace braze::bench {

struct PlanningGraph {
  std::string name;
  // About `operations` public operations on `x`, which is a matrix.
  Tensors (*trace)(const Tensor& x, int64_t operations);
};

struct PlanningTime {
  std::string name;
  int64_t operations;
  double trace_seconds;
  double plan_seconds;
  int kernels;
};

std::vector<PlanningGraph> planning_graphs();

// Plans for the device, and neither compiles nor runs.
PlanningTime time_planning(const PlanningGraph& graph, int64_t operations, Device device);

}  // namespace braze::bench
