#include "frontend/inspect/report.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "ir/graph_text.h"
#include "ir/library/library.h"
#include "ir/views.h"
#include "runtime/debug/describe.h"
#include "runtime/debug/single_op.h"

namespace braze::frontend {
namespace {

using absl::StrCat;
using ir::NodeId;
using ir::Op;
using ir::OpKind;
using ir::Step;
using runtime::bytes_of;
using runtime::counted;
using runtime::line_of;

constexpr int kNoStep = -1;

// By traced node: what it reads and writes under Fuse::no.
std::vector<int64_t> unfused_bytes_by_node(const ir::Graph& traced) {
  const absl::flat_hash_set<NodeId> outputs(traced.outputs.begin(), traced.outputs.end());
  std::vector<int64_t> bytes(traced.size());
  for (NodeId id = 0; id < traced.size(); ++id) {
    const bool is_in_memory =
        ir::behind_reshapes(traced, id) != id || traced[id].op == Op::kParameter;
    if (runtime::is_read_in_place(traced[id].op) && (is_in_memory || !outputs.contains(id)))
      continue;
    bytes[id] = bytes_of(traced, runtime::single_op(traced, id).inputs) + traced[id].type.bytes();
  }
  return bytes;
}

bool has_epilogue(const ir::Node& node) {
  if (node.op != Op::kGemm) return false;
  const ir::Gemm gemm = ir::Gemm::of(node);
  return gemm.addend || gemm.bias || !gemm.alpha.is_one() ||
         gemm.activation != ir::Activation::kNone;
}

// Numbers, and what a library call does, say more than the attributes that encode them.
std::string operation_text(const ir::Graph& graph, NodeId id) {
  const ir::Node& node = graph[id];
  std::string text = ir::to_string(graph, id);
  const std::string bare = text.substr(0, text.find(" {"));
  if (node.op == Op::kScalar || node.op == Op::kConstant) {
    const auto first = static_cast<ir::Bits>(node.attributes[0]);
    const ir::Bits bits = node.op == Op::kScalar ? graph.scalars[first] : first;
    const ir::DType dtype = node.type.dtype;
    if (ir::is_float(dtype)) return StrCat(bare, " ", ir::to_double(bits, dtype));
    if (ir::is_signed_integer(dtype)) return StrCat(bare, " ", ir::to_int(bits, dtype));
    return StrCat(bare, " ", bits);
  }
  return kind(node.op) == OpKind::kLibrary ? bare : text;
}

class Reporter {
 public:
  explicit Reporter(const Explained& explained)
      : traced_(explained.traced), plan_(explained.plan), graph_(plan_.graph) {
    for (const ir::StoreReason& reason : plan_.reasons) {
      reasons_.try_emplace(reason.node, why(reason));
    }
    for (size_t i = graph_.outputs.size(); i-- > 0;) {
      const NodeId id = ir::behind_reshapes(graph_, graph_.outputs[i]);
      results_.insert(id);
      reasons_[id] = i + explained.reused < graph_.outputs.size()
                         ? "it was asked for"
                         : "the program holds it, and an earlier evaluation had to compute it too";
    }
    for (int step = 0; step < std::ssize(plan_.steps); ++step) {
      for (const NodeId input : plan_.steps[step].inputs) readers_[input].push_back(step);
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op != Op::kAssemble) continue;
      for (const NodeId piece : graph_[id].operands) wholes_[piece] = id;
    }
  }

  [[nodiscard]] std::vector<StepReport> steps() const {
    std::vector<StepReport> reports;
    reports.reserve(plan_.steps.size());
    for (const Step& step : plan_.steps) reports.push_back(report(step));
    add_traced_operations(reports);
    for (StepReport& step : reports) step.lines = runtime::sorted_lines(std::move(step.lines));
    return reports;
  }

 private:
  // "the matmul on line 42", as seen from the line of `subject`.
  [[nodiscard]] std::string mention(NodeId id, NodeId subject) const {
    const NodeId origin = graph_[id].origin;
    const ir::SourceLine line = line_of(graph_, origin);
    const bool is_near = line.line > 0 && line.file == line_of(graph_, graph_[subject].origin).file;
    return StrCat("the ", std::string(ir::name(traced_[origin].op)),
                  is_near ? StrCat(" on line ", line.line) : runtime::at_line(graph_, origin));
  }

  [[nodiscard]] std::string why(const ir::StoreReason& reason) const {
    if (reason.reader == ir::kNoNode) return std::string(reason.why);
    const std::string reads = mention(reason.reader, reason.node) + " reads it";
    if (kind(graph_[reason.reader].op) == OpKind::kLibrary) {
      return reads + ", and a library call reads only from memory";
    }
    return StrCat(std::string(reason.why), "; ", reads);
  }

  [[nodiscard]] StoredValue stored(const Step& step, NodeId id) const {
    const auto piece = wholes_.find(id);
    const NodeId whole = piece == wholes_.end() ? id : piece->second;
    StoredValue value = {.node = id,
                         .line = line_of(graph_, graph_[id].origin),
                         .bytes = bytes_of(graph_, {id}),
                         .is_result = results_.contains(whole)};
    if (step.kind == Step::Kind::kCopy) {
      value.is_result = false;
      value.why = StrCat(mention(id, id), " changes a part of %", step.inputs[0],
                         ", which is still needed or is not Braze's to overwrite");
      return value;
    }
    if (const auto found = reasons_.find(whole); found != reasons_.end()) value.why = found->second;
    if (const auto found = readers_.find(whole); found != readers_.end()) {
      value.readers = found->second;
    }
    return value;
  }

