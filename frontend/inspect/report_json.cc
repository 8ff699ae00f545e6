// docs/inspection.md lists the keys, on which users' scripts rely.
#include <nlohmann/json.hpp>

#include "frontend/inspect/report.h"
#include "ir/loop_plan.h"
#include "ir/source_lines.h"
#include "ir/steps.h"

namespace braze::frontend {
namespace {

using OrderedJson = nlohmann::ordered_json;

OrderedJson json_of(const ir::SourceLine& line) {
  if (line.line <= 0) return nullptr;
  return {{"file", std::string(line.file)}, {"line", line.line}};
}

OrderedJson value_json(const ir::Graph& graph, ir::NodeId id) {
  const ir::Node& node = graph[id];
  const ir::Type& type = node.result_types().front();
  const ir::SourceLine line = ir::line_of(graph, node.origin);
  return {{"id", id},
          {"op", std::string(ir::name(node.op))},
          {"dtype", std::string(ir::name(type.dtype))},
          {"shape", std::vector(type.shape.begin(), type.shape.end())},
          {"operands", std::vector(node.operands.begin(), node.operands.end())},
          {"source", json_of(line)},
          {"scope", std::string(line.scope)},
          {"donated", is_donated(node)}};
}

OrderedJson store_json(const StoredValue& value) {
  OrderedJson readers = OrderedJson::array();
  for (const int step : value.readers) readers.push_back(step + 1);
  return {{"id", value.node},
          {"bytes", value.bytes},
          {"is_result", value.is_result},
          {"because", value.why},
          {"read_by", readers},
          {"source", json_of(value.line)},
          {"scope", std::string(value.line.scope)},
          {"overwrites",
           value.overwrites == ir::kNoNode ? OrderedJson() : OrderedJson(value.overwrites)}};
}

OrderedJson steps_json(const std::vector<StepReport>& steps);

OrderedJson loop_json(const StepReport& report) {
  if (report.loop.empty()) return nullptr;
  const ir::Graph& body = ir::loop_of(*report.plan, *report.step)->body.graph;
  OrderedJson operations = OrderedJson::array();
  for (const Operation& operation : report.each_step)
    operations.push_back(value_json(body, operation.node));
  return {{"text", report.loop}, {"operations", operations}, {"steps", steps_json(report.body)}};
}

OrderedJson step_json(size_t number, const StepReport& report) {
  const ir::Plan& plan = *report.plan;
  const ir::Step& step = *report.step;
  OrderedJson json = {
      {"step", number + 1},
      {"kind", report.kind},
      {"name", report.name},
      {"scopes", std::vector<std::string>(report.scopes.begin(), report.scopes.end())},
      {"schedule", report.schedule},
      {"rule", report.rule},
      {"launches", step.launches.size()},
      {"blocks", report.blocks},
      {"threads", step.launches.empty() ? 0 : step.launches[0].kernel->threads},
      {"bytes_read", report.bytes_read},
      {"bytes_written", report.bytes_written},
      {"unfused_bytes_moved", report.unfused_bytes}};
  for (const char* list : {"inputs", "operations", "merged", "stores"})
    json[list] = OrderedJson::array();
  for (const ir::NodeId id : step.inputs) json["inputs"].push_back(value_json(plan.graph, id));
  for (const ir::NodeId id : step.nodes) json["operations"].push_back(value_json(plan.graph, id));
  for (const Operation& operation : report.absorbed) {
    json["merged"].push_back({{"op", operation.text},
                              {"source", json_of(operation.line)},
                              {"scope", std::string(operation.line.scope)}});
  }
  for (const StoredValue& value : report.stores) json["stores"].push_back(store_json(value));
  json["loop"] = loop_json(report);
  return json;
}

OrderedJson steps_json(const std::vector<StepReport>& steps) {
  OrderedJson json = OrderedJson::array();
  for (size_t number = 0; number < steps.size(); ++number)
    json.push_back(step_json(number, steps[number]));
  return json;
}

}  // namespace

std::string report_json(const Explained& explained) {
  const ir::Plan& plan = explained.plan;
  const OrderedJson json = {{"target", plan.target.name},
                            {"kernel_count", count_launches(plan)},
                            {"library_call_count", count_steps(plan, ir::Step::Kind::kLibrary)},
                            {"bytes_moved", bytes_moved(plan)},
                            {"unfused_bytes_moved", unfused_bytes_moved(explained.traced)},
                            {"peak_bytes", peak_bytes(plan)},
                            {"donated_bytes", ir::bytes_of(plan.graph, donated_inputs(plan.graph))},
                            {"steps", steps_json(report_steps(explained))},
                            {"notes", note_lines(explained)}};
  return json.dump(2, ' ', /*ensure_ascii=*/false, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace braze::frontend
