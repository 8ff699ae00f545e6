// Gives each block of a scan the total of the blocks before it, within the same launch.
//
// Blocks publish their totals in a tree with a warp's worth of entries under each entry. The
// prefix is the sum, on each level, of the earlier entries of one group, so its order of additions
// does not depend on timing. Like any single-pass scan it relies on blocks starting in order.
#pragma once

#include <vector>

#include "codegen/tiling.h"

namespace braze::codegen {

// `totals` has one value for each of the thread's rows, equal in all threads of the block.
std::vector<Value> look_back(Context& context, Tiling& tiling, Op op, Value identity,
                             const std::vector<Value>& totals);

}  // namespace braze::codegen
