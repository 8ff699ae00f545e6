// `braze inspect`: plans a graph without running it, and shows one view of the result.
#include <algorithm>
#include <filesystem>
#include <iostream>
#include <stdexcept>

#include "absl/flags/flag.h"
#include "frontend/device/devices.h"
#include "frontend/files/io.h"
#include "frontend/inspect/report.h"
#include "passes/pipeline.h"
#include "runtime/compile/planning.h"
#include "runtime/debug/dump.h"
#include "tools/commands/command.h"
#include "tools/commands/graph_file.h"
#include "tools/commands/kernel_views.h"
#include "tools/page/page.h"

ABSL_FLAG(std::string, target, "",
          "cpu, opencl, opencl:N, or sm_90 and the like (default: a dump's own, else the default "
          "device's)");
ABSL_FLAG(std::string, show, "", "the view to print (default: report)");
ABSL_FLAG(std::string, after, "", "print the graph after this pass");
ABSL_FLAG(int, step, 0, "show only the kernel of this step");
ABSL_FLAG(std::string, html, "", "write a page to this file instead; needs Graphviz");

namespace braze::tools {
namespace {

constexpr std::string_view kInspectUsage = R"(Usage: braze inspect [FLAG...] FILE

Shows what fuses, what does not, why, and on which line. FILE is a dump (BRAZE_DUMP=folder), a saved
program or text IR. Nothing runs, so only opencl:N needs its device.

Views:
  report     each step, its operations and their lines, and why values are stored
  json       the same, for scripts
  dot        the operations for Graphviz, with a cluster for each step
  graph      the graph as text IR: as traced, or --after inline, collectives, complex, segments,
             roll, solvers, simplify, channels, cse, dead-code, separable, scatters, components,
             interiors, loop-state, loop-rows, excerpts, route, order, one-pass, pieces, pairs
             or results
  kernel-ir  the kernels as lowered, for any target
  cuda, ptx  the kernels of a CUDA target
  registers  their registers, spills and shared memory
  opencl     the kernels of an OpenCL target
  llvm       the kernels of the cpu target

Examples:
  braze inspect dump/001-model-41-5f0c2a9e.ir
  braze inspect model.braze --target sm_90 --show cuda --step 2
  braze inspect model.braze --after route
  braze inspect model.braze --html model.html
)";

passes::Machine choose_machine(const GraphFile& file) {
  std::string name = absl::GetFlag(FLAGS_target);
  if (name.empty()) name = file.target;
  return name.empty() ? runtime::machine_of(frontend::open(default_device()))
                      : frontend::machine_named(name);
}

std::string graph_after(const std::string& pass, ir::Graph graph, const passes::Machine& machine) {
  if (pass.empty()) return runtime::dump_text(graph, machine.target);
  std::string names;
  for (const passes::Rewrite& rewrite : passes::rewrites()) {
    graph = rewrite.apply(std::move(graph), machine);
    if (rewrite.name == pass) return runtime::dump_text(graph, machine.target);
    names.append(names.empty() ? "" : ", ").append(rewrite.name);
  }
  throw std::invalid_argument("there is no pass '" + pass + "'; there are " + names);
}

bool is_code(const std::string& view) {
  return view == "kernel-ir" || view == "cuda" || view == "ptx" || view == "opencl" ||
         view == "llvm";
}

// Empty for the page.
std::string choose_view() {
  std::string view = absl::GetFlag(FLAGS_show);
  const bool has_pass = !absl::GetFlag(FLAGS_after).empty();
  if (!absl::GetFlag(FLAGS_html).empty()) {
    if (!view.empty()) throw std::invalid_argument("give only one of --html and --show");
  } else if (view.empty()) {
    view = has_pass ? "graph" : "report";
  } else if (!is_code(view) && view != "report" && view != "json" && view != "dot" &&
             view != "graph" && view != "registers") {
    throw std::invalid_argument("there is no view '" + view + "'; --help lists them");
  }
  if (has_pass && view != "graph") throw std::invalid_argument("--after is for --show graph");
  if (absl::GetFlag(FLAGS_step) != 0 && !is_code(view) && view != "registers") {
    throw std::invalid_argument(
        "--step is for --show kernel-ir, cuda, ptx, opencl, llvm or registers");
  }
  return view;
}

std::string view_of(const frontend::Explained& explained, const std::string& view) {
  if (view == "report") return frontend::report_text(explained);
  if (view == "json") return frontend::report_json(explained);
  if (view == "dot") return frontend::report_dot(explained);
  if (view == "registers") return register_table(explained.plan, absl::GetFlag(FLAGS_step));
  return kernel_code(explained.plan, view, absl::GetFlag(FLAGS_step));
}

void write_page(const frontend::Explained& explained, const std::filesystem::path& input) {
  const std::string path = absl::GetFlag(FLAGS_html);
  if (std::error_code absent; std::filesystem::equivalent(path, input, absent)) {
    throw std::invalid_argument("--html would replace " + path + ", the file to inspect");
  }
  const std::string page = html_page(explained, input.filename());
  frontend::write_file(path, [&](frontend::Sink sink) { sink(page.data(), std::ssize(page)); });
}

int inspect_main(const std::vector<std::string>& arguments) {
  const std::string view = choose_view();
  if (arguments.size() != 1) {
    throw std::invalid_argument(view.empty() ? "give both files: FILE --html PAGE"
                                             : "give one file; see `braze inspect --help`");
  }
  const GraphFile file = read_graph_file(arguments[0]);
  const passes::Machine machine = choose_machine(file);
  if (view == "graph") {
    std::cout << graph_after(absl::GetFlag(FLAGS_after), file.graph, machine);
  } else if (view.empty()) {
    write_page(frontend::explain_graph(file.graph, machine), arguments[0]);
  } else {
    std::cout << view_of(frontend::explain_graph(file.graph, machine), view);
  }
  return 0;
}

}  // namespace

Command inspect_command() {
  return {.name = "inspect",
          .summary = "show the plan, the graph or the kernels of a dump or a program",
          .usage = kInspectUsage,
          .flags = {"target", "show", "after", "step", "html"},
          .run = &inspect_main};
}

}  // namespace braze::tools
