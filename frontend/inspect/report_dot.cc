#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "frontend/inspect/report.h"
#include "ir/source_lines.h"

namespace braze::frontend {
namespace {

using ir::NodeId;
using ir::Step;

// A node that several steps compute is drawn in each of them.
class DotReport {
 public:
  explicit DotReport(const Explained& explained)
      : explained_(explained), graph_(explained.plan.graph) {
    const std::vector<StepReport> steps = report_steps(explained);
    for (size_t number = 0; number < steps.size(); ++number) add_step(number, steps[number]);
  }

  [[nodiscard]] std::string text() const {
    return absl::StrCat("digraph plan {\n  node [shape=box, style=rounded];\n", clusters_, rest_,
                        "}\n");
  }

 private:
  [[nodiscard]] std::string declaration(const std::string& name, NodeId id, bool stored) const {
    const ir::Node& node = graph_[id];
    const ir::SourceLine line = ir::line_of(graph_, node.origin);
    const std::string label = absl::StrCat(
        "%", id, " ", std::string(ir::name(node.op)), " ", ir::to_string(node.result_types()),
        is_donated(node) ? " (donated)" : "", "\n", ir::in_scope(ir::to_string(line), line));
    return absl::StrCat(name, " [label=", dot_string(label), stored ? ", style=filled" : "",
                        "];\n");
  }

  // Inputs, and values that only name a part of memory, belong to no step.
  std::string stored_name(NodeId wanted) {
    std::vector<NodeId> undrawn;
    const auto name_of = [&](NodeId id) {
      const auto [entry, is_new] = stored_.try_emplace(id, absl::StrCat("v", id));
      if (is_new) undrawn.push_back(id);
      return entry->second;
    };
    std::string wanted_name = name_of(wanted);
    while (!undrawn.empty()) {
      const NodeId id = undrawn.back();
      undrawn.pop_back();
      absl::StrAppend(&rest_, "  ", declaration(name_of(id), id, true));
      for (const NodeId operand : graph_[id].operands) add_edge(name_of(operand), name_of(id));
    }
    return wanted_name;
  }

  void add_edge(const std::string& from, const std::string& to) {
    absl::StrAppend(&rest_, "  ", from, " -> ", to, ";\n");
  }

  void add_step(size_t number, const StepReport& report) {
    const Step& step = explained_.plan.steps[number];
    const auto local_name = [number](NodeId id) { return absl::StrCat("s", number + 1, "_", id); };
    const absl::flat_hash_set<NodeId> outputs(step.outputs.begin(), step.outputs.end());
    absl::StrAppend(&clusters_, "  subgraph cluster_", number + 1, " {\n    label=",
                    dot_string(ir::in_scopes(heading(report, number), report.scopes)), ";\n");
    if (step.kind == Step::Kind::kCopy) {
      absl::StrAppend(&clusters_, "    ",
                      declaration(local_name(step.inputs[0]), step.inputs[0], true));
      add_edge(stored_name(step.inputs[0]), local_name(step.inputs[0]));
    } else {
      absl::flat_hash_set<NodeId> drawn;
      for (const NodeId id : step.nodes) {
        if (!drawn.insert(id).second) continue;
        absl::StrAppend(&clusters_, "    ", declaration(local_name(id), id, outputs.contains(id)));
        for (const NodeId operand : graph_[id].operands) {
          add_edge(drawn.contains(operand) ? local_name(operand) : stored_name(operand),
                   local_name(id));
        }
      }
      for (const NodeId id : step.outputs) stored_[id] = local_name(id);
    }
    clusters_ += "  }\n";
  }

  const Explained& explained_;
  const ir::Graph& graph_;
  absl::flat_hash_map<NodeId, std::string> stored_;
  std::string clusters_;
  std::string rest_;
};

}  // namespace

// Graphviz reads backslashes and HTML entities even inside quotes.
std::string dot_string(const std::string& text) {
  return absl::StrCat(
      "\"",
      absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}, {"&", "&amp;"}}),
      "\"");
}

std::string report_dot(const Explained& explained) { return DotReport(explained).text(); }

}  // namespace braze::frontend
