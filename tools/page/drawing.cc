#include "tools/page/drawing.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/container/btree_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "ir/source_lines.h"
#include "ir/steps.h"
#include "support/readable.h"

namespace braze::tools {
namespace {

using absl::StrCat;
using frontend::dot_string;
using frontend::StepReport;
using ir::NodeId;

constexpr size_t kMaxListedInputs = 3;
// Above this many steps, Graphviz is told to settle for a rougher layout, seven times as fast.
constexpr int kMaxPolishedSteps = 200;

void expect(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), "cannot run Graphviz");
}

std::string svg_from_graphviz(const std::string& graph) {
  // Files in memory, unlike pipes, never make either side wait for the other.
  const int input = memfd_create("graph", MFD_CLOEXEC);
  const int output = memfd_create("svg", MFD_CLOEXEC);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup release = [&] {
    posix_spawn_file_actions_destroy(&actions);
    close(input);
    close(output);
  };
  expect(input >= 0 && output >= 0 &&
         pwrite(input, graph.data(), graph.size(), 0) == std::ssize(graph));
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  std::array<std::string, 3> words = {"dot", "-Tsvg", "-q"};
  std::array<char*, 4> arguments = {words[0].data(), words[1].data(), words[2].data()};
  pid_t child = 0;
  errno = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  if (errno == ENOENT) {
    throw std::runtime_error(
        "--html needs Graphviz to lay the graph out, and its `dot` is not on the PATH; install "
        "the package graphviz");
  }
  int status = 0;
  expect(errno == 0 && waitpid(child, &status, 0) == child);
  std::string svg(std::max<off_t>(lseek(output, 0, SEEK_END), 0), '\0');
  expect(pread(output, svg.data(), svg.size(), 0) == std::ssize(svg));
  const size_t start = svg.find("<svg");
  if (status != 0 || start == std::string::npos) {
    throw std::runtime_error("Graphviz's `dot` failed to lay the graph out");
  }
  return svg.substr(start);
}

// Folders would make every box as wide as the longest path.
std::string short_lines(std::vector<ir::SourceLine> lines) {
  for (ir::SourceLine& line : lines) line.file.remove_prefix(line.file.rfind('/') + 1);
  return ir::to_string(ir::sorted_lines(std::move(lines)));
}

class Drawing {
 public:
  Drawing(const ir::Plan& plan, const std::vector<StepReport>& steps,
          const std::vector<Fold>& folds, const std::string& prefix)
      : plan_(plan), steps_(steps), prefix_(prefix), shown_as_(steps.size()) {
    std::iota(shown_as_.begin(), shown_as_.end(), 0);
    for (const Fold& fold : folds) {
      for (int step = fold.first; step < fold.end(); ++step) {
        shown_as_[step] = fold.first + (step - fold.first) % fold.length;
      }
    }
    for (int step = 0; step < std::ssize(steps); ++step) {
      if (shown_as_[step] == step) add_step(step);
    }
    if (drawn_ > kMaxDrawnSteps) {
      throw std::runtime_error(StrCat("the page would show ", drawn_,
                                      " steps with repeats folded, and the limit is ",
                                      kMaxDrawnSteps, "; --show report and json have no limit"));
    }
    for (const Fold& fold : folds) add_frame(fold);
    add_arrows();
  }

