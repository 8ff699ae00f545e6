// Gives each block of a scan the total of the blocks before it, within the same launch. The order
// of the additions does not depend on timing. Like any single-pass scan it relies on blocks
// starting in order.
#pragma once

#include <vector>

#include "codegen/lower/tiling.h"

namespace braze::codegen {

// On a GPU, blocks publish their totals in a tree with a warp's worth of entries under each entry.
// The prefix is the sum, on each level, of the earlier entries of one group. `totals` has one value
// for each of the thread's rows, equal in all threads of the block.
std::vector<Value> look_back(Context& context, Tiling& tiling, Op op, Value identity,
                             const std::vector<Value>& totals);

// A CPU runs few blocks at once, so each just adds its totals to those of the one before.
std::vector<Value> relay(Context& context, Tiling& tiling, Op op, Value identity,
                         const std::vector<Value>& totals);

}  // namespace braze::codegen
