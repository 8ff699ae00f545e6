#include "runtime/debug/unfused_run.h"

#include <algorithm>

#include "absl/container/btree_map.h"
#include "absl/strings/str_cat.h"
#include "ir/attributes.h"
#include "ir/function.h"
#include "runtime/debug/debug_run.h"
#include "runtime/debug/nan_check.h"
#include "runtime/debug/single_op.h"
#include "runtime/debug/unfused_loop.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

using ir::NodeId;

// The graph of a SingleOp, with an output for each result of its operation.
ir::Graph with_outputs(ir::Graph graph) {
  const NodeId id = graph.size() - 1;
  const std::vector<ir::Type> results = graph[id].results;
  if (results.empty()) graph.outputs = {id};
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    graph.outputs.push_back(graph.add({ir::Op::kResult, results[i], {id}, {i}, id}));
  }
  return graph;
}

class UnfusedRun {
 public:
  UnfusedRun(Device& device, const Request& request)
      : device_(device),
        graph_(ir::inline_calls(graph_of(request))),
        arguments_(request.arguments),
        states_(graph_.size()),
        check_nans_(is_on(kCheckNans)) {
    for (const NodeId output : graph_.outputs) states_[output].is_output = true;
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const NodeId until =
          ir::is_read_in_place(graph_[id].op) ? states_[id].last_reader : ir::kNoNode;
      for (const NodeId operand : graph_[id].operands) {
        NodeId& last = states_[operand].last_reader;
        last = std::max({last, until, runs(id) ? id : ir::kNoNode});
      }
    }
  }

  absl::Status run(Values& outputs) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!runs(id)) continue;
      BRAZE_RETURN_IF_ERROR(graph_[id].op == ir::Op::kResult ? take_result(id) : run_op(id));
      BRAZE_RETURN_IF_ERROR(report_nan(id));
    }
    for (const NodeId output : graph_.outputs) outputs.push_back(states_[output].results[0].value);
    return absl::OkStatus();
  }

 private:
  struct Result {
    Value value;
    NodeId nan_maker = ir::kNoNode;  // the first node whose NaN may have reached it
  };
  struct State {
    bool is_output = false;
    NodeId last_reader = ir::kNoNode;  // directly, or through what is read in place
    std::vector<Result> results;       // while they are needed
  };

  [[nodiscard]] bool runs(NodeId id) const {
    return states_[id].is_output || !ir::is_read_in_place(graph_[id].op);
  }
  [[nodiscard]] bool dies_at(NodeId id, NodeId reader) const {
    return states_[id].last_reader == reader && !states_[id].is_output;
  }

  [[nodiscard]] std::vector<Argument> arguments_of(const SingleOp& op) const {
    std::vector<Argument> arguments;
    for (const NodeId input : op.inputs) {
      if (graph_[input].op == ir::Op::kParameter) {
        arguments.push_back({.value = arguments_[ir::parameter_info(graph_[input]).number].value});
        continue;
      }
      const Value& value = states_[input].results[0].value;
      arguments.push_back(
          {&value, !check_nans_ && dies_at(input, op.nodes.back()) && value.buffer.solely_owned()});
    }
    return arguments;
  }

  [[nodiscard]] NodeId first_nan_maker(absl::Span<const NodeId> inputs) const {
    NodeId first = ir::kNoNode;
    for (const NodeId input : inputs) {
      if (graph_[input].op == ir::Op::kParameter) continue;
      const NodeId maker = states_[input].results[0].nan_maker;
      if (maker != ir::kNoNode && (first == ir::kNoNode || maker < first)) first = maker;
    }
    return first;
  }

  absl::Status follow_nans(const SingleOp& op, absl::Span<const Argument> arguments,
                           const ir::Type& type, Result& result) {
    const NodeId id = op.nodes.back();
    result.nan_maker = first_nan_maker(op.inputs);
    if (result.nan_maker == ir::kNoNode) {
      BRAZE_ASSIGN_OR_RETURN(std::string made,
                             describe_new_nan(device_, op.graph, arguments, type, result.value));
      if (made.empty()) return absl::OkStatus();
      result.nan_maker = id;
      new_nans_.try_emplace(id, std::move(made));
    } else if (graph_[id].op == ir::Op::kSelect) {
      BRAZE_ASSIGN_OR_RETURN(const bool is_kept, holds_nan(device_, type, result.value));
      if (!is_kept) result.nan_maker = ir::kNoNode;
    }
    return absl::OkStatus();
  }

  // where(x > 0, log(x), 0) makes NaNs only to discard them, and so do some of our own composites.
  // A new NaN therefore counts once it reaches an output, or a value that can no longer show it.
  absl::Status report_nan(NodeId id) {
    if (graph_[id].has_several_results()) return absl::OkStatus();
    const NodeId maker = states_[id].results[0].nan_maker;
    const bool counts = states_[id].is_output || !ir::is_inexact(graph_[id].type.dtype);
    return maker != ir::kNoNode && counts ? absl::FailedPreconditionError(new_nans_[maker])
                                          : absl::OkStatus();
  }

  absl::Status take_result(NodeId id) {
    const NodeId several = graph_[id].operands[0];
    states_[id].results = {states_[several].results[ir::result_index(graph_[id])]};
    if (dies_at(several, id)) states_[several].results.clear();
    return absl::OkStatus();
  }

  absl::Status run_op(NodeId id) {
    if (!ir::is_saved(graph_[id].op)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the graph cannot run one operation at a time: a pass has made its ",
                       std::string(ir::name(graph_[id].op))));
    }
    const SingleOp op = single_op(graph_, id);
    const std::vector<Argument> arguments = arguments_of(op);
    const bool is_loop = ir::is_loop(graph_[id].op);
    BRAZE_ASSIGN_OR_RETURN(Values values,
                           is_loop ? run_loop_unfused(device_, op.graph, arguments)
                                   : run_graph(device_, with_outputs(op.graph), arguments));
    for (size_t i = 0; i < values.size(); ++i) {
      Result& result = states_[id].results.emplace_back(Result{std::move(values[i])});
      if (is_loop) {
        result.nan_maker = first_nan_maker(op.inputs);  // its steps have reported their own
      } else if (check_nans_) {
        BRAZE_RETURN_IF_ERROR(follow_nans(op, arguments, graph_[id].result_types()[i], result));
      }
    }
    for (const NodeId input : op.inputs) {
      if (dies_at(input, id)) states_[input].results.clear();
    }
    return absl::OkStatus();
  }

  Device& device_;
  const ir::Graph graph_;
  absl::Span<const Argument> arguments_;
  std::vector<State> states_;
  bool check_nans_;
  absl::btree_map<NodeId, std::string> new_nans_;  // by maker: what to tell the user
};

}  // namespace

absl::Status run_unfused(Device& device, const Request& request, Values& outputs) {
  return UnfusedRun(device, request).run(outputs);
}

}  // namespace braze::runtime
