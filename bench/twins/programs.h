// Programs as a user would write them. Each has twins in other libraries, in
// bench/peers/twins_*.py, which take its inputs and check its results.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "bench/workload.h"

namespace braze::bench {

struct TwinnedProgram {
  NamedTensors inputs;  // which `compute` takes in the order of their names
  Compute compute;
  // If there are any, `compute` is a step of training. It takes AdamW's state and a batch after the
  // inputs, and gives the next inputs, the next state and the loss.
  std::optional<Tensor> batches;
  Form form = Form::compiled;
};

// For a function that takes its inputs by name.
inline TwinnedProgram by_name(const NamedTensors& inputs,
                              const std::function<Tensors(const NamedTensors&)>& function,
                              Form form = Form::compiled) {
  std::vector<std::string> names;
  for (const auto& [name, input] : inputs) names.push_back(name);
  const auto compute = [=](const Tensors& values) {
    NamedTensors named;
    for (size_t i = 0; i < names.size(); ++i) named[names[i]] = values[i];
    return function(named);
  };
  return {.inputs = inputs, .compute = compute, .form = form};
}

using TwinnedPrograms = std::map<std::string, TwinnedProgram (*)(Size, Generator&)>;

TwinnedPrograms training_programs();
TwinnedPrograms learning_programs();
TwinnedPrograms physics_programs();
TwinnedPrograms finance_programs();
TwinnedPrograms imaging_programs();
TwinnedPrograms statistics_programs();
TwinnedPrograms optimisation_programs();
TwinnedPrograms signals_programs();
TwinnedPrograms graphs_programs();
TwinnedPrograms chemistry_programs();
TwinnedPrograms analytics_programs();
TwinnedPrograms robotics_programs();
TwinnedPrograms language_programs();
TwinnedPrograms geoscience_programs();
TwinnedPrograms medicine_programs();
TwinnedPrograms markets_programs();
TwinnedPrograms networks_programs();

}  // namespace braze::bench
