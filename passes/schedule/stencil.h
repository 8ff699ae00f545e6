// Chooses the tiles of a stencil kernel, and what a thread computes at once in each of its stages.
#pragma once

#include <optional>

#include "ir/schedule.h"
#include "ir/target.h"

namespace braze::passes {

struct StencilPlan {
  ir::Schedule schedule;
  double cost = 0;  // of the whole launch, in instructions for one element, as fusion counts them
};

// For a group of elementwise members. There is none if a stage's reads are too irregular, or if
// even the smallest tile does not fit in shared memory.
std::optional<StencilPlan> plan_stencil(const ir::Graph& graph, const ir::Group& group,
                                        const ir::Target& target);

// Whether the group's members are elementwise work in a chain of stencils, whose offsets are known.
bool is_stencil(const ir::Graph& graph, const ir::Group& group);

}  // namespace braze::passes
