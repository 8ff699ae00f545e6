#pragma once

#include "passes/fuse/clusters.h"

namespace braze::passes {

// Has each kernel take in those that only it reads, and that a block can keep in shared memory: the
// earlier stencils of a chain, tile by tile, and Fourier transforms, row by row.
void take_in_stages(Clusters& clusters);

}  // namespace braze::passes
