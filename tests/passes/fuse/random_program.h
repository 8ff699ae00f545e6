// Seeded programs over the public operations, in awkward sizes.
#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "braze/braze.h"

namespace braze::test {

enum class Vocabulary : uint8_t {
  kElementwise,
  kViews,       // and elementwise operations: all results are still exact
  kReductions,  // and elementwise operations
  kEverything,
};

struct Recipe {
  uint64_t seed = 0;
  Vocabulary vocabulary = Vocabulary::kEverything;
  // Neither of these changes the program's values.
  std::set<int> stored;      // the steps that are evaluated as soon as they are made
  std::vector<int> outputs;  // steps; left empty, they are chosen by the seed
};

inline constexpr int kMaxProgramSteps = 20;

// Builds the program and returns its outputs, which are then the only handles on it. Fills in
// recipe.outputs if that is empty.
Tensors random_program(Recipe& recipe, Device device);

}  // namespace braze::test
