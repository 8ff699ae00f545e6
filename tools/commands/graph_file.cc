#include "tools/commands/graph_file.h"

#include <algorithm>

#include "absl/container/btree_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "frontend/files/formats.h"
#include "frontend/program/program_file.h"
#include "frontend/program/replay.h"
#include "ir/attributes.h"
#include "ir/function.h"
#include "ir/target.h"
#include "ir/text/graph_text.h"
#include "runtime/debug/dump.h"

namespace braze::tools {
namespace {

using frontend::Source;
using ir::NodeId;

// "# target is the loss" is an ordinary comment. The name of an unknown GPU still counts, so that a
// dump is not planned for another device in silence.
bool names_a_target(std::string_view text) {
  return ir::parse_target(text).has_value() ||
         ((text.starts_with("sm_") || text.starts_with("opencl:")) &&
          text.find_first_of(" \t") == std::string_view::npos);
}

}  // namespace

GraphFile read_graph_file(const std::string& path) {
  Source source = Source::file(path);
  if (frontend::identify(source) == frontend::Format::kSafetensors) {
    const Program program = frontend::make_program(frontend::read_recording(source));
    return {.graph = frontend::recording_of(program).graph, .saved = program};
  }
  if (std::cmp_greater(source.left(), ir::kMaxGraphTextBytes)) {
    source.refuse("it is no saved program, and text IR is at most 64 MiB long");
  }
  std::string text = source.read_text(source.left());
  if (text.starts_with(frontend::kByteOrderMark)) text.erase(0, frontend::kByteOrderMark.size());
  if (text.find('\0') != std::string::npos) {
    source.refuse("it is neither a saved program nor text IR in UTF-8");
  }
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  absl::StatusOr<runtime::Dump> dump = runtime::parse_dump(text, path);
  if (!dump.ok()) source.refuse(dump.status().message());
  const std::string target(absl::StripAsciiWhitespace(dump->target));
  return {.graph = std::move(dump->graph), .target = names_a_target(target) ? target : ""};
}

Program program_of(const GraphFile& file) {
  if (file.saved) return *file.saved;
  const ir::Graph& graph = file.graph;
  if (graph.outputs.empty()) frontend::fail("the graph returns nothing");
  frontend::Recording recording{.device = default_device()};
  recording.graph.scalars = graph.scalars;
  std::vector<NodeId> new_ids(graph.size());
  const auto add = [&](NodeId id) {
    ir::Node node = graph[id];
    node.origin = ir::kNoNode;
    for (NodeId& operand : node.operands) operand = new_ids[operand];
    ir::adopt_callee(node, graph, recording.graph);
    recording.graph.lines.push_back(graph.lines[id]);
    recording.graph.lines.back().function = ir::name(node.op);
    return recording.graph.add(std::move(node));
  };

  // A recording starts with its parameters, each once and in order.
  absl::btree_map<int, NodeId> parameters;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != ir::Op::kParameter) continue;
    parameters.try_emplace(ir::parameter_info(graph[id]).number, id);
  }
  for (auto& [number, id] : parameters) {
    id = add(id);
    recording.graph.nodes[id].attributes = ir::ParameterInfo{.number = id}.attributes();
  }
  recording.input_count = recording.graph.size();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const bool is_parameter = graph[id].op == ir::Op::kParameter;
    new_ids[id] = is_parameter ? parameters[ir::parameter_info(graph[id]).number] : add(id);
  }
  for (const NodeId output : graph.outputs) recording.graph.outputs.push_back(new_ids[output]);
  return frontend::make_program(std::move(recording));
}

}  // namespace braze::tools
