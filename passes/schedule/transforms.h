// The schedule of a kernel with Fourier transforms.
#pragma once

#include <optional>

#include "ir/fourier.h"
#include "ir/schedule.h"

namespace braze::passes {

// Whether a block should transform whole rows of this smooth length. `dtype` is that of the parts.
bool suits_one_block(const ir::FourierShape& shape, ir::DType dtype, const ir::Target& target);

// Nothing if the group's transforms do not fit a block together.
std::optional<ir::Schedule> schedule_transforms(const ir::Graph& graph, const ir::Group& group,
                                                const ir::Target& target);

}  // namespace braze::passes
