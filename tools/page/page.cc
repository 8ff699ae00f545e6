#include "tools/page/page.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "ir/source_lines.h"
#include "page_parts.h"
#include "runtime/compile/compiler.h"
#include "support/readable.h"
#include "support/utf8.h"
#include "tools/commands/status.h"
#include "tools/page/drawing.h"

namespace braze::tools {
namespace {

namespace fs = std::filesystem;
using absl::StrAppend;
using absl::StrCat;
using frontend::StepReport;

constexpr uintmax_t kMaxSourceBytes = uintmax_t{16} << 20;
// A graph may come from someone else, so it cannot have just any file copied into the page.
constexpr std::array kSourceExtensions = {".cc", ".cpp", ".cxx", ".c++", ".C",   ".cu",  ".cuh",
                                          ".h",  ".hh",  ".hpp", ".hxx", ".inl", ".ipp", ".ir"};

// All text enters the page through this.
std::string element(const char* tag, const std::string& text, const char* style = nullptr) {
  return StrCat("<", tag, style == nullptr ? "" : StrCat(" class=\"", style, "\""), ">",
                absl::StrReplaceAll(support::valid_utf8(text),
                                    {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}}),
                "</", tag, ">");
}

class Sources {
 public:
  // Empty if it cannot be read.
  std::string text_of(const ir::SourceLine& line) {
    const auto [entry, is_new] = files_.try_emplace(line.file);
    if (is_new) entry->second = read(line.file);
    if (line.line > std::ssize(entry->second)) return "";
    return std::string(absl::StripAsciiWhitespace(entry->second[line.line - 1]));
  }

 private:
  static std::vector<std::string> read(const fs::path& path) {
    std::vector<std::string> lines;
    std::error_code unreadable;
    if (std::ranges::count(kSourceExtensions, path.extension().string()) == 0 ||
        fs::file_size(path, unreadable) > kMaxSourceBytes) {
      return lines;
    }
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) lines.push_back(line);
    return lines;
  }

  std::map<std::string_view, std::vector<std::string>> files_;
};

// The values that one line stores for one reason.
struct Boundary {
  std::string line;
  std::string why;
  int first_step = 0;
  int64_t values = 0;
  int64_t bytes = 0;
};

std::vector<Boundary> costliest_boundaries(const std::vector<StepReport>& steps) {
  constexpr size_t kListed = 8;
  std::vector<Boundary> boundaries;
  std::map<std::string, size_t> positions;
  for (int number = 0; number < std::ssize(steps); ++number) {
    for (const frontend::StoredValue& value : steps[number].stores) {
      if (value.is_result) continue;
      const std::string line = ir::to_string(value.line);
      const auto [entry, is_new] = positions.try_emplace(line + value.why, boundaries.size());
      if (is_new) boundaries.push_back({.line = line, .why = value.why, .first_step = number});
      ++boundaries[entry->second].values;
      boundaries[entry->second].bytes += value.bytes;
    }
  }
  std::ranges::stable_sort(boundaries, std::greater(), &Boundary::bytes);
  boundaries.resize(std::min(boundaries.size(), kListed));
  return boundaries;
}

class Panels {
 public:
  Panels(const frontend::Explained& explained, const std::vector<StepReport>& steps,
         const std::vector<Fold>& folds)
      : plan_(explained.plan), code_of_(steps.size()), fold_of_(steps.size()) {
    add_code();
    for (const Fold& fold : folds) {
      std::fill(fold_of_.begin() + fold.first, fold_of_.begin() + fold.end(), &fold);
    }
    add_overview(explained, steps);
    for (int number = 0; number < std::ssize(steps); ++number) add_step(number, steps[number]);
  }

  [[nodiscard]] const std::string& html() const { return html_; }

 private:
  // Steps that launch the same kernels share one copy of the code.
  void add_code() {
    std::map<std::vector<const ir::Kernel*>, int> first_steps;
    for (int number = 0; number < std::ssize(plan_.steps); ++number) {
      std::vector<const ir::Kernel*> kernels;
      for (const ir::Launch* launch : frontend::launches_of(plan_, plan_.steps[number])) {
        if (std::ranges::count(kernels, launch->kernel.get()) == 0)
          kernels.push_back(launch->kernel.get());
      }
      if (kernels.empty()) continue;
      const auto [first, is_new] = first_steps.try_emplace(kernels, number + 1);
      code_of_[number] = first->second;
      if (!is_new) continue;
      const std::string code =
          absl::StrJoin(kernels, "\n", [this](std::string* out, const ir::Kernel* kernel) {
            *out +=
                value_or_throw(runtime::compiler_for(plan_.target).source(*kernel, plan_.target));
          });
      StrAppend(&html_, "<template id=\"code-", number + 1, "\">", element("pre", code),
                "</template>\n");
    }
  }

