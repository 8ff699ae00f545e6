// What eval_into and BoundProgram share: results that go to the caller's memory.
#pragma once

#include <vector>

#include "braze/tensor.h"
#include "ir/graph.h"
#include "runtime/device/faults.h"

namespace braze::frontend {

// Both throw at the current call.

// The memory of the destinations, which have to match the graph's outputs.
std::vector<runtime::Buffer> destination_buffers(const Tensors& destinations,
                                                 const ir::Graph& graph, Device device);

// Evaluates the parameters. The caller's memory carries no checks, so one whose check has failed is
// refused before anything is written.
std::vector<runtime::Value> sound_values(const Tensors& parameters);

}  // namespace braze::frontend
