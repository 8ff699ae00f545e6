// Turns effects into data, so that no later pass has to know of them. Each collective becomes a
// kExchange that takes the token of the one before it. A loop that holds any carries the token as
// the last of its state, and the last token of all becomes a further output. So none is merged with
// another, dropped or moved past another.
//
// What MPI and NCCL lack is written around the exchange, where it fuses: other axes, narrow and
// complex dtypes, means, and extremes that keep NaNs.
#pragma once

#include "ir/graph.h"

namespace braze::passes {

// Only the bodies of its loops still have calls.
ir::Graph expand_collectives(ir::Graph graph);

}  // namespace braze::passes
