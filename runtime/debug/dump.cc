#include "runtime/debug/dump.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "ir/graph_text.h"
#include "runtime/debug/describe.h"
#include "runtime/debug/modes.h"
#include "runtime/debug/single_op.h"
#include "support/digest.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

namespace fs = std::filesystem;

constexpr absl::string_view kTargetComment = "# target ";
constexpr size_t kLongestStem = 40;

// Any other comment gives an unknown line.
ir::SourceLine parse_line_comment(absl::string_view text) {
  const size_t open = text.find("# \"");
  const size_t close = text.rfind("\":");
  std::string file;
  int line = 0;
  if (open == text.npos || close == text.npos || close < open + 3 ||
      !absl::CUnescape(text.substr(open + 3, close - open - 3), &file) ||
      !absl::SimpleAtoi(text.substr(close + 2), &line) || line <= 0) {
    return {};
  }
  return {lasting(file), line};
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
  std::string text = absl::StrFormat("%s%s\n", kTargetComment, target.name());
  ir::NodeId id = 0;
  for (const absl::string_view row :
       absl::StrSplit(ir::to_string(graph), '\n', absl::SkipEmpty())) {
    text.append(row.data(), row.size());
    const ir::SourceLine line = line_of(graph, row[0] == '%' ? graph[id++].origin : ir::kNoNode);
    if (line.line > 0) {
      absl::StrAppendFormat(&text, "  # \"%s\":%d", absl::Utf8SafeCEscape(std::string(line.file)),
                            line.line);
    }
    text += '\n';
  }
  return text;
}

absl::StatusOr<Dump> parse_dump(std::string_view text, const std::string& file) {
  Dump dump;
  BRAZE_ASSIGN_OR_RETURN(dump.graph, ir::parse_graph(text));
  const std::string_view own_name = lasting(file);
  std::vector<ir::SourceLine> own_lines;
  int number = 0;
  for (absl::string_view row : absl::StrSplit(absl::string_view(text.data(), text.size()), '\n')) {
    ++number;
    row = absl::StripAsciiWhitespace(row);
    if (absl::StartsWith(row, "%")) {
      dump.graph.lines.push_back(parse_line_comment(row));
      own_lines.push_back({own_name, number});
    } else if (number == 1 && absl::ConsumePrefix(&row, kTargetComment)) {
      dump.target = std::string(row);
    }
  }
  if (sorted_lines(dump.graph.lines).empty()) dump.graph.lines = std::move(own_lines);
  return dump;
}

absl::Status dump_once(const ir::Graph& graph, const ir::Target& target) {
  static constinit std::mutex mutex;
  static constinit bool is_full = false;
  static auto* const kWritten = new absl::flat_hash_set<support::Digest>;
  std::vector<uint64_t> key = key_of(graph);
  key.push_back(target.compute_capability);
  const support::Digest digest = support::Digest::of_words(key);

  const std::lock_guard lock(mutex);
  if (kWritten->contains(digest)) return absl::OkStatus();
  if (std::ssize(*kWritten) == environment()->dump_limit) {
    if (!std::exchange(is_full, true)) {
      log_line(absl::StrFormat("BRAZE_DUMP stops after %s; BRAZE_DUMP_LIMIT allows more",
                               counted(std::ssize(*kWritten), "graph", "graphs")));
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
