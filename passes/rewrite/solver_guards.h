#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Keeps NaN and infinity from the solvers' libraries, which may loop for ever on them or give
// finite results. A matrix that holds one is replaced by the identity, and its results by NaN. The
// others in its batch are not affected. A triangular solve or a generated solver needs no guard,
// and takes its matrix as that lies.
ir::Graph guard_solvers(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
