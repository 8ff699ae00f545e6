#include "frontend/inspect/report.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "frontend/inspect/report_loops.h"
#include "ir/attributes.h"
#include "ir/library/collective.h"
#include "ir/library/descriptor.h"
#include "ir/library/gemm.h"
#include "ir/library/loop.h"
#include "ir/loop_plan.h"
#include "ir/source_lines.h"
#include "ir/steps.h"
#include "ir/text/graph_text.h"
#include "ir/traffic.h"
#include "ir/views.h"
#include "runtime/debug/single_op.h"
#include "support/readable.h"

namespace braze::frontend {
namespace {

using absl::StrCat;
using ir::bytes_of;
using ir::line_of;
using ir::NodeId;
using ir::Op;
using ir::OpKind;
using ir::Step;
using support::counted;

constexpr int kNoStep = -1;

// By traced node: what it reads and writes under Fuse::no.
std::vector<int64_t> unfused_bytes_by_node(const ir::Graph& traced) {
  const absl::flat_hash_set<NodeId> outputs(traced.outputs.begin(), traced.outputs.end());
  std::vector<int64_t> bytes(traced.size());
  for (NodeId id = 0; id < traced.size(); ++id) {
    const bool is_in_memory =
        ir::behind_reshapes(traced, id) != id || traced[id].op == Op::kParameter;
    if (traced[id].op == Op::kResult) continue;
    if (ir::is_loop(traced[id].op)) {
      bytes[id] = ir::counted_steps(traced, traced[id]) *
                  unfused_bytes_moved(ir::inline_calls(ir::body_of(traced, traced[id])));
      continue;
    }
    if (ir::is_read_in_place(traced[id].op) && (is_in_memory || !outputs.contains(id))) continue;
    bytes[id] = ir::traffic_of_last_node(runtime::single_op(traced, id).graph).total();
  }
  return bytes;
}

bool has_epilogue(const ir::Node& node) {
  if (node.op == Op::kConvolution) return node.operands.size() > 2;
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
    const ir::Bits bits =
        node.op == Op::kScalar ? graph.scalars[ir::scalar_slot(node)] : ir::constant_bits(node);
    const ir::DType dtype = node.type.dtype;
    if (ir::is_inexact(dtype)) return StrCat(bare, " ", ir::to_double(bits, dtype));
    if (ir::is_signed_integer(dtype)) return StrCat(bare, " ", ir::to_int(bits, dtype));
    return StrCat(bare, " ", bits);
  }
  const bool is_encoded =
      kind(node.op) == OpKind::kLibrary || kind(node.op) == OpKind::kContraction;
  return is_encoded ? bare : text;
}

std::vector<Operation> operations_of(const ir::Graph& graph, const Step& step) {
  std::vector<Operation> operations;
  operations.reserve(step.nodes.size());
  for (const NodeId id : step.nodes) {
    operations.push_back({id, operation_text(graph, id), line_of(graph, graph[id].origin)});
  }
  return operations;
}

class Reporter {
 public:
  // The body of a loop has no `explained`.
  Reporter(const ir::Plan& plan, const Explained* explained)
      : explained_(explained),
        traced_(explained == nullptr ? plan.graph : explained->traced),
        plan_(plan),
        graph_(plan.graph) {
    for (const Step& step : plan_.steps) {
      if (step.kind == Step::Kind::kKernel && step.parts.empty())
        launched_.insert(step.nodes.begin(), step.nodes.end());
    }
    for (const ir::StoreReason& reason : plan_.reasons) {
      reasons_.try_emplace(reason.node, why(reason));
    }
    for (size_t i = graph_.outputs.size(); i-- > 0;) {
      const NodeId id = ir::behind_reshapes(graph_, graph_.outputs[i]);
      results_.insert(id);
      const size_t later = graph_.outputs.size() - 1 - i;
      reasons_[id] = explained == nullptr ? "the next step of the loop gets it"
                     : later < explained->shared
                         ? "the program still needs a result of the same operation"
                     : later < explained->shared + explained->reused
                         ? "the program holds it, and a later evaluation is likely to need it"
                         : "it was asked for";
    }
    for (int step = 0; step < std::ssize(plan_.steps); ++step) {
      for (const NodeId input : plan_.steps[step].inputs) readers_[input].push_back(step);
    }
    for (const NodeId id : donated_inputs(graph_)) donors_[plan_.places[id].buffer] = id;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op != Op::kAssemble) continue;
      for (const NodeId piece : graph_[id].operands) wholes_[piece] = id;
    }
  }

  [[nodiscard]] std::vector<StepReport> steps() const {
    std::vector<StepReport> reports;
    reports.reserve(plan_.steps.size());
    for (const Step& step : plan_.steps) reports.push_back(report(step));
    if (explained_ != nullptr) add_traced_operations(reports);
    for (StepReport& step : reports) step.lines = ir::sorted_lines(std::move(step.lines));
    return reports;
  }

 private:
  // "the matmul on line 42", as seen from the line of `subject`.
  [[nodiscard]] std::string mention(NodeId id, NodeId subject) const {
    const NodeId origin = graph_[id].origin;
    const ir::SourceLine line = line_of(graph_, origin);
    const bool is_near = line.line > 0 && line.file == line_of(graph_, graph_[subject].origin).file;
    return StrCat("the ", std::string(ir::name(traced_[explained_ == nullptr ? id : origin].op)),
                  is_near ? StrCat(" on line ", line.line) : ir::at_line(graph_, origin));
  }

  [[nodiscard]] std::string why(const ir::StoreReason& reason) const {
    if (reason.reader == ir::kNoNode) return std::string(reason.why);
    const std::string reads = mention(reason.reader, reason.node) + " reads it";
    if (kind(graph_[reason.reader].op) == OpKind::kLibrary) {
      return reads +
             (launched_.contains(reason.reader) || ir::is_loop(graph_[reason.reader].op)
                  ? ", and its kernels read"
                  : ", and a library call reads") +
             " only from memory";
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
    if (const auto donor = donors_.find(plan_.places[whole].buffer); donor != donors_.end()) {
      value.overwrites = donor->second;
    }
    if (step.kind == Step::Kind::kCopy) {
      value.is_result = false;
      const bool is_state = graph_[id].op == Op::kResult || ir::is_loop(graph_[id].op);
      value.why =
          StrCat(is_state ? "a loop starts from %" : mention(id, id) + " changes a part of %",
                 step.inputs[0], ", which is still needed or is not Braze's to overwrite");
      return value;
    }
    if (const auto found = reasons_.find(whole); found != reasons_.end()) value.why = found->second;
    if (value.why.empty() && ir::loop_of(plan_, step) != nullptr)
      value.why = "it is the loop's state";
    if (const auto found = readers_.find(whole); found != readers_.end()) {
      value.readers = found->second;
    }
    return value;
  }

  [[nodiscard]] std::string describe_call(const Step& step) const {
    const ir::Node& node = graph_[step.nodes[0]];
    std::string text = ir::descriptor(node.op).describe(graph_, node);
    const auto count =
        std::ranges::count(step.nodes, node.op, [this](NodeId id) { return graph_[id].op; });
    if (count > 1) absl::StrAppend(&text, "; ", count, " such share the call");
    if (plan_.target.libraries.solvers_on_host && ir::descriptor(node.op).solver)
      text += "; copied to the host for its LAPACK, and back";
    return text;
  }

  [[nodiscard]] std::string describe_exchanges(const Step& step) const {
    constexpr size_t kMostListed = 4;
    std::string text;
    for (const NodeId id : absl::MakeConstSpan(step.nodes).subspan(0, kMostListed))
      absl::StrAppend(&text, text.empty() ? "" : ". Then ",
                      ir::describe_exchange(graph_, graph_[id]));
    if (step.nodes.size() > 1)
      absl::StrAppend(&text, ". In all, ", step.nodes.size(), " start together");
    return text;
  }

  [[nodiscard]] std::string describe_wait(const Step& wait) const {
    const auto start = std::ranges::find(plan_.steps, wait.nodes, &Step::nodes);
    return StrCat("for the results of step ", start - plan_.steps.begin() + 1);
  }

  void describe_launches(const Step& step, StepReport& report) const {
    report.schedule = step.loop_kernel != nullptr ? describe_loop_kernel(*step.loop_kernel)
                      : step.parts.empty()        ? describe_call(step)
                                                  : ir::describe(step.parts[0].schedule);
    if (!step.parts.empty()) report.rule = ir::name(step.parts[0].schedule.rule);
    for (const ir::Launch& launch : step.launches) report.blocks += launch.blocks();
    if (step.launches.size() != 1) {
      report.launch = StrCat(step.launches.size(), " launches, with ",
                             counted(report.blocks, "block", "blocks"), " in all");
      return;
    }
    const ir::Launch& launch = step.launches[0];
    report.launch = StrCat(counted(report.blocks, "block", "blocks"), " of ",
                           launch.kernel->threads, plan_.target.is_simt() ? " threads" : " lanes");
    if (launch.dynamic_shared_bytes > 0) {
      absl::StrAppend(&report.launch, ", each with ",
                      support::readable_bytes(launch.dynamic_shared_bytes), " of shared memory");
    }
    if (step.parts.size() > 1) {
      absl::StrAppend(&report.launch, ", for ", step.parts.size(),
                      " independent parts (the schedule is that of the first)");
    }
  }

  static void add_loop(const ir::Plan& plan, const ir::Loop& loop, StepReport& report) {
    const ir::Graph& body = loop.body.graph;
    report.loop = describe_loop_step(plan, loop);
    if (loop.is_one_kernel) {
      report.each_step = operations_of(body, loop.body.steps[0]);
    } else {
      report.kind = "loop";
      report.body = Reporter(loop.body, nullptr).steps();
    }
    for (const Operation& operation : report.each_step) report.lines.push_back(operation.line);
    for (const StepReport& inner : report.body) {
      report.lines.insert(report.lines.end(), inner.lines.begin(), inner.lines.end());
    }
  }

  [[nodiscard]] StepReport report(const Step& step) const {
    const ir::Traffic moved = ir::traffic_of(plan_, step);
    StepReport report = {.plan = &plan_,
                         .step = &step,
                         .kind = "copy",
                         .name = ir::step_name(plan_, step),
                         .lines = ir::lines_of(graph_, ir::step_nodes(step), traced_),
                         .scopes = ir::scopes_of(graph_, ir::step_nodes(step), traced_),
                         .bytes_read = moved.read,
                         .bytes_written = moved.written};
    if (step.kind == Step::Kind::kKernel) {
      report.kind = "kernel";
      describe_launches(step, report);
    } else if (step.kind == Step::Kind::kLibrary) {
      report.kind = "library call";
      report.schedule = describe_call(step);
    } else if (step.kind == Step::Kind::kExchange) {
      report.kind = "collective";
      report.schedule = describe_exchanges(step);
    } else if (step.kind == Step::Kind::kWait) {
      report.kind = "wait";
      report.schedule = describe_wait(step);
      return report;
    }
    report.operations = operations_of(graph_, step);
    if (const ir::Loop* loop = ir::loop_of(plan_, step)) add_loop(plan_, *loop, report);
    for (const NodeId id : without_tokens(graph_, step.outputs))
      report.stores.push_back(stored(step, id));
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
      if (surviving[id] != kNoStep || ir::is_read_in_place(traced_[id].op) || !report.loop.empty())
        continue;
      report.absorbed.push_back({id, std::string(ir::name(traced_[id].op)), line_of(traced_, id)});
      report.lines.push_back(line_of(traced_, id));
    }
  }

  const Explained* explained_;
  const ir::Graph& traced_;
  const ir::Plan& plan_;
  const ir::Graph& graph_;
  absl::flat_hash_map<NodeId, std::string> reasons_;
  absl::flat_hash_map<NodeId, std::vector<int>> readers_;
  absl::flat_hash_map<NodeId, NodeId> wholes_;  // the kAssemble of each piece
  absl::flat_hash_map<int, NodeId> donors_;     // the donated inputs, by buffer
  absl::flat_hash_set<NodeId> results_;
  absl::flat_hash_set<NodeId> launched_;  // library ops that run as kernels
};

}  // namespace

