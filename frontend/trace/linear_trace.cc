#include "frontend/trace/linear_trace.h"

#include <algorithm>

#include "frontend/trace/pending.h"
#include "ir/attributes.h"

namespace braze::frontend {

[[gnu::always_inline]] inline void LinearTrace::encode_operation(const Node& node) {
  const absl::Span<Node* const> operands = node.operands;
  const Extents attributes = node.attributes;
  const Callee* callee = node.callee.get();
  uint64_t* next = key_.add_node(
      node.op, to_ir(node.dtype), extents(node.shape), operands.size(), attributes.size(),
      callee == nullptr ? absl::Span<const ir::Type>() : callee->results);
  for (const Node* operand : operands) *next++ = operand->position;
  if (attributes.empty()) return;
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

void LinearTrace::linearize(absl::Span<const Tensor> tensors, Outputs choice, TraceLock& lock) {
  const bool stores = choice != Outputs::kAsGiven;
  walk.start(tensors, lock, stores ? Walk::Siblings::kIncluded : Walk::Siblings::kLeftOut);
  for (const Tensor& tensor : tensors) {
    Walk::Visit& visit = walk.visit(tensor);
    if (!stores || (!visit.output && !visit.node->is_stored())) add_output(visit);
  }
  if (choice == Outputs::kPendingAndReused) {
    const absl::Span<const int> chosen = reuse.choose(walk);
    for (const int id : chosen) add_output(walk.visits()[id]);
    reused = chosen.size();
  }
  if (stores) find_survivors();
  for (const Walk::Visit& visit : walk.visits()) {
    Node& node = *visit.node;
    sites_.push_back(node.site);
    if (!node.is_stored() && !walk.stops_at(node)) {
      encode_operation(node);
      continue;
    }
    const bool dies = stores && survives_[node.position] == 0;
    encode_parameter(node, dies && node.value.buffer.solely_owned());
    if (stores && !dies && !visit.has_handle) outliving.push_back(&node);
  }
  if (!outliving.empty()) find_copied_parameters();
  for (const Tensor& output : outputs) key_.add_output(Access::pointer(output)->position);
  digest_ = key_.finish(scalars_.size());
}

void LinearTrace::clear() {
  parameters.clear();
  outputs.clear();
  reused = shared = 0;

  outliving.clear();
  copied.clear();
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

void LinearTrace::find_survivors() {
  const absl::Span<Walk::Visit> visits = walk.visits();
  survives_.assign(visits.size(), 0);
  for (size_t id = visits.size(); id-- > 0;) {
    Walk::Visit& visit = visits[id];
    if (visit.is_held()) survives_[id] = 1;
    if (survives_[id] == 0) continue;
    if (visit.node->op == ir::Op::kResult) {
      shared += visit.output ? 0 : 1;
      if (!visit.output) add_output(visit);
      claims.push_back(visit.node->operands[0]);
    }
    if (visit.output) continue;  // what is stored drops its operands
    for (const Node* operand : visit.node->operands) survives_[operand->position] = 1;
  }
}

void LinearTrace::find_copied_parameters() {
  // A smaller copy costs less than evaluating its readers apart.
  constexpr double kLargeCopy = 256 << 10;
  // The gaps in a short list cost next to nothing.
  constexpr double kShortList = 2 << 20;
  const double least = std::max(kLargeCopy, survey_cost(this_thread().work) - kShortList);
  for (const Walk::Visit& visit : walk.visits()) {
    const Node& node = *visit.node;
    const bool changes_part =
        ir::kind(node.op) == ir::OpKind::kScatter ||
        (node.op == ir::Op::kUpdate && node.operands[1]->size * 2 < node.size);
    if (!changes_part || static_cast<double>(node.bytes()) < least) continue;
    const Node* base = node.operands[0];
    while (base->op == ir::Op::kReshape) base = base->operands[0];
    if (walk.visit(base).is_pinned() && survives_[base->position] != 0) copied.push_back(base);
  }
}

void LinearTrace::encode_parameter(Node& node, bool donated) {
  *key_.add_node(node.op, to_ir(node.dtype), extents(node.shape), 0, 1) = parameters.size();
  parameters.push_back(handle_on(node));
  arguments_.push_back({&node.value, donated});
  if (donated) claims.push_back(&node);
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