  [[nodiscard]] int first_like(int number) const {
    const Fold* fold = fold_of_[number];
    return fold == nullptr ? number : fold->first + (number - fold->first) % fold->length;
  }

  void add_overview(const frontend::Explained& explained, const std::vector<StepReport>& steps) {
    const std::vector<std::string> summary = frontend::summary_lines(explained);
    StrAppend(&html_, "<section id=\"overview\">", element("h2", summary[0]));
    for (size_t i = 1; i < summary.size(); ++i) html_ += element("p", summary[i]);
    for (const std::string& note : frontend::note_lines(explained)) {
      html_ += element("p", note, "reason");
    }
    const std::vector<Boundary> boundaries = costliest_boundaries(steps);
    if (!boundaries.empty()) html_ += element("h3", "What is stored between steps, largest first");
    for (const Boundary& boundary : boundaries) {
      const std::string text =
          StrCat(boundary.line, boundary.line.empty() ? "" : ": ",
                 support::counted(boundary.values, "value", "values"), " of ",
                 support::readable_bytes(boundary.bytes), boundary.values > 1 ? " in all" : "",
                 ", because ", boundary.why);
      StrAppend(&html_, "<a href=\"#step-", boundary.first_step + 1, "\">",
                element("p", text, "reason"), "</a>");
    }
    StrAppend(&html_,
              element("p",
                      "Click a step for its reasons, source lines and code. Drag to move, "
                      "and scroll to zoom.",
                      "hint"),
              "</section>\n");
  }

  void add_source(const StepReport& step) {
    if (step.lines.empty()) return;
    html_ += element("h3", "Source");
    for (const ir::SourceLine& line : step.lines) {
      const std::string text = sources_.text_of(line);
      StrAppend(&html_, element("p", ir::to_string(line), "place"),
                text.empty() ? "" : element("pre", text, "source"));
    }
  }

  void add_operations(const ir::Step& step, const StepReport& report) {
    StrAppend(
        &html_, element("h3", "Operations"),
        element("p", "reads " + frontend::value_list(plan_.graph, step.inputs, report.bytes_read)),
        "<table>");
    const auto add_row = [this](const std::string& text, const ir::SourceLine& line) {
      StrAppend(&html_, "<tr>", element("td", text),
                element("td", ir::in_scope(line.line > 0 ? StrCat("line ", line.line) : "", line),
                        "place"),
                "</tr>");
    };
    for (const auto& operation : report.operations) add_row(operation.text, operation.line);
    for (const auto& row : frontend::merged_rows(report)) add_row(row.text, row.line);
    StrAppend(&html_, "</table>",
              element("p", "writes " + frontend::value_list(plan_.graph, step.outputs,
                                                            report.bytes_written)));
  }

  void add_step(int number, const StepReport& step) {
    absl::StrAppendFormat(&html_, R"(<section id="panel-%d" data-like="%d" data-code="%d" hidden>)",
                          number + 1, first_like(number) + 1, code_of_[number]);
    html_ += element("h2", frontend::heading(step, number));
    for (const std::string& row : {ir::in_scopes("", step.scopes), step.loop, step.schedule,
                                   step.launch, frontend::traffic(step)}) {
      if (!row.empty()) html_ += element("p", row);
    }
    if (const Fold* fold = fold_of_[number]) {
      html_ += element("p", StrCat("one of ", fold->count, " alike"));
    }
    html_ += element("h3", "Why it ends here");
    for (const frontend::StoredValue& value : step.stores) {
      html_ += element("p", frontend::sentence(value), "reason");
    }
    add_source(step);
    add_operations(plan_.steps[number], step);
    if (!step.loop.empty())
      html_ += element("h3", "Body") + element("pre", frontend::loop_text(step));
    html_ += "</section>\n";
  }

  const ir::Plan& plan_;
  std::vector<int> code_of_;  // by step: the number of the first with its kernels, or 0
  std::vector<const Fold*> fold_of_;
  Sources sources_;
  std::string html_;
};

}  // namespace

std::string html_page(const frontend::Explained& explained, const std::string& title) {
  const ir::Plan& plan = explained.plan;
  const std::vector<StepReport> steps = frontend::report_steps(explained);
  const std::vector<Fold> folds = find_folds(plan, steps);
  std::string drawings = draw_steps(plan, steps, folds, "folded-");
  if (!folds.empty() && steps.size() <= kMaxDrawnSteps) {
    drawings += draw_steps(plan, steps, {}, "unfolded-");
  }
  // One pass, so that a marker within the user's text stays as it is.
  return absl::StrReplaceAll(kPageFrame, {{"{{style}}", kPageStyle},
                                          {"{{script}}", kPageScript},
                                          {"{{title}}", element("title", title)},
                                          {"{{heading}}", element("h1", title)},
                                          {"{{drawings}}", drawings},
                                          {"{{panels}}", Panels(explained, steps, folds).html()}});
}

}  // namespace braze::tools
