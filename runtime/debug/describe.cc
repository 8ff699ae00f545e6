#include "runtime/debug/describe.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace braze::runtime {
namespace {

using ir::NodeId;
using ir::Op;
using ir::OpKind;

constexpr int kMaxListedRanges = 8;

std::pair<std::string_view, int> order_of(const ir::SourceLine& line) {
  return {line.file, line.line};
}

// Whether the node changes a small part of its base, in the base's own memory.
bool changes_part_in_place(const ir::Plan& plan, NodeId id) {
  const ir::Node& node = plan.graph[id];
  if (kind(node.op) == OpKind::kScatter) return true;
  if (node.op != Op::kUpdate) return false;
  const ir::Place& base = plan.places[node.operands[0]];
  const bool shares_memory =
      base.buffer == plan.places[id].buffer && base.offset == plan.places[id].offset;
  const auto copies_base = [id](const ir::Step& step) {
    return step.kind == ir::Step::Kind::kCopy && step.outputs[0] == id;
  };
  return plan.graph[node.operands[1]].type.size() * 2 < node.type.size() &&
         (shares_memory || std::ranges::any_of(plan.steps, copies_base));
}

}  // namespace

std::string counted(int64_t count, const char* one, const char* many) {
  return absl::StrCat(count, " ", count == 1 ? one : many);
}

std::string readable_bytes(int64_t bytes) {
  if (bytes < 1024) return counted(bytes, "byte", "bytes");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return absl::StrFormat("%.1f %s", amount, kUnits[unit]);
}

std::string readable_seconds(double seconds) {
  if (seconds < 1e-3) return absl::StrFormat("%.1f us", seconds * 1e6);
  if (seconds < 1) return absl::StrFormat("%.1f ms", seconds * 1e3);
  return absl::StrFormat("%.2f s", seconds);
}

std::string_view lasting(const std::string& text) {
  static std::mutex mutex;
  static auto* const texts = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return *texts->insert(text).first;
}

ir::SourceLine line_of(const ir::Graph& graph, NodeId origin) {
  return origin < 0 || origin >= std::ssize(graph.lines) ? ir::SourceLine() : graph.lines[origin];
}

std::vector<ir::SourceLine> lines_of(const ir::Graph& graph, absl::Span<const NodeId> nodes,
                                     const ir::Graph& traced) {
  std::vector<ir::SourceLine> lines;
  for (const NodeId id : nodes) {
    if (graph[id].op != Op::kParameter) lines.push_back(line_of(traced, graph[id].origin));
  }
  return sorted_lines(std::move(lines));
}

std::vector<ir::SourceLine> sorted_lines(std::vector<ir::SourceLine> lines) {
  std::erase_if(lines, [](const ir::SourceLine& line) { return line.line <= 0; });
  std::ranges::sort(lines, {}, order_of);
  lines.erase(std::ranges::unique(lines, {}, order_of).begin(), lines.end());
  return lines;
}

std::string to_string(const ir::SourceLine& line) {
  if (line.line <= 0) return "";
  std::string text;
  for (const char c : line.file) {
    text += absl::ascii_iscntrl(c) ? absl::StrFormat("\\x%02x", c) : std::string(1, c);
  }
  return absl::StrCat(text, ":", line.line);
}

std::string to_string(absl::Span<const ir::SourceLine> lines) {
  std::string text;
  int ranges = 0;
  for (size_t first = 0, last = 0; first < lines.size(); first = ++last) {
    if (++ranges > kMaxListedRanges) return text + ", ...";
    while (last + 1 < lines.size() && lines[last + 1].file == lines[first].file &&
           lines[last + 1].line - 1 == lines[last].line) {
      ++last;
    }
    if (first > 0 && lines[first - 1].file == lines[first].file) {
      absl::StrAppend(&text, ", ", lines[first].line);
    } else {
      absl::StrAppend(&text, first > 0 ? "; " : "", to_string(lines[first]));
    }
    if (last > first) absl::StrAppend(&text, "-", lines[last].line);
  }
  return text;
}

std::string at_line(const ir::Graph& graph, NodeId origin) {
  const std::string line = to_string(line_of(graph, origin));
  return line.empty() ? "" : " at " + line;
}

std::string step_name(const ir::Plan& plan, const ir::Step& step) {
  if (step.kind == ir::Step::Kind::kKernel) return step.kernel->name;
  if (step.kind == ir::Step::Kind::kCopy) return "copy";
  return std::string(ir::name(plan.graph[step.nodes.back()].op));
}

absl::Span<const NodeId> step_nodes(const ir::Step& step) {
  return step.kind == ir::Step::Kind::kCopy ? step.outputs : step.nodes;
}

int64_t bytes_of(const ir::Graph& graph, absl::Span<const NodeId> values) {
  int64_t bytes = 0;
  for (const NodeId id : absl::flat_hash_set<NodeId>(values.begin(), values.end())) {
    // A piece has the whole's type, but writes only its own part.
    bytes += graph[graph[id].op == Op::kPiece ? graph[id].operands[0] : id].type.bytes();
  }
  return bytes;
}

int64_t bytes_touched(const ir::Plan& plan, const ir::Step& step) {
  const ir::Graph& graph = plan.graph;
  if (step.kind != ir::Step::Kind::kKernel) {
    return bytes_of(graph, step.inputs) + bytes_of(graph, step.outputs);
  }
  absl::flat_hash_map<NodeId, int64_t> elements;  // of each value, at most this many are needed
  const auto need = [&](NodeId id, int64_t count) {
    int64_t& known = elements[id];
    known = std::min(known + count, graph[id].type.size());
  };
  for (const NodeId id : step.outputs) {
    const ir::Node& node = graph[id];
    const NodeId written = node.op == Op::kPiece             ? node.operands[0]
                           : changes_part_in_place(plan, id) ? node.operands[1]
                                                             : id;
    need(id, graph[written].type.size());
  }
  for (size_t i = step.nodes.size(); i-- > 0;) {
    const ir::Node& node = graph[step.nodes[i]];
    const int64_t count = elements[step.nodes[i]];
    const bool reads_all = kind(node.op) == OpKind::kReduction || kind(node.op) == OpKind::kScan;
    for (const NodeId operand : node.operands) need(operand, reads_all ? ir::kMaxElements : count);
  }
  int64_t bytes = 0;
  for (const std::vector<NodeId>* values : {&step.inputs, &step.outputs}) {
    for (const NodeId id : *values) bytes += elements[id] * ir::byte_size(graph[id].type.dtype);
  }
  return bytes;
}

}  // namespace braze::runtime
