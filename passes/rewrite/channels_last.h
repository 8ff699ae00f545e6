// Keeps the work after a convolution in the order in which its product is computed.
#pragma once

#include "ir/graph.h"

namespace braze::passes {

// A product has its channels last, and is then viewed with them second. Elementwise work on that
// view moves beneath it, where it can be the product's epilogue, and where the next convolution
// finds the order that it needs.
ir::Graph keep_channels_last(ir::Graph graph);

}  // namespace braze::passes
