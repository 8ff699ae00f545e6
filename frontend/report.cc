#include "frontend/report.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "ir/graph_text.h"

namespace braze::frontend {
namespace {

using ir::NodeId;
using ir::Step;

std::string counted(int64_t count, const char* one, const char* many) {
  return absl::StrCat(count, " ", count == 1 ? one : many);
}

std::string readable_bytes(int64_t bytes) {
  if (bytes < 1024) return counted(bytes, "byte", "bytes");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return absl::StrFormat("%.1f %s", amount, kUnits[unit]);
}

int64_t bytes_of(const ir::Graph& graph, const std::vector<NodeId>& values) {
  int64_t bytes = 0;
  for (const NodeId id : absl::flat_hash_set<NodeId>(values.begin(), values.end())) {
    // A piece has the whole's type, but writes only its own part.
    bytes += graph[graph[id].op == ir::Op::kPiece ? graph[id].operands[0] : id].type.bytes();
  }
  return bytes;
}

// "model.cc:41", or nothing.
std::string line_of(const Explained& explained, NodeId origin) {
  if (origin < 0 || origin >= std::ssize(explained.sites)) return "";
  const Location& location = explained.sites[origin].location;
  return location.line() == 0 ? "" : absl::StrCat(location.file_name(), ":", location.line());
}

std::string heading(const ir::Plan& plan, size_t number) {
  const Step& step = plan.steps[number];
  const std::string start = absl::StrCat("Step ", number + 1, ": ");
  switch (step.kind) {
    case Step::Kind::kKernel:
      return absl::StrCat(start, "kernel ", step.kernel->name);
    case Step::Kind::kLibrary:
      return absl::StrCat(start, "library call, ",
                          std::string(ir::name(plan.graph[step.nodes.back()].op)));
    case Step::Kind::kCopy:
      return absl::StrCat(start, "copy, because a value that is still needed is changed in part");
  }
  return start;
}

class TextReport {
 public:
  explicit TextReport(const Explained& explained)
      : explained_(explained), plan_(explained.plan), graph_(plan_.graph) {
    for (const ir::StoreReason& reason : plan_.reasons)
      reasons_.try_emplace(reason.node, why(reason));
    for (size_t i = graph_.outputs.size(); i-- > 0;) {
      reasons_[graph_.outputs[i]] =
          i + explained.reused < graph_.outputs.size()
              ? "it was asked for"
              : "the program holds it, and an earlier evaluation had to compute it too";
    }
  }

  [[nodiscard]] std::string text() const {
    std::string text = absl::StrCat(
        "Plan for ", plan_.target.name(), ": ",
        counted(count_steps(plan_, Step::Kind::kKernel), "kernel", "kernels"), ", ",
        counted(count_steps(plan_, Step::Kind::kLibrary), "library call", "library calls"), ", ",
        readable_bytes(bytes_moved(plan_)), " moved\n");
    for (size_t number = 0; number < plan_.steps.size(); ++number) add_step(number, text);
    if (!graph_.notes.empty()) text += '\n';
    for (const ir::Note& note : graph_.notes) {
      absl::StrAppend(&text, "Note", at(note.origin), ": ", std::string(note.text), "\n");
    }
    return text;
  }

 private:
  [[nodiscard]] std::string at(NodeId origin) const {
    const std::string line = line_of(explained_, origin);
    return line.empty() ? "" : " at " + line;
  }

  [[nodiscard]] std::string why(const ir::StoreReason& reason) const {
    if (reason.reader == ir::kNoNode) return std::string(reason.why);
    const ir::Node& reader = graph_[reason.reader];
    return absl::StrCat(std::string(reason.why), " (read by ", std::string(ir::name(reader.op)),
                        at(reader.origin), ")");
  }

  [[nodiscard]] std::string values(const std::vector<NodeId>& ids) const {
    if (ids.empty()) return "nothing";
    const std::string list = absl::StrJoin(ids, ", ", [this](std::string* out, NodeId id) {
      absl::StrAppend(out, "%", id, " ", ir::to_string(graph_[id].type));
    });
    return absl::StrCat(readable_bytes(bytes_of(graph_, ids)), ": ", list);
  }

  void add_step(size_t number, std::string& text) const {
    const Step& step = plan_.steps[number];
    absl::StrAppend(&text, "\n", heading(plan_, number), "\n");
    if (step.parts.size() > 1) {
      absl::StrAppend(&text, "  ", step.parts.size(),
                      " independent parts share the launch; the first has this schedule\n");
    }
    if (!step.parts.empty())
      absl::StrAppend(&text, "  ", ir::describe(step.parts[0].schedule), "\n");
    absl::StrAppend(&text, "  reads ", values(step.inputs), "\n");
    for (const NodeId id : step.nodes) {
      absl::StrAppendFormat(&text, "    %-52s  %s", ir::to_string(graph_, id),
                            line_of(explained_, graph_[id].origin));
      text.erase(text.find_last_not_of(' ') + 1).append("\n");
    }
    absl::StrAppend(&text, "  writes ", values(step.outputs), "\n");
    for (const NodeId id : step.outputs) {
      if (const auto found = reasons_.find(id); found != reasons_.end()) {
        absl::StrAppend(&text, "  %", id, " is stored because ", found->second, "\n");
      }
    }
  }

  const Explained& explained_;
  const ir::Plan& plan_;
  const ir::Graph& graph_;
  absl::flat_hash_map<NodeId, std::string> reasons_;
};

// Graphviz reads backslashes and HTML entities even inside quotes.
std::string quoted(const std::string& text) {
  return absl::StrCat(
      "\"",
      absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}, {"&", "&amp;"}}),
      "\"");
}

// A node that several steps compute is drawn in each of them.
class DotReport {
 public:
  explicit DotReport(const Explained& explained)
      : explained_(explained), graph_(explained.plan.graph) {
    for (size_t number = 0; number < explained.plan.steps.size(); ++number) add_step(number);
  }

  [[nodiscard]] std::string text() const {
    return absl::StrCat("digraph plan {\n  node [shape=box, style=rounded];\n", clusters_, rest_,
                        "}\n");
  }

 private:
  [[nodiscard]] std::string declaration(const std::string& name, NodeId id, bool stored) const {
    const ir::Node& node = graph_[id];
    const std::string label =
        absl::StrCat("%", id, " ", std::string(ir::name(node.op)), " ", ir::to_string(node.type),
                     "\n", line_of(explained_, node.origin));
    return absl::StrCat(name, " [label=", quoted(label), stored ? ", style=filled" : "", "];\n");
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

  void add_step(size_t number) {
    const Step& step = explained_.plan.steps[number];
    const auto local_name = [number](NodeId id) { return absl::StrCat("s", number + 1, "_", id); };
    const absl::flat_hash_set<NodeId> outputs(step.outputs.begin(), step.outputs.end());
    absl::StrAppend(&clusters_, "  subgraph cluster_", number + 1,
                    " {\n    label=", quoted(heading(explained_.plan, number)), ";\n");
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

int count_steps(const ir::Plan& plan, Step::Kind kind) {
  return static_cast<int>(std::ranges::count(plan.steps, kind, &Step::kind));
}

int64_t bytes_moved(const ir::Plan& plan) {
  int64_t bytes = 0;
  for (const Step& step : plan.steps) {
    bytes += bytes_of(plan.graph, step.inputs) + bytes_of(plan.graph, step.outputs);
  }
  return bytes;
}

std::string report_text(const Explained& explained) { return TextReport(explained).text(); }

std::string report_dot(const Explained& explained) { return DotReport(explained).text(); }

}  // namespace braze::frontend
