// A graph that parses must print as text that parses to the same, and must not crash the planner.
#include "ir/text/graph_text.h"
#include "runtime/compile/planning.h"
#include "tests/fuzz/fuzzing.h"

using namespace braze;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::StatusOr<ir::Graph> graph = ir::parse_graph(std::string(data, data + size));
  if (!graph.ok()) return 0;
  const std::string text = ir::to_string(*graph);
  if (ir::to_string(ir::parse_graph(text).value()) != text) std::abort();
  runtime::make_plan(*graph, {ir::cpu_target()}).IgnoreError();
  runtime::make_plan(*graph, {ir::cuda_target(90)}).IgnoreError();
  return 0;
}
