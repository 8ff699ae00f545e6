#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Reduces long sliding windows in two rounds. A moving sum of 50 takes the sums of 7 neighbours,
// then 7 of those that lie 7 apart, and the last element. So it takes 15 terms for each place.
ir::Graph split_long_windows(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
