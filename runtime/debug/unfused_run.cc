#include "runtime/debug/unfused_run.h"

#include <algorithm>

#include "absl/container/btree_map.h"
#include "absl/strings/str_cat.h"
#include "runtime/debug/debug_run.h"
#include "runtime/debug/modes.h"
#include "runtime/debug/nan_check.h"
#include "runtime/debug/single_op.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

using ir::NodeId;

class UnfusedRun {
 public:
  UnfusedRun(Backend& device, const ir::Graph& graph, absl::Span<const Buffer* const> parameters)
      : device_(device),
        graph_(graph),
        parameters_(parameters),
        values_(graph.size()),
        check_nans_((thread_modes & kCheckNans) != 0) {
    for (const NodeId output : graph.outputs) values_[output].is_output = true;
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
      const NodeId until = is_read_in_place(graph[id].op) ? values_[id].last_reader : ir::kNoNode;
      for (const NodeId operand : graph[id].operands) {
        NodeId& last = values_[operand].last_reader;
        last = std::max({last, until, runs(id) ? id : ir::kNoNode});
      }
    }
  }

  absl::Status run(RunResult& result) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (runs(id)) BRAZE_RETURN_IF_ERROR(run_op(id));
    }
    for (int output = 0; output < std::ssize(graph_.outputs); ++output) {
      const Value& value = values_[graph_.outputs[output]];
      result.outputs.push_back(value.buffer);
      for (const auto& [id, fault] : value.faults) {
        result.checks.push_back({output, graph_[id].origin, fault});
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Value {
    bool is_output = false;
    NodeId last_reader = ir::kNoNode;  // directly, or through what is read in place
    Buffer buffer;
    absl::btree_map<NodeId, std::shared_ptr<const Fault>> faults;  // by the node that checks
    NodeId nan_maker = ir::kNoNode;  // the first node whose NaN may have reached it
  };

  [[nodiscard]] bool runs(NodeId id) const {
    return values_[id].is_output || !is_read_in_place(graph_[id].op);
  }

  [[nodiscard]] bool dies_at(NodeId id, NodeId reader) const {
    return values_[id].last_reader == reader && !values_[id].is_output;
  }

  // Gives each parameter of `op` its buffer, and says in the graph what that buffer allows.
  std::vector<const Buffer*> bind(SingleOp& op) const {
    std::vector<const Buffer*> buffers;
    for (ir::Node& node : op.graph.nodes) {
      if (node.op != ir::Op::kParameter) continue;
      const NodeId input = op.inputs[buffers.size()];
      const Buffer& buffer = graph_[input].op == ir::Op::kParameter
                                 ? *parameters_[ir::parameter_info(graph_[input]).number]
                                 : values_[input].buffer;
      const bool donated =
          !check_nans_ && dies_at(input, op.nodes.back()) && values_[input].buffer.solely_owned();
      node.attributes = {std::ssize(buffers), buffer.alignment(), donated ? 1 : 0};
      buffers.push_back(&buffer);
    }
    return buffers;
  }

  // where(x > 0, log(x), 0) makes NaNs only to discard them, and so do some of our own composites.
  // A new NaN therefore counts once it reaches a result, or a value that can no longer show it.
  absl::Status follow_nans(const SingleOp& op, absl::Span<const Buffer* const> buffers) {
    const NodeId id = op.nodes.back();
    const ir::Node& node = graph_[id];
    Value& value = values_[id];
    NodeId& maker = value.nan_maker;
    for (const NodeId input : op.inputs) {
      const NodeId other = values_[input].nan_maker;
      if (other != ir::kNoNode && (maker == ir::kNoNode || other < maker)) maker = other;
    }
    if (maker == ir::kNoNode) {
      BRAZE_ASSIGN_OR_RETURN(std::string made,
                             describe_new_nan(device_, op.graph, buffers, value.buffer));
      if (made.empty()) return absl::OkStatus();
      maker = id;
      new_nans_[id] = std::move(made);
    } else if (node.op == ir::Op::kSelect) {
      BRAZE_ASSIGN_OR_RETURN(const bool is_kept, holds_nan(device_, node.type, value.buffer));
      if (!is_kept) maker = ir::kNoNode;
    }
    const bool counts = value.is_output || !ir::is_float(node.type.dtype);
    return maker != ir::kNoNode && counts ? absl::FailedPreconditionError(new_nans_[maker])
                                          : absl::OkStatus();
  }

  absl::Status run_op(NodeId id) {
    if (!is_traced(graph_[id].op)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the graph cannot run one operation at a time: a pass has made its ",
                       std::string(ir::name(graph_[id].op))));
    }
    SingleOp op = single_op(graph_, id);
    const std::vector<const Buffer*> buffers = bind(op);
    BRAZE_ASSIGN_OR_RETURN(RunResult result, run_graph(device_, op.graph, buffers));
    Value& value = values_[id];
    value.buffer = std::move(result.outputs[0]);
    if (check_nans_) BRAZE_RETURN_IF_ERROR(follow_nans(op, buffers));
    for (OutputCheck& check : result.checks) {
      value.faults.try_emplace(op.nodes[check.origin], std::move(check.fault));
    }
    for (const NodeId input : op.inputs) {
      for (const auto& entry : values_[input].faults) {
        if (entry.second->state() != Fault::State::kClear) value.faults.insert(entry);
      }
      if (dies_at(input, id)) values_[input] = {};
    }
    return absl::OkStatus();
  }

  Backend& device_;
  const ir::Graph& graph_;
  absl::Span<const Buffer* const> parameters_;
  std::vector<Value> values_;
  bool check_nans_;
  absl::btree_map<NodeId, std::string> new_nans_;  // by maker: what to tell the user
};

}  // namespace

absl::Status run_unfused(Backend& device, const ir::Graph& graph,
                         absl::Span<const Buffer* const> parameters, RunResult& result) {
  return UnfusedRun(device, graph, parameters).run(result);
}

}  // namespace braze::runtime
