// Transforms that go to a library, which is cuFFT.
#pragma once

#include "passes/machine.h"
#include "passes/rewrite/formula.h"

namespace braze::passes {

// Whether this kFft is long, has no work beside it to fuse, and is no slower as a call.
bool suits_fft_library(const ir::Graph& graph, ir::NodeId fft, const Machine& machine);

// `signal` is floats or pairs, and the result is pairs.
Formula call_fft_library(const Formula& signal, const ir::Node& fft);

}  // namespace braze::passes
