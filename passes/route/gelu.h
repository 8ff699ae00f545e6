#pragma once

#include <optional>

#include "passes/route/match.h"

namespace braze::passes {

// The node that is the tanh GELU of `x`, however its terms are ordered, if nothing else needs `x`.
// On success, adds guards on the scalars that it read.
std::optional<ir::NodeId> find_gelu(const ir::Graph& graph, const Readers& readers, ir::NodeId x,
                                    Guards& guards);

}  // namespace braze::passes
