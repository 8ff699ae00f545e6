#include "runtime/debug/dump.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "ir/graph_key.h"
#include "ir/source_lines.h"
#include "ir/text/graph_text.h"
#include "runtime/debug/log.h"
#include "runtime/debug/single_op.h"
#include "support/digest.h"
#include "support/fork_gate.h"
#include "support/intern.h"
#include "support/readable.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

namespace fs = std::filesystem;

constexpr absl::string_view kTargetComment = "# target ";
constexpr size_t kLongestStem = 40;

std::string quoted_text(std::string_view text) {
  return absl::StrFormat("\"%s\"", absl::Utf8SafeCEscape(std::string(text)));
}

// Takes the text up to and including the next quoted one, and gives what was in the quotes.
std::optional<std::string> take_quoted(absl::string_view& text) {
  const size_t open = text.find('"');
  if (open == text.npos) return std::nullopt;
  size_t close = open + 1;
  while (close < text.size() && text[close] != '"') close += text[close] == '\\' ? 2 : 1;
  std::string content;
  if (close >= text.size() || !absl::CUnescape(text.substr(open + 1, close - open - 1), &content))
    return std::nullopt;
  text.remove_prefix(close + 1);
  return content;
}

// "model.cc":41, which may go on with: in "layer.3". Any other comment gives an unknown line.
ir::SourceLine parse_line_comment(absl::string_view text) {
  const std::optional<std::string> file = take_quoted(text);
  int line = 0;
  if (!file || !absl::ConsumePrefix(&text, ":") ||
      !absl::SimpleAtoi(text.substr(0, text.find(" in \"")), &line) || line <= 0) {
    return {};
  }
  const std::optional<std::string> scope = take_quoted(text);
  return {
      .file = support::intern(*file), .line = line, .scope = scope ? support::intern(*scope) : ""};
}

// "003-model-41-5f0c2a9e.ir": the order, the line of the last result, and a digest that keeps the
// graphs of several processes apart.
std::string file_name(size_t number, const ir::Graph& graph, const support::Digest& digest) {
  const ir::SourceLine line =
      line_of(graph, graph.outputs.empty() ? ir::kNoNode : graph[graph.outputs.back()].origin);
  std::string stem = fs::path(line.file).stem().string().substr(0, kLongestStem);
  std::ranges::replace_if(stem, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  return absl::StrFormat("%03d-%s-%d-%.8s.ir", number, stem.empty() ? "graph" : stem, line.line,
                         digest.hex());
}

support::Digest identity_of(const ir::Graph& graph, const ir::Target& target) {
  const support::Digest key = ir::key_of(graph);
  std::vector<uint64_t> words = {key.high, key.low, static_cast<uint64_t>(target.architecture)};
  for (const ir::Node& node : graph.nodes) {
    if (node.op == ir::Op::kParameter)
      words.insert(words.end(), node.attributes.begin(), node.attributes.end());
  }
  return support::Digest::of_words(words);
}

absl::Status write_dump(const fs::path& path, const std::string& text) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  const fs::path draft = absl::StrFormat("%s.%d.tmp", path.string(), getpid());
  if (!error && !(std::ofstream(draft) << text << std::flush)) {
    error.assign(errno, std::generic_category());
  }
  if (!error) fs::rename(draft, path, error);
  if (!error) return absl::OkStatus();
  std::error_code ignored;
  fs::remove(draft, ignored);
  return absl::UnavailableError("BRAZE_DUMP: cannot write " + path.string() + ": " +
                                error.message());
}

}  // namespace

std::string dump_text(const ir::Graph& graph, const ir::Target& target) {
  ir::GraphSyntax syntax = ir::to_syntax(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::SourceLine line = line_of(graph, graph[id].origin);
    if (line.line <= 0) continue;
    syntax.main.nodes[id].comment =
        absl::StrFormat(" %s:%d%s", quoted_text(line.file), line.line,
                        line.scope.empty() ? "" : " in " + quoted_text(line.scope));
  }
  return absl::StrFormat("%s%s\n%s", kTargetComment, target.name, ir::to_string(syntax));
}

absl::StatusOr<Dump> parse_dump(std::string_view text, const std::string& file) {
  Dump dump;
  BRAZE_ASSIGN_OR_RETURN(const ir::GraphSyntax syntax, ir::parse_syntax(text));
  BRAZE_ASSIGN_OR_RETURN(dump.graph, ir::to_graph(syntax));
  std::vector<ir::SourceLine>& lines = dump.graph.lines;
  for (const ir::NodeSyntax& node : syntax.main.nodes)
    lines.push_back(parse_line_comment(node.comment));
  if (sorted_lines(lines).empty()) {
    const std::string_view own_name = support::intern(file);
    for (size_t id = 0; id < lines.size(); ++id) lines[id] = {own_name, syntax.main.nodes[id].line};
  }
  const std::string first_line(text.substr(0, text.find('\n')));
  absl::string_view first_row = absl::StripAsciiWhitespace(first_line);
  if (absl::ConsumePrefix(&first_row, kTargetComment)) dump.target = std::string(first_row);
  return dump;
}

absl::Status dump_once(const ir::Graph& graph, const ir::Target& target) {
  static constinit std::mutex mutex;
  static constinit bool is_full = false;
  static auto* const kWritten = new absl::flat_hash_set<support::Digest>;
  const support::Digest digest = identity_of(graph, target);

  const support::Lock lock(mutex);
  if (kWritten->contains(digest)) return absl::OkStatus();
  if (std::ssize(*kWritten) == environment()->dump_limit) {
    if (!std::exchange(is_full, true)) {
      log_line(absl::StrFormat("BRAZE_DUMP stops after %s; BRAZE_DUMP_LIMIT allows more",
                               support::counted(std::ssize(*kWritten), "graph", "graphs")));
    }
    return absl::OkStatus();
  }
  const std::string name = file_name(kWritten->size() + 1, graph, digest);
  BRAZE_RETURN_IF_ERROR(
      write_dump(fs::path(environment()->dump_folder) / name, dump_text(graph, target)));
  kWritten->insert(digest);
  return absl::OkStatus();
}

}  // namespace braze::runtime
