// Recognises a matrix whose rows are the windows of channels-last data.
#pragma once

#include <optional>

#include "ir/library/convolution.h"

namespace braze::passes {

struct Windows {
  ir::NodeId source;  // [batch, places..., channels], before any padding with zeros
  ir::Dims taps;
  ir::Convolution form;
};

// The matrix is [1..., batch * places, taps * channels]. Its views may be spelt in any way: a few
// elements suggest the taps and the strides, and the index algebra then proves them.
std::optional<Windows> find_windows(const ir::Graph& graph, ir::NodeId matrix);

}  // namespace braze::passes
