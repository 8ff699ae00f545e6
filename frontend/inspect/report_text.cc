#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "frontend/inspect/report.h"
#include "ir/source_lines.h"
#include "ir/steps.h"
#include "support/readable.h"

namespace braze::frontend {
namespace {

using absl::StrAppend;
using absl::StrCat;
using ir::NodeId;
using ir::Step;
using support::counted;
using support::readable_bytes;

constexpr size_t kMaxListedReaders = 4;

std::string after_line(const ir::SourceLine& line, const std::string& text) {
  return line.line > 0 ? StrCat(ir::to_string(line), ": ", text) : text;
}

void add_row(const std::string& left, const ir::SourceLine& line, std::string& text) {
  absl::StrAppendFormat(&text, "    %-50s  %s", left, ir::in_scope(ir::to_string(line), line));
  text.erase(text.find_last_not_of(' ') + 1).append("\n");
}

void add_step(size_t number, const StepReport& step, std::string& text) {
  const ir::Graph& graph = step.plan->graph;
  const std::string lines = ir::to_string(step.lines);
  StrAppend(
      &text, "\n",
      ir::in_scopes(StrCat(heading(step, number), lines.empty() ? "" : " at ", lines), step.scopes),
      "\n");
  if (step.step->kind == Step::Kind::kWait) return StrAppend(&text, "  ", step.schedule, "\n");
  for (const std::string& row :
       {step.loop, step.schedule, step.rule.empty() ? "" : "chosen by the rule " + step.rule,
        step.launch, traffic(step)}) {
    if (!row.empty()) StrAppend(&text, "  ", row, "\n");
  }
  StrAppend(&text, "  reads ",
            value_list(graph, without_tokens(graph, step.step->inputs), step.bytes_read), "\n");
  for (const Operation& operation : step.operations) add_row(operation.text, operation.line, text);
  for (const Operation& row : merged_rows(step)) add_row(row.text, row.line, text);
  StrAppend(&text, "  writes ",
            value_list(graph, without_tokens(graph, step.step->outputs), step.bytes_written), "\n");
  for (const StoredValue& value : step.stores) StrAppend(&text, "  ", sentence(value), "\n");
  if (step.loop.empty()) return;
  const std::string inner = loop_text(step);
  for (const absl::string_view row : absl::StrSplit(inner, '\n', absl::SkipEmpty())) {
    StrAppend(&text, "  | ", row, "\n");
  }
}

}  // namespace

std::vector<std::string> summary_lines(const Explained& explained) {
  const ir::Plan& plan = explained.plan;
  const int copies = count_steps(plan, Step::Kind::kCopy);
  const int starts = count_steps(plan, Step::Kind::kExchange);
  std::vector<NodeId> inputs;
  for (NodeId id = 0; id < plan.graph.size(); ++id) {
    if (plan.graph[id].op == ir::Op::kParameter) inputs.push_back(id);
  }
  const int64_t donated = ir::bytes_of(plan.graph, donated_inputs(plan.graph));
  return {
      StrCat("Plan for ", plan.target.name, ": ",
             counted(count_launches(plan), "kernel", "kernels"), ", ",
             counted(count_steps(plan, Step::Kind::kLibrary), "library call", "library calls"),
             starts == 0 ? ""
                         : ", " + counted(starts, "start of collectives", "starts of collectives"),
             copies == 0 ? "" : ", " + counted(copies, "copy", "copies")),
      StrCat("Moves ", readable_bytes(bytes_moved(plan)), "; without fusion, ",
             readable_bytes(unfused_bytes_moved(explained.traced))),
      StrCat("Peak memory is ", readable_bytes(peak_bytes(plan)), ", besides ",
             readable_bytes(ir::bytes_of(plan.graph, inputs)), " of inputs",
             donated == 0 ? "" : StrCat(" (", readable_bytes(donated), " donated)"))};
}

std::vector<std::string> note_lines(const Explained& explained) {
  std::vector<std::string> lines;
  for (const ir::Note& note : explained.plan.graph.notes) {
    std::string line =
        StrCat("Note", ir::at_line(explained.traced, note.origin), ": ", std::string(note.text));
    if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
  }
  return lines;
}

std::string heading(const StepReport& step, size_t number) {
  return StrCat("Step ", number + 1, ": ", step.kind,
                step.name == step.kind ? "" : " " + step.name);
}

std::string traffic(const StepReport& step) {
  const int64_t bytes = step.bytes_read + step.bytes_written;
  return StrCat(
      "moves ", readable_bytes(bytes),
      step.unfused_bytes == 0 ? "" : "; without fusion, " + readable_bytes(step.unfused_bytes));
}

std::vector<Operation> merged_rows(const StepReport& step) {
  std::vector<Operation> rows;
  std::vector<std::string> named;  // in the last row
  for (const Operation& operation : step.absorbed) {
    if (rows.empty() || rows.back().line.line != operation.line.line ||
        rows.back().line.file != operation.line.file ||
        rows.back().line.scope != operation.line.scope) {
      rows.push_back(operation);
      named.clear();
    }
    if (std::ranges::count(named, operation.text) == 0) named.push_back(operation.text);
    rows.back().text = "merged in: " + absl::StrJoin(named, ", ");
  }
  return rows;
}

std::string sentence(const StoredValue& value) {
  std::string cost = readable_bytes(value.bytes);
  if (value.readers.size() > kMaxListedReaders) {
    StrAppend(&cost, ", read back by ", value.readers.size(), " steps");
  } else if (!value.readers.empty()) {
    const auto number = [](std::string* out, int step) { StrAppend(out, step + 1); };
    StrAppend(&cost, ", read back by ", value.readers.size() == 1 ? "step " : "steps ",
              absl::StrJoin(value.readers, ", ", number));
  }
  if (value.overwrites != ir::kNoNode) StrAppend(&cost, ", over the donated %", value.overwrites);
  return after_line(value.line,
                    StrCat("%", value.node, " is stored (", cost, ") because ", value.why));
}

std::string value_list(const ir::Graph& graph, const std::vector<NodeId>& values, int64_t bytes) {
  if (values.empty()) return "nothing";
  const std::string list = absl::StrJoin(values, ", ", [&graph](std::string* out, NodeId id) {
    StrAppend(out, "%", id, " ", ir::to_string(graph[id].type),
              is_donated(graph[id]) ? " (donated)" : "");
  });
  const int64_t whole = ir::bytes_of(graph, values);
  return StrCat(readable_bytes(bytes), bytes < whole ? " of " + readable_bytes(whole) : "", ": ",
                list);
}

std::string loop_text(const StepReport& step) {
  std::string text = step.each_step.empty() ? "" : "In each step:\n";
  for (const Operation& operation : step.each_step) add_row(operation.text, operation.line, text);
  for (size_t number = 0; number < step.body.size(); ++number)
    add_step(number, step.body[number], text);
  return text;
}

std::string report_text(const Explained& explained) {
  std::string text = absl::StrJoin(summary_lines(explained), "\n") + "\n";
  const std::vector<StepReport> steps = report_steps(explained);
  for (size_t number = 0; number < steps.size(); ++number) {
    add_step(number, steps[number], text);
  }
  if (const std::vector<std::string> notes = note_lines(explained); !notes.empty()) {
    StrAppend(&text, "\n", absl::StrJoin(notes, "\n"), "\n");
  }
  return text;
}

}  // namespace braze::frontend
