// A plan, in the words of the program that asked for it. report.cc works out what there is to say,
// and report_*.cc each write it in one form.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/plan.h"
#include "runtime/compile/planning.h"

namespace braze::frontend {

struct Explained {
  ir::Graph traced;  // without calls, and each node is its own origin
  ir::Plan plan;
  // The outputs that are stored without being asked for come last, in this order. See LinearTrace.
  size_t reused = 0;
  size_t shared = 0;
};

// These throw at the current call.
runtime::Machine machine_named(std::string_view target);
Explained explain_graph(ir::Graph traced, const runtime::Machine& machine);

// Here and in the counts, the body of a loop stands once.
std::vector<const ir::Launch*> launches_of(const ir::Plan& plan, const ir::Step& step);
int count_launches(const ir::Plan& plan);
int count_steps(const ir::Plan& plan, ir::Step::Kind kind);
int64_t bytes_moved(const ir::Plan& plan);
int64_t unfused_bytes_moved(const ir::Graph& traced);
bool is_donated(const ir::Node& node);
// Those of exchanges, which only order the steps.
std::vector<ir::NodeId> without_tokens(const ir::Graph& graph, std::vector<ir::NodeId> values);
std::vector<ir::NodeId> donated_inputs(const ir::Graph& graph);

struct Operation {
  ir::NodeId node;   // of the plan's graph, or of the traced one for StepReport::absorbed
  std::string text;  // "%5 = f32[4,8] multiply %3, %4"
  ir::SourceLine line;
};

// A value that a step writes to memory.
struct StoredValue {
  ir::NodeId node;
  ir::SourceLine line;
  int64_t bytes = 0;
  bool is_result = false;
  std::string why;                      // completes "stored because"
  std::vector<int> readers;             // steps, counted from 0
  ir::NodeId overwrites = ir::kNoNode;  // the donated input whose memory it takes
};

struct StepReport {
  const ir::Plan* plan = nullptr;  // the whole one, or that of a loop's body
  const ir::Step* step = nullptr;
  std::string kind;  // "kernel", "library call", "copy", "loop", "collective" or "wait"
  std::string name;
  std::vector<ir::SourceLine> lines;
  std::vector<std::string_view> scopes;
  std::string schedule;
  std::string rule;  // the name of the rule that chose a fused kernel's schedule
  int64_t blocks = 0;
  std::string launch;  // "2048 blocks of 256 threads"; empty unless it is a kernel
  std::vector<Operation> operations;
  std::vector<Operation> absorbed;  // traced operations that rewrites have merged into these
  std::vector<StoredValue> stores;
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
  int64_t unfused_bytes = 0;

  // Of a loop, whose body numbers its values and its steps by itself.
  std::string loop;                  // "loop of 99 steps, rolled from the steps of a plain loop"
  std::vector<Operation> each_step;  // if it is one kernel
  std::vector<StepReport> body;      // if not
};
std::vector<StepReport> report_steps(const Explained& explained);

// The opening lines of the text, and its closing notes.
std::vector<std::string> summary_lines(const Explained& explained);
std::vector<std::string> note_lines(const Explained& explained);
std::string heading(const StepReport& step, size_t number);  // "Step 1: kernel rows_sum"
std::string traffic(const StepReport& step);                 // "moves 8.0 MiB; without fusion, ..."
// A row for each source line: "merged in: add, multiply, tanh".
std::vector<Operation> merged_rows(const StepReport& step);
std::string sentence(const StoredValue& value);  // "model.cc:41: %5 is stored ..."
// "8.0 MiB: %0 f32[1024,1024], %1 f32[1024,1024] (donated)". If `bytes` are only a part of the
// values, it starts "4.0 KiB of 8.0 MiB".
std::string value_list(const ir::Graph& graph, const std::vector<ir::NodeId>& values,
                       int64_t bytes);

std::string loop_text(const StepReport& step);  // the rows of `each_step` or of `body`

std::string report_text(const Explained& explained);
std::string report_json(const Explained& explained);
std::string report_dot(const Explained& explained);
std::string dot_string(const std::string& text);  // in quotes, and shown as it is

}  // namespace braze::frontend
