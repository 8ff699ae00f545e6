// Chooses how a group's work is dealt to threads, from its shapes and strides and the target.
#pragma once

#include "ir/schedule.h"
#include "ir/target.h"

namespace braze::passes {

ir::Schedule choose_schedule(const ir::Graph& graph, const ir::Group& group,
                             const ir::Target& target);

// Whether a second pass along a row finds it in registers, or in a CPU's cache.
bool row_stays_close(const ir::Domain& domain, const ir::Target& target);

// Whether the device is well used with every row in one block, as several passes need.
bool one_block_takes_a_row(const ir::Domain& domain, const ir::Target& target);

}  // namespace braze::passes
