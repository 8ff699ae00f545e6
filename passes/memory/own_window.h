#pragma once

#include "absl/functional/function_ref.h"
#include "ir/graph.h"

namespace braze::passes {

// Whether the value of an update reads its base only at the element that it replaces, as in
// x.at(window) += y. One kernel can then read and write the base's buffer. The search ends at the
// nodes for which `is_loaded` holds, which come from memory.
bool reads_only_own_window(const ir::Graph& graph, ir::NodeId update,
                           absl::FunctionRef<bool(ir::NodeId)> is_loaded);

}  // namespace braze::passes
