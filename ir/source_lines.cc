#include "ir/source_lines.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "support/utf8.h"

namespace braze::ir {
namespace {

constexpr int kMaxListedRanges = 8;
constexpr size_t kMaxListedScopes = 4;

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
  return absl::StrCat(support::printable(line.file), ":", line.line);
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

std::vector<std::string_view> scopes_of(const Graph& graph, absl::Span<const NodeId> nodes,
                                        const Graph& traced) {
  // Layers share their equal constants and views, which then have the scope of the first.
  const auto does_work = [&](NodeId id) { return !is_read_in_place(graph[id].op); };
  const bool some_do_work = std::ranges::any_of(nodes, does_work);
  std::vector<std::string_view> scopes;
  absl::flat_hash_set<std::string_view> seen = {""};
  for (const NodeId id : nodes) {
    if (graph[id].op == Op::kParameter || (some_do_work && !does_work(id))) continue;
    const std::string_view scope = line_of(traced, graph[id].origin).scope;
    if (seen.insert(scope).second) scopes.push_back(scope);
  }
  return scopes;
}

std::string in_scopes(const std::string& place, absl::Span<const std::string_view> scopes) {
  std::string text = place;
  for (size_t i = 0; i < scopes.size(); ++i) {
    if (i == kMaxListedScopes) return text + ", ...";
    absl::StrAppend(&text,
                    i > 0           ? ", "
                    : place.empty() ? "in "
                                    : " in ",
                    support::printable(scopes[i]));
  }
  return text;
}

std::string in_scope(const std::string& place, const SourceLine& line) {
  return line.scope.empty() ? place : in_scopes(place, {line.scope});
}

std::string at_line(const Graph& graph, NodeId origin) {
  const SourceLine line = line_of(graph, origin);
  const std::string place = in_scope(line.line > 0 ? "at " + to_string(line) : "", line);
  return place.empty() ? "" : " " + place;
}

}  // namespace braze::ir