  [[nodiscard]] std::string dot() const {
    return StrCat("digraph \"\" {\nid=", dot_string(prefix_ + "graph"), R"(
bgcolor=transparent; ranksep=0.25; nodesep=0.3; fontname=Courier; fontsize=13; labeljust=l
node [shape=box, style="rounded,filled", fontname=Courier, fontsize=12, margin="0.15,0.07"]
edge [fontname=Courier, fontsize=11, arrowsize=0.7]
)",
                  drawn_ > kMaxPolishedSteps ? "nslimit=1; nslimit1=1\n" : "", text_, "}\n");
  }

 private:
  [[nodiscard]] std::string inputs_label(int step) const {
    std::vector<NodeId> inputs = plan_.steps[step].inputs;
    std::erase_if(inputs, [this](NodeId id) { return plan_.graph[id].op != ir::Op::kParameter; });
    if (inputs.size() > kMaxListedInputs) {
      return StrCat(inputs.size(), " inputs, ",
                    support::readable_bytes(ir::bytes_of(plan_.graph, inputs)));
    }
    std::string label;
    for (const NodeId id : inputs) {
      absl::StrAppend(&label, label.empty() ? "" : "\n", ir::to_string(plan_.graph[id].type));
    }
    return label;
  }

  void add_step(int step) {
    ++drawn_;
    const StepReport& report = steps_[step];
    const std::string lines = ir::in_scopes(short_lines(report.lines), report.scopes);
    const std::string label =
        StrCat(step + 1, ". ", report.name, "\n", lines, lines.empty() ? "" : "\n", "moves ",
               support::readable_bytes(report.bytes_read + report.bytes_written));
    absl::StrAppendFormat(&text_, "s%d [id=\"%s%d\", class=\"step %s\", label=%s]\n", step, prefix_,
                          step + 1, report.kind, dot_string(label));
    if (const std::string inputs = inputs_label(step); !inputs.empty()) {
      absl::StrAppendFormat(&text_, "in%d [class=data, fontsize=11, height=0.1, label=%s]\n", step,
                            dot_string(inputs));
      absl::StrAppendFormat(&text_, "in%d -> s%d [class=data]\n", step, step);
    }
  }

  void add_frame(const Fold& fold) {
    absl::StrAppendFormat(&text_,
                          "subgraph cluster_%d {\nclass=fold; style=rounded; margin=14\n"
                          "label=\"%d times: steps %d to %d\"\n",
                          fold.first, fold.count, fold.first + 1, fold.end());
    for (int step = fold.first; step < fold.first + fold.length; ++step) {
      absl::StrAppend(&text_, "s", step, ";\n");
      if (!inputs_label(step).empty()) absl::StrAppend(&text_, "in", step, ";\n");
    }
    text_ += "}\n";
  }

  void add_arrows() {
    // Each arrow has the bytes of the first pair of steps that it stands for.
    constexpr int kResult = -1;
    absl::btree_map<std::pair<int, int>, int64_t> arrows;
    for (int step = 0; step < std::ssize(steps_); ++step) {
      absl::btree_map<int, int64_t> sent;
      for (const frontend::StoredValue& value : steps_[step].stores) {
        for (const int reader : value.readers) sent[reader] += value.bytes;
        if (value.is_result) sent[kResult] += value.bytes;
      }
      for (const auto& [reader, bytes] : sent) {
        arrows.try_emplace({shown_as_[step], reader == kResult ? reader : shown_as_[reader]},
                           bytes);
      }
    }
    for (const auto& [ends, bytes] : arrows) {
      const auto [from, to] = ends;
      const std::string size = support::readable_bytes(bytes);
      if (to == kResult) {
        absl::StrAppendFormat(&text_, "out%d [class=data, height=0.1, label=\"result, %s\"]\n",
                              from, size);
        absl::StrAppendFormat(&text_, "s%d -> out%d [class=data]\n", from, from);
      } else if (to > from) {
        // The weight keeps a chain of steps straight.
        absl::StrAppendFormat(&text_, "s%d -> s%d [label=\" %s\", weight=%d]\n", from, to, size,
                              to == from + 1 ? 10 : 1);
      } else {
        // Only what one round of a fold hands to the next goes backwards.
        absl::StrAppendFormat(&text_, "s%d -> s%d [label=\" %s\", style=dashed, dir=back]\n", to,
                              from, size);
      }
    }
  }

  const ir::Plan& plan_;
  const std::vector<StepReport>& steps_;
  const std::string& prefix_;
  std::vector<int> shown_as_;  // by step: itself, or its like in the first block of its fold
  int drawn_ = 0;
  std::string text_;
};

}  // namespace

std::string draw_steps(const ir::Plan& plan, const std::vector<StepReport>& steps,
                       const std::vector<Fold>& folds, const std::string& prefix) {
  return svg_from_graphviz(Drawing(plan, steps, folds, prefix).dot());
}

}  // namespace braze::tools