std::vector<const ir::Launch*> launches_of(const ir::Plan& plan, const Step& step) {
  std::vector<const ir::Launch*> launches;
  launches.reserve(step.launches.size());
  for (const ir::Launch& launch : step.launches) launches.push_back(&launch);
  if (step.kind != Step::Kind::kLoop) return launches;
  const ir::Plan& body = ir::loop_of(plan, step)->body;
  for (const Step& inner : body.steps) {
    std::ranges::copy(launches_of(body, inner), std::back_inserter(launches));
  }
  return launches;
}

int count_launches(const ir::Plan& plan) {
  size_t count = 0;
  for (const Step& step : plan.steps) count += launches_of(plan, step).size();
  return static_cast<int>(count);
}

int count_steps(const ir::Plan& plan, Step::Kind kind) {
  auto count = static_cast<int>(std::ranges::count(plan.steps, kind, &Step::kind));
  for (const auto& loop : plan.loops)
    count += loop->is_one_kernel ? 0 : count_steps(loop->body, kind);
  return count;
}

int64_t bytes_moved(const ir::Plan& plan) {
  int64_t bytes = 0;
  for (const Step& step : plan.steps) bytes += ir::traffic_of(plan, step).total();
  return bytes;
}

int64_t unfused_bytes_moved(const ir::Graph& traced) {
  int64_t total = 0;
  for (const int64_t bytes : unfused_bytes_by_node(traced)) total += bytes;
  return total;
}

bool is_donated(const ir::Node& node) {
  return node.op == Op::kParameter && node.type.size() > 0 && ir::parameter_info(node).donated;
}

std::vector<NodeId> without_tokens(const ir::Graph& graph, std::vector<NodeId> values) {
  std::erase_if(values, [&](NodeId id) {
    const ir::Node& node = graph[id];
    return node.op == Op::kResult && graph[node.operands[0]].op == Op::kExchange &&
           ir::result_index(node) == ir::kTokenResult;
  });
  return values;
}

std::vector<NodeId> donated_inputs(const ir::Graph& graph) {
  std::vector<NodeId> inputs;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_donated(graph[id])) inputs.push_back(id);
  }
  return inputs;
}

std::vector<StepReport> report_steps(const Explained& explained) {
  return Reporter(explained.plan, &explained).steps();
}

}  // namespace braze::frontend