  void describe_launch(const Step& step, StepReport& report) const {
    report.schedule = ir::describe(step.parts[0].schedule);
    for (const ir::Part& part : step.parts) report.blocks += part.blocks;
    report.launch = StrCat(counted(report.blocks, "block", "blocks"), " of ", step.kernel->threads,
                           plan_.target.is_gpu() ? " threads" : " lanes");
    if (step.dynamic_shared_bytes > 0) {
      absl::StrAppend(&report.launch, ", each with ",
                      runtime::readable_bytes(step.dynamic_shared_bytes), " of shared memory");
    }
    if (step.parts.size() > 1) {
      absl::StrAppend(&report.launch, ", for ", step.parts.size(),
                      " independent parts (the schedule is that of the first)");
    }
  }

  [[nodiscard]] StepReport report(const Step& step) const {
    StepReport report = {.kind = "copy",
                         .name = runtime::step_name(plan_, step),
                         .lines = runtime::lines_of(graph_, runtime::step_nodes(step), traced_),
                         .bytes_read = bytes_of(graph_, step.inputs),
                         .bytes_written = bytes_of(graph_, step.outputs)};
    if (step.kind == Step::Kind::kKernel) {
      report.kind = "kernel";
      describe_launch(step, report);
    } else if (step.kind == Step::Kind::kLibrary) {
      report.kind = "library call";
      report.schedule = ir::describe_library_node(graph_, graph_[step.nodes[0]]);
      if (step.nodes.size() > 1) {
        absl::StrAppend(&report.schedule, "; ", step.nodes.size(), " such share the call");
      }
    }
    for (const NodeId id : step.nodes) {
      report.operations.push_back(
          {id, operation_text(graph_, id), line_of(graph_, graph_[id].origin)});
    }
    for (const NodeId id : step.outputs) report.stores.push_back(stored(step, id));
    return report;
  }

  // Gives each traced operation to the first step that computes it. One that rewrites have removed
  // goes with the product that it follows, if that has an epilogue, or else with its reader.
  void add_traced_operations(std::vector<StepReport>& reports) const {
    std::vector<int> step_of(traced_.size(), kNoStep);
    std::vector<bool> absorbs(traced_.size());
    for (int step = static_cast<int>(plan_.steps.size()) - 1; step >= 0; --step) {
      for (const NodeId id : plan_.steps[step].nodes) {
        // A reshape may stand for the last operation of an epilogue, in the step after it.
        if (graph_[id].op == Op::kReshape) continue;
        step_of[graph_[id].origin] = step;
        absorbs[graph_[id].origin] = has_epilogue(graph_[id]);
      }
    }
    const std::vector<int> surviving = step_of;
    for (NodeId id = 0; id < traced_.size(); ++id) {
      const bool can_fold =
          kind(traced_[id].op) == OpKind::kElementwise || traced_[id].op == Op::kReshape;
      for (const NodeId operand : traced_[id].operands) {
        if (!can_fold || surviving[id] != kNoStep || !absorbs[operand]) continue;
        step_of[id] = std::max(step_of[id], step_of[operand]);
        absorbs[id] = true;
      }
    }
    for (NodeId id = traced_.size() - 1; id >= 0; --id) {
      for (const NodeId operand : traced_[id].operands) {
        if (step_of[operand] == kNoStep) step_of[operand] = step_of[id];
      }
    }
    const std::vector<int64_t> bytes = unfused_bytes_by_node(traced_);
    for (NodeId id = 0; id < traced_.size(); ++id) {
      if (step_of[id] == kNoStep) continue;
      StepReport& report = reports[step_of[id]];
      report.unfused_bytes += bytes[id];
      if (surviving[id] != kNoStep || runtime::is_read_in_place(traced_[id].op)) continue;
      report.absorbed.push_back({id, std::string(ir::name(traced_[id].op)), line_of(traced_, id)});
      report.lines.push_back(line_of(traced_, id));
    }
  }

  const ir::Graph& traced_;
  const ir::Plan& plan_;
  const ir::Graph& graph_;
  absl::flat_hash_map<NodeId, std::string> reasons_;
  absl::flat_hash_map<NodeId, std::vector<int>> readers_;
  absl::flat_hash_map<NodeId, NodeId> wholes_;  // the kAssemble of each piece
  absl::flat_hash_set<NodeId> results_;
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

int64_t unfused_bytes_moved(const ir::Graph& traced) {
  int64_t total = 0;
  for (const int64_t bytes : unfused_bytes_by_node(traced)) total += bytes;
  return total;
}

int64_t peak_bytes(const ir::Plan& plan) {
  int64_t bytes = 0;
  for (const ir::Buffer& buffer : plan.buffers) {
    if (buffer.parameter < 0) bytes += ir::round_up(buffer.bytes, ir::kMaxAlignment);
  }
  return bytes;
}

std::vector<StepReport> report_steps(const Explained& explained) {
  return Reporter(explained).steps();
}

}  // namespace braze::frontend
