#pragma once

#include "passes/fuse/clusters.h"

namespace braze::passes {

// Has the kernels of a loop's body take in those that would cost little but their launch: the
// counter and other scalars, and the writes of stacked outputs. Elsewhere that would save one
// launch and not one in each step, and alike kernels would no longer be compiled once.
void take_in_small_kernels(Clusters& clusters);

// Whether neither reads a buffer that the other changes in place, before or after the change.
bool are_apart(const Clusters& clusters, const Cluster& a, const Cluster& b);

}  // namespace braze::passes
