#include "braze/explain.h"

#include "absl/container/flat_hash_set.h"
#include "frontend/device/devices.h"
#include "frontend/inspect/report.h"
#include "frontend/program/recording.h"
#include "frontend/trace/linear_trace.h"
#include "runtime/compile/planning.h"

namespace braze {

using namespace frontend;

struct Report::Contents : Explained {};

ir::Target frontend::target_named(std::string_view name) {
  const std::optional<ir::Target> target = ir::parse_target(name);
  if (!target) {
    fail("there is no target \"", std::string(name), R"("; try "cpu", or one like "sm_90")");
  }
  return *target;
}

Explained frontend::explain_graph(ir::Graph traced, const ir::Target& target) {
  ir::Plan plan = checked(runtime::make_plan(traced, target));
  return {.traced = std::move(traced), .plan = std::move(plan)};
}

namespace {

Report make_report(ir::Graph graph, std::string_view target, Device device, size_t reused) {
  Explained explained = explain_graph(
      std::move(graph), target.empty() ? open(device).target() : target_named(target));
  explained.reused = reused;
  Report report;
  auto& contents = Access::contents(report);
  using Contents = std::remove_reference_t<decltype(*contents)>;
  contents = std::make_shared<Contents>(Contents{std::move(explained)});
  return report;
}

}  // namespace

Report explain(const Tensors& tensors, std::string_view target, Location location) {
  const Call call("explain", location);
  const LinearTrace flat = flatten(tensors, LinearTrace::Outputs::kPendingAndReused);
  return make_report(flat.graph(), target, tensors.empty() ? Device::cpu() : tensors[0].device(),
                     flat.reused);
}

Report detail::explain_program(const Program& program, std::string_view target, Location location) {
  const Call call("explain", location);
  const Recording& recording = recording_of(program);
  return make_report(recording.graph, target, recording.device, 0);
}

const Report::Contents& Report::contents() const {
  const Call call("Report", {});
  if (contents_ == nullptr) fail("the report is empty: it was default-constructed or moved from");
  return *contents_;
}

int Report::kernel_count() const { return count_steps(contents().plan, ir::Step::Kind::kKernel); }

int Report::library_call_count() const {
  return count_steps(contents().plan, ir::Step::Kind::kLibrary);
}

int64_t Report::bytes_moved() const { return frontend::bytes_moved(contents().plan); }

int64_t Report::unfused_bytes_moved() const {
  return frontend::unfused_bytes_moved(contents().traced);
}

int64_t Report::peak_bytes() const { return frontend::peak_bytes(contents().plan); }

std::string Report::json() const { return report_json(contents()); }

std::string Report::text() const { return report_text(contents()); }

std::string Report::dot() const { return report_dot(contents()); }

std::string Report::source() const {
  const ir::Plan& plan = contents().plan;
  const Call call("source", {});
  absl::flat_hash_set<const ir::Kernel*> printed;
  std::string text;
  for (const ir::Step& step : plan.steps) {
    if (step.kernel == nullptr || !printed.insert(step.kernel.get()).second) continue;
    absl::StrAppend(&text, text.empty() ? "" : "\n",
                    checked(runtime::kernel_source(*step.kernel, plan.target)));
  }
  return text;
}

}  // namespace braze
