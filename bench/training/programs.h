// Programs that differentiate, as a user would write them. Their twins are in
// bench/peers/training_programs.py.
#pragma once

#include <optional>
#include <string_view>

#include "bench/workload.h"

namespace braze::bench {

struct TrainingProgram {
  NamedTensors inputs;  // which `compute` takes in the order of their names
  Compute compute;
  // If there are any, `compute` is a step of training. It takes AdamW's state and a batch after the
  // inputs, and gives the next inputs, the next state and the loss.
  std::optional<Tensor> batches;
};

// Throws if there is none of that name.
TrainingProgram training_program(std::string_view name, Size size);

}  // namespace braze::bench
