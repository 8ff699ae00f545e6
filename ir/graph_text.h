// Graphs as text, for tests and for reading:
//
//   scalars 0x3f000000, 2            # the bits of each slot
//   guard $0 == 0x3f000000           # or !=, or against another slot, or "$0 & mask"
//   source 0 name "C-escaped text"    # of custom operations, which name it by this number
//   %0 = f32[4,8] parameter {0, 16, 0}
//   %1 = f32[4,8] scalar {0}
//   %2 = f32[4,8] multiply %0, %1
//   %3 = f32[4,1] sum %2 {1}
//   return %3, %2
//
// Braces hold the attributes of ir/op.h. Origins and source lines are left out.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/graph.h"

namespace braze::ir {

inline constexpr size_t kMaxGraphTextBytes = size_t{64} << 20;

std::string to_string(const Graph& graph);
std::string to_string(const Graph& graph, NodeId id);  // one node's line, without a line break

// Reads and verifies a graph. A value's name is any run of letters, digits and underscores. Errors
// start with "line N: ".
absl::StatusOr<Graph> parse_graph(std::string_view text);

}  // namespace braze::ir
