#pragma once

#include <optional>

#include "ir/schedule.h"
#include "ir/target.h"

namespace braze::passes {

// Nothing unless the group has a product or attention on tensor cores.
std::optional<ir::Schedule> schedule_contraction(const ir::Graph& graph, const ir::Group& group,
                                                 const ir::Target& target);

}  // namespace braze::passes
