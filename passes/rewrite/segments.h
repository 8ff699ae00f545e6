// Balances sums of segments, such as the rows of a sparse matrix, whatever their lengths.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Writes each kSegmentSum with kRangeSum nodes, in none of which a thread has many terms.
ir::Graph expand_segment_sums(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
