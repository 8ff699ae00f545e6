// A patch is the box of neighbouring elements that a thread computes together, so that they share
// their loads and the values between. On a CPU each element of a patch is a vector of lanes.
#pragma once

#include <vector>

#include "ir/target.h"
#include "passes/schedule/footprint.h"

namespace braze::passes {

struct Patch {
  ir::Dims extents;
  double cost = 0;    // in instructions
  int64_t words = 0;  // that it loads
};

// Those that fit a thread's registers. The first is a single element, whether it fits or not.
std::vector<Patch> candidate_patches(const ir::Graph& graph, const std::vector<ir::NodeId>& nodes,
                                     const Footprint& footprint, bool is_last_stage,
                                     const ir::Target& target);

// The elements of `nodes`, and of what they load, that one wide access covers.
int widest_stencil_vector(const ir::Graph& graph, const std::vector<ir::NodeId>& nodes,
                          const Footprint& footprint, const ir::Target& target);

}  // namespace braze::passes
