// The picture of a plan: a box for each step, and an arrow for each value that goes through memory.
#pragma once

#include <string>
#include <vector>

#include "frontend/inspect/report.h"
#include "tools/page/repeated_steps.h"

namespace braze::tools {

// Graphviz takes minutes for more.
inline constexpr int kMaxDrawnSteps = 1000;

// An <svg> element, laid out by Graphviz's `dot`. Of each fold it shows the first block, in a frame
// of the class "fold". A step has the class "step", and the id `prefix` and its number from 1.
std::string draw_steps(const ir::Plan& plan, const std::vector<frontend::StepReport>& steps,
                       const std::vector<Fold>& folds, const std::string& prefix);

}  // namespace braze::tools
