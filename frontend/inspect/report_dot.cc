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
  // The prefix keeps the names in a loop's body apart from the others.
  DotReport(const ir::Graph& graph, const std::vector<StepReport>& steps, std::string prefix)
      : graph_(graph), prefix_(std::move(prefix)) {
    for (size_t number = 0; number < steps.size(); ++number) add_step(number, steps[number]);
  }

  [[nodiscard]] std::string text() const { return clusters_ + rest_; }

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
      const auto [entry, is_new] = stored_.try_emplace(id, absl::StrCat(prefix_, "v", id));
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
    const Step& step = *report.step;
    const auto local_name = [&](NodeId id) {
      return absl::StrCat(prefix_, "s", number + 1, "_", id);
    };
    const absl::flat_hash_set<NodeId> outputs(step.outputs.begin(), step.outputs.end());
    absl::StrAppend(&clusters_, "  subgraph cluster_", prefix_, number + 1, " {\n    label=",
                    dot_string(ir::in_scopes(heading(report, number), report.scopes)), ";\n");
    if (step.kind == Step::Kind::kCopy) {
      absl::StrAppend(&clusters_, "    ",
                      declaration(local_name(step.inputs[0]), step.inputs[0], true));
      add_edge(stored_name(step.inputs[0]), local_name(step.inputs[0]));
    } else if (step.kind != Step::Kind::kWait) {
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
    if (!report.body.empty()) {
      clusters_ += DotReport(report.body[0].plan->graph, report.body,
                             absl::StrCat(prefix_, "l", number + 1, "_"))
                       .text();
    }
    clusters_ += "  }\n";
  }

  const ir::Graph& graph_;
  std::string prefix_;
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

std::string report_dot(const Explained& explained) {
  return absl::StrCat("digraph plan {\n  node [shape=box, style=rounded];\n",
                      DotReport(explained.plan.graph, report_steps(explained), "").text(), "}\n");
}

}  // namespace braze::frontend
