#include "braze/explain.h"

#include "absl/container/flat_hash_set.h"
#include "frontend/device/devices.h"
#include "frontend/inspect/report.h"
#include "frontend/program/replay.h"
#include "frontend/trace/linear_trace.h"
#include "ir/contraction.h"
#include "ir/source_lines.h"
#include "ir/steps.h"
#include "runtime/compile/compiler.h"
#include "runtime/compile/planning.h"
#include "runtime/device/registry.h"
#include "support/intern.h"
#include "support/readable.h"

namespace braze {

using namespace frontend;

struct Report::Contents : Explained {};

runtime::Machine frontend::machine_named(std::string_view name) {
  const std::optional<ir::Target> target = ir::parse_target(name);
  if (target) return {*target};
  if (const std::optional<runtime::DeviceId> id = runtime::parse_device(name);
      id && name.starts_with("opencl"))
    return runtime::machine_of(open(device_named(*id)));
  fail("there is no target \"", std::string(name),
       R"("; try "cpu", "opencl", or one like "sm_90")");
}

namespace {

ir::Graph with_own_origins(ir::Graph graph) {
  std::vector<ir::SourceLine> lines;
  lines.reserve(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id)
    lines.push_back(ir::line_of(graph, std::exchange(graph.nodes[id].origin, id)));
  graph.lines = std::move(lines);
  return graph;
}

Explained explain_for(ir::Graph traced, std::string_view target, Device device) {
  return explain_graph(std::move(traced),
                       target.empty() ? runtime::machine_of(open(device)) : machine_named(target));
}

void note_finished_collectives(Explained& explained) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"all_reduce", "all_gather", "reduce_scatter", "all_to_all",
                                       "broadcast", "shift", "with_halo"});
  const ir::Graph& traced = explained.traced;
  for (ir::NodeId id = 0; id < traced.size(); ++id) {
    const std::string_view name = ir::line_of(traced, id).function;
    if (traced[id].op != ir::Op::kParameter || std::ranges::count(kNames, name) == 0) continue;
    explained.plan.graph.notes.push_back(
        {id, support::intern(absl::StrCat(
                 "This ", std::string(name), " has already run, and given ",
                 support::readable_bytes(traced[id].type.bytes()),
                 ". Only within compile() or a loop is a collective a step of a larger plan."))});
  }
}

Report make_report(Explained explained) {
  Report report;
  auto& contents = Access::contents(report);
  using Contents = std::remove_reference_t<decltype(*contents)>;
  contents = std::make_shared<Contents>(Contents{std::move(explained)});
  return report;
}

}  // namespace

// A report speaks of single operations, so each one of a composite becomes an origin of its own. A
// call that the passes need whole takes that of its last.
Explained frontend::explain_graph(ir::Graph traced, const runtime::Machine& machine) {
  ir::Graph planned =
      with_own_origins(ir::inline_calls(std::move(traced), ir::is_fusible_attention));
  traced = ir::inline_calls(planned);
  for (ir::NodeId id = 0; id < traced.size(); ++id) planned.nodes[traced[id].origin].origin = id;
  traced = with_own_origins(std::move(traced));
  planned.lines = traced.lines;
  ir::Plan plan = checked(runtime::make_plan(std::move(planned), machine));
  return {.traced = std::move(traced), .plan = std::move(plan)};
}

Report explain(const Tensors& tensors, std::string_view target, Location location) {
  const Call call("explain", location);
  const LinearTrace linear = linearize(tensors, LinearTrace::Outputs::kPendingAndReused);
  Explained explained = explain_for(runtime::graph_of(linear.request()), target,
                                    tensors.empty() ? Device::cpu() : tensors[0].device());
  note_finished_collectives(explained);
  explained.reused = linear.reused;
  explained.shared = linear.shared;
  return make_report(std::move(explained));
}

Report detail::explain_program(const Program& program, std::string_view target, Location location) {
  const Call call("explain", location);
  const Recording& recording = recording_of(program);
  return make_report(explain_for(recording.graph, target, recording.device));
}

const Report::Contents& Report::contents() const {
  const Call call("Report", {});
  if (contents_ == nullptr) fail("the report is empty: it was default-constructed or moved from");
  return *contents_;
}

int Report::kernel_count() const { return count_launches(contents().plan); }

int Report::library_call_count() const {
  return count_steps(contents().plan, ir::Step::Kind::kLibrary);
}

int64_t Report::bytes_moved() const { return frontend::bytes_moved(contents().plan); }

int64_t Report::unfused_bytes_moved() const {
  return frontend::unfused_bytes_moved(contents().traced);
}

int64_t Report::peak_bytes() const { return ir::peak_bytes(contents().plan); }

std::string Report::json() const { return report_json(contents()); }

std::string Report::text() const { return report_text(contents()); }

std::string Report::dot() const { return report_dot(contents()); }

std::string Report::source() const {
  const ir::Plan& plan = contents().plan;
  const Call call("source", {});
  absl::flat_hash_set<const ir::Kernel*> printed;
  std::string text;
  for (const ir::Step& step : plan.steps) {
    for (const ir::Launch* launch : launches_of(plan, step)) {
      if (!printed.insert(launch->kernel.get()).second) continue;
      absl::StrAppend(
          &text, text.empty() ? "" : "\n",
          checked(runtime::compiler_for(plan.target).source(*launch->kernel, plan.target)));
    }
  }
  return text;
}

}  // namespace braze
