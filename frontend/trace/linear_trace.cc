#include "frontend/trace/linear_trace.h"

#include <algorithm>

#include "ir/attributes.h"

namespace braze::frontend {

void LinearTrace::linearize(absl::Span<const Tensor> tensors, Outputs choice, TraceLock& lock) {
  const bool stores = choice != Outputs::kAsGiven;
  walk.start(tensors, lock);
  for (const Tensor& tensor : tensors) {
    Walk::Visit& visit = walk.visit(tensor);
    if (!stores || (!visit.output && !visit.node->is_stored())) add_output(visit);
  }
  if (choice == Outputs::kPendingAndReused) add_reused_outputs();
  find_survivors(stores);
  for (const Walk::Visit& visit : walk.visits()) {
    Node& node = *visit.node;
    sites_.push_back(node.site);
    if (node.is_stored()) {
      encode_parameter(node,
                       stores && survives_[node.position] == 0 && node.value.buffer.solely_owned());
    } else {
      encode_operation(node);
    }
  }
  encode_outputs();
  digest_ = key_.finish(scalars_.size());
}

void LinearTrace::clear() {
  parameters.clear();
  outputs.clear();
  reused = 0;
  shared_operations.clear();
  claims.clear();
  key_.clear();
  arguments_.clear();
  scalars_.clear();
  sites_.clear();
  graph_.reset();
}

void LinearTrace::add_output(Walk::Visit& visit) {
  visit.output = true;
  outputs.push_back(handle_on(*visit.node));
}

// If a pending node is evaluated a second time, store the nearest value downstream that the user
// still holds. Otherwise a loop would recompute its state from step 0. A held result of `set` is a
// variable and never a temporary, so it is stored the first time.
void LinearTrace::add_reused_outputs() {
  const auto is_state = [](const Walk::Visit& visit) {
    return is_recomputed(visit) ||
           (visit.held && !visit.output && visit.node->op == ir::Op::kUpdate);
  };
  if (std::ranges::none_of(walk.visits(), is_state)) return;
  walk.cut(is_state, 1);
  const size_t asked = outputs.size();
  for (const Tensor& output : outputs) walk.visit(output).output = false;
  for (Walk::Visit& visit : walk.visits()) {
    if (visit.output) add_output(visit);
  }
  for (const Tensor& output : outputs) walk.visit(output).output = true;
  reused = outputs.size() - asked;
}

void LinearTrace::find_survivors(bool stores) {
  const absl::Span<Walk::Visit> visits = walk.visits();
  survives_.assign(visits.size(), 0);
  for (size_t id = visits.size(); id-- > 0;) {
    const Walk::Visit& visit = visits[id];
    if (visit.held) survives_[id] = 1;
    if (survives_[id] == 0 || visit.output) continue;  // what is stored drops its operands
    if (stores && visit.node->has_several_results()) {
      shared_operations.push_back(handle_on(*visit.node));
      claims.push_back(visit.node);
      continue;
    }
    for (const Tensor& operand : visit.node->operands) {
      survives_[Access::pointer(operand)->position] = 1;
    }
  }
}

void LinearTrace::encode_parameter(Node& node, bool donated) {
  *key_.add_node(node.op, to_ir(node.dtype), extents(node.shape), 0, 1) = parameters.size();
  parameters.push_back(handle_on(node));
  arguments_.push_back({&node.value, donated});
  if (donated) claims.push_back(&node);
}

void LinearTrace::encode_operation(const Node& node) {
  const absl::Span<const Tensor> operands = node.operands;
  const Extents attributes = node.attributes;
  const Callee* callee = node.callee.get();
  uint64_t* next = key_.add_node(
      node.op, to_ir(node.dtype), extents(node.shape), operands.size(), attributes.size(),
      callee == nullptr ? absl::Span<const ir::Type>() : callee->results);
  for (const Tensor& operand : operands) *next++ = Access::pointer(operand)->position;
  size_t i = 0;
  if (callee != nullptr && (callee->function != nullptr || callee->source != nullptr)) {
    static_assert(ir::kTableAttribute == 0);
    next[i++] = callee->function != nullptr ? key_.number_of(callee->function)
                                            : key_.number_of(callee->source);
  }
  // A node holds the values of its slots where the graph holds their numbers.
  for (; i < attributes.size(); ++i) {
    const bool is_slot = ir::names_slot(node.op, attributes, i);
    next[i] = is_slot ? scalars_.size() : attributes[i];
    if (is_slot) scalars_.push_back(attributes[i]);
  }
}

void LinearTrace::encode_outputs() {
  const auto visits = static_cast<ir::NodeId>(sites_.size());
  for (const Tensor& operation : shared_operations) {
    const Node& node = *Access::pointer(operation);
    for (size_t i = 0; i < node.callee->results.size(); ++i) {
      const auto& [dtype, shape] = node.callee->results[i];
      uint64_t* words = key_.add_node(ir::Op::kResult, dtype, shape, 1, 1);
      words[0] = node.position;
      words[1] = i;
      sites_.push_back(node.site);
    }
  }
  for (const Tensor& output : outputs) key_.add_output(Access::pointer(output)->position);
  for (ir::NodeId id = visits; id < std::ssize(sites_); ++id) key_.add_output(id);
}

const ir::Graph& LinearTrace::graph() const {
  if (graph_) return *graph_;
  graph_ = key_.graph();
  graph_->scalars = scalars_;
  graph_->lines.reserve(sites_.size());
  for (const Site& site : sites_) graph_->lines.push_back(line_of(site));
  return *graph_;
}

LinearTrace linearize(absl::Span<const Tensor> tensors, LinearTrace::Outputs choice) {
  for (const Tensor& tensor : tensors) check_same_device(tensors[0], tensor);
  LinearTrace linear;
  TraceLock lock;
  linear.linearize(tensors, choice, lock);
  return linear;
}

}  // namespace braze::frontend
