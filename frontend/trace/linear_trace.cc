#include "frontend/trace/linear_trace.h"

#include <algorithm>
#include <bit>

#include "frontend/trace/to_graph.h"

namespace braze::frontend {
namespace {

using Visit = Walk::Visit;

// The key is the number of nodes, the nodes, and the ids of the outputs. A node is this word, then
// its extents, operands and attributes.
struct Header {
  ir::Op op;
  ir::DType dtype;
  uint8_t rank;
  uint8_t attributes;
  uint32_t operands;
};
constexpr size_t kParameterAttributes = 3;

}  // namespace

void LinearTrace::flatten(absl::Span<const Tensor> tensors, Outputs choice, TraceLock& lock) {
  walk.start(tensors, lock);
  for (const Tensor& tensor : tensors) {
    Visit& visit = walk.visit(tensor);
    if (choice == Outputs::kAsGiven || (!visit.output && !visit.node->is_stored())) {
      add_output(visit);
    }
  }
  if (choice == Outputs::kPendingAndReused) add_reused_outputs();
  find_survivors();
  key.push_back(walk.visits().size());
  for (const Visit& visit : walk.visits()) encode(visit, choice != Outputs::kAsGiven);
  for (const Tensor& output : outputs) key.push_back(Access::pointer(output)->position);
  inherit_checks();
}

void LinearTrace::clear() {
  key.clear();
  scalars.clear();
  sites.clear();
  parameters.clear();
  donated.clear();
  outputs.clear();
  reused = 0;
  inherited.clear();
  ops_.clear();
}

void LinearTrace::add_output(Visit& visit) {
  visit.output = true;
  outputs.push_back(handle_on(*visit.node));
}

// The value that was computed in vain may have lost its handle since, as last step's loop state
// has. What is stored is then the first held value made from it. A held result of `set` is a
// variable and never a temporary, so it need not be computed in vain first.
void LinearTrace::add_reused_outputs() {
  const auto computed_in_vain = [](const Visit& visit) {
    return visit.node->reached && !is_read_in_place(visit.node->op);
  };
  const auto is_state = [&](const Visit& visit) {
    return computed_in_vain(visit) ||
           (visit.held && !visit.output && visit.node->op == ir::Op::kUpdate);
  };
  if (std::ranges::none_of(walk.visits(), is_state)) return;
  walk.cut(is_state, 1);
  const size_t asked = outputs.size();
  for (const Tensor& output : outputs) walk.visit(output).output = false;
  for (Visit& visit : walk.visits()) {
    if (visit.output) add_output(visit);
  }
  for (const Tensor& output : outputs) walk.visit(output).output = true;
  reused = outputs.size() - asked;
}

void LinearTrace::find_survivors() {
  const absl::Span<Visit> visits = walk.visits();
  survives_.assign(visits.size(), 0);
  for (size_t id = visits.size(); id-- > 0;) {
    const Visit& visit = visits[id];
    if (visit.held) survives_[id] = 1;
    if (survives_[id] == 0 || visit.output) continue;  // an output drops its operands
    for (const Tensor& operand : visit.node->operands) {
      survives_[Access::pointer(operand)->position] = 1;
    }
  }
}

void LinearTrace::encode(const Visit& visit, bool may_donate) {
  Node& node = *visit.node;
  const size_t attributes = node.is_stored() ? kParameterAttributes : node.attributes.size();
  key.push_back(
      std::bit_cast<uint64_t>(Header{.op = node.op,
                                     .dtype = to_ir(node.dtype),
                                     .rank = static_cast<uint8_t>(node.shape.size()),
                                     .attributes = static_cast<uint8_t>(attributes),
                                     .operands = static_cast<uint32_t>(node.operands.size())}));
  for (const int64_t extent : node.shape) key.push_back(extent);
  for (const Tensor& operand : node.operands) key.push_back(Access::pointer(operand)->position);
  sites.push_back(node.site);
  ops_.push_back(node.op);
  if (!node.is_stored()) return encode_attributes(node);

  const bool donate = may_donate && survives_[node.position] == 0 && node.buffer.solely_owned();
  key.push_back(parameters.size());
  key.push_back(node.buffer.alignment());
  key.push_back(donate ? 1 : 0);
  parameters.push_back(handle_on(node));
  if (donate) donated.push_back(&node);
}

// A node holds the values of its slots where the graph holds their numbers.
void LinearTrace::encode_attributes(const Node& node) {
  const ir::Dims& attributes = node.attributes;
  for (size_t i = 0; i < attributes.size(); ++i) {
    key.push_back(names_slot(node.op, attributes, i) ? add_scalar(attributes[i]) : attributes[i]);
  }
}

uint64_t LinearTrace::add_scalar(int64_t value) {
  scalars.push_back(value);
  return scalars.size() - 1;
}

void LinearTrace::inherit_checks() {
  const auto has_checks = [](const Tensor& tensor) { return node_of(tensor).checks != nullptr; };
  if (std::ranges::none_of(parameters, has_checks)) return;
  std::vector<Checks> by_node;
  for (const Visit& visit : walk.visits()) {
    Node& node = *visit.node;
    node.checks = unsettled(node.checks);
    Checks checks = node.checks;
    for (const Tensor& operand : node.operands) {
      checks = joined(checks, by_node[Access::pointer(operand)->position]);
    }
    by_node.push_back(std::move(checks));
  }
  for (const Tensor& output : outputs) {
    inherited.push_back(by_node[Access::pointer(output)->position]);
  }
}

ir::Graph LinearTrace::graph() const {
  ir::Graph graph;
  graph.scalars = scalars;
  const uint64_t* next = key.data() + 1;
  const auto read = [&next](auto& list, size_t count) {
    list.assign(next, next + count);
    next += count;
  };
  graph.nodes.reserve(sites.size());
  for (const Site& site : sites) {
    const auto header = std::bit_cast<Header>(*next++);
    ir::Node node{.op = header.op, .type = {.dtype = header.dtype}};
    read(node.type.shape, header.rank);
    read(node.operands, header.operands);
    read(node.attributes, header.attributes);
    graph.add(std::move(node));
    graph.lines.push_back(line_of(site.location));
  }
  read(graph.outputs, outputs.size());
  return graph;
}

Check LinearTrace::check(ir::NodeId origin, std::shared_ptr<const runtime::Fault> fault) const {
  return {.fault = std::move(fault),
          .op = ops_[origin],
          .name = sites[origin].name,
          .line = line_of(sites[origin].location)};
}

LinearTrace flatten(absl::Span<const Tensor> tensors, LinearTrace::Outputs choice) {
  for (const Tensor& tensor : tensors) check_same_device(tensors[0], tensor);
  LinearTrace flat;
  TraceLock lock;
  flat.flatten(tensors, choice, lock);
  return flat;
}

TracedGraph to_graph(const Tensors& tensors) {
  LinearTrace flat = flatten(tensors, LinearTrace::Outputs::kAsGiven);
  return {.graph = flat.graph(), .parameters = std::move(flat.parameters)};
}

}  // namespace braze::frontend
