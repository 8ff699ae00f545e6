// Finds the blocks of steps that a plan repeats, such as a network's layers.
#pragma once

#include <vector>

#include "frontend/inspect/report.h"

namespace braze::tools {

// The steps [first, first + length) come `count` times in a row.
struct Fold {
  int first = 0;
  int length = 0;
  int count = 0;

  [[nodiscard]] int end() const { return first + length * count; }
};

// Steps are alike if they do the same operations on the same types, from the same source lines.
// The folds are in order, and do not overlap.
std::vector<Fold> find_folds(const ir::Plan& plan, const std::vector<frontend::StepReport>& steps);

}  // namespace braze::tools
