#include "ir/source_lines.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "support/utf8.h"

namespace braze::ir {
namespace {

constexpr int kMaxListedRanges = 8;

std::pair<std::string_view, int> order_of(const SourceLine& line) { return {line.file, line.line}; }

}  // namespace

SourceLine line_of(const Graph& graph, NodeId origin) {
  return origin < 0 || origin >= std::ssize(graph.lines) ? SourceLine() : graph.lines[origin];
}

std::vector<SourceLine> lines_of(const Graph& graph, absl::Span<const NodeId> nodes,
                                 const Graph& traced) {
  std::vector<SourceLine> lines;
  for (const NodeId id : nodes) {
    if (graph[id].op != Op::kParameter) lines.push_back(line_of(traced, graph[id].origin));
  }
  return sorted_lines(std::move(lines));
}

std::vector<SourceLine> sorted_lines(std::vector<SourceLine> lines) {
  std::erase_if(lines, [](const SourceLine& line) { return line.line <= 0; });
  std::ranges::sort(lines, {}, order_of);
  lines.erase(std::ranges::unique(lines, {}, order_of).begin(), lines.end());
  return lines;
}

std::string to_string(const SourceLine& line) {
  if (line.line <= 0) return "";
  std::string text;
  for (const char c : support::valid_utf8(line.file)) {
    text += absl::ascii_iscntrl(c) ? absl::StrFormat("\\x%02x", c) : std::string(1, c);
  }
  return absl::StrCat(text, ":", line.line);
}

std::string to_string(absl::Span<const SourceLine> lines) {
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

std::string at_line(const Graph& graph, NodeId origin) {
  const std::string line = to_string(line_of(graph, origin));
  return line.empty() ? "" : " at " + line;
}

}  // namespace braze::ir
