// The ways in which a loop's state may fall into rows.
#pragma once

#include <functional>
#include <set>

#include "passes/loops/step_graph.h"

namespace braze::passes {

// The sizes of the runs of axes of the largest value that a step leaves.
std::set<int64_t, std::greater<>> possible_rows(const StepGraph& step);

// The first run of axes that has this many elements makes the rows.
ir::Share share_of(const ir::Type& type, int64_t rows, int vector_width);

}  // namespace braze::passes
