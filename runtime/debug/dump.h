// BRAZE_DUMP's files. A dump is text IR (ir/text/graph_text.h) whose comments hold the rest:
//
//   # target sm_90
//   %0 = f32[4,8] parameter {0, 16, 0}  # "model.cc":40
//   %1 = f32[4,8] exp %0  # "model.cc":41
//   return %1
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/graph.h"
#include "ir/target.h"

namespace braze::runtime {

std::string dump_text(const ir::Graph& graph, const ir::Target& target);

struct Dump {
  ir::Graph graph;
  std::string target;  // empty if the text names none
};
// Takes any text IR. Where no node names a source line, each gets its own line of `file`.
absl::StatusOr<Dump> parse_dump(std::string_view text, const std::string& file);

// Writes the graph into BRAZE_DUMP's folder, unless this process has written it already, or has
// reached the limit. Graphs that differ only in their scalars or their lines are the same.
absl::Status dump_once(const ir::Graph& graph, const ir::Target& target);

}  // namespace braze::runtime
