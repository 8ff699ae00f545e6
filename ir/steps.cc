#include "ir/steps.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "ir/function.h"

namespace braze::ir {
namespace {

// Whether the node changes a small part of its base, in the base's own memory.
bool changes_part_in_place(const Plan& plan, NodeId id) {
  const Node& node = plan.graph[id];
  if (kind(node.op) == OpKind::kScatter) return true;
  if (node.op != Op::kUpdate) return false;
  const Place& base = plan.places[node.operands[0]];
  const bool shares_memory =
      base.buffer == plan.places[id].buffer && base.offset == plan.places[id].offset;
  const auto copies_base = [id](const Step& step) {
    return step.kind == Step::Kind::kCopy && step.outputs[0] == id;
  };
  return plan.graph[node.operands[1]].type.size() * 2 < node.type.size() &&
         (shares_memory || std::ranges::any_of(plan.steps, copies_base));
}

}  // namespace

std::string step_name(const Plan& plan, const Step& step) {
  if (step.kind == Step::Kind::kCopy) return "copy";
  if (step.kind == Step::Kind::kLoop) return callee(plan.graph, plan.graph[step.nodes[0]]).name;
  const Op op = plan.graph[step.nodes.back()].op;
  return step.launches.empty() || is_sort(op) ? std::string(name(op))
                                              : step.launches[0].kernel->name;
}

absl::Span<const NodeId> step_nodes(const Step& step) {
  return step.kind == Step::Kind::kCopy ? step.outputs : step.nodes;
}

int64_t bytes_of(const Graph& graph, absl::Span<const NodeId> values) {
  int64_t bytes = 0;
  for (const NodeId id : absl::flat_hash_set<NodeId>(values.begin(), values.end())) {
    // A piece has the whole's type, but writes only its own part.
    bytes += graph[graph[id].op == Op::kPiece ? graph[id].operands[0] : id].type.bytes();
  }
  return bytes;
}

int64_t peak_bytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.parameter < 0) bytes += round_up(buffer.bytes, kMaxAlignment);
  }
  return bytes;
}

int64_t bytes_touched(const Plan& plan, const Step& step) {
  const Graph& graph = plan.graph;
  if (step.kind == Step::Kind::kCopy || step.loop_kernel != nullptr ||
      kind(graph[step.nodes.back()].op) == OpKind::kLibrary) {
    return bytes_of(graph, step.inputs) + bytes_of(graph, step.outputs);
  }
  absl::flat_hash_map<NodeId, int64_t> elements;  // of each value, at most this many are needed
  const auto need = [&](NodeId id, int64_t count) {
    int64_t& known = elements[id];
    known = std::min(known + count, graph[id].type.size());
  };
  for (const NodeId id : step.outputs) {
    const Node& node = graph[id];
    const NodeId written = node.op == Op::kPiece             ? node.operands[0]
                           : changes_part_in_place(plan, id) ? node.operands[1]
                                                             : id;
    need(id, graph[written].type.size());
  }
  for (size_t i = step.nodes.size(); i-- > 0;) {
    const Node& node = graph[step.nodes[i]];
    const int64_t count = elements[step.nodes[i]];
    const bool reads_all = kind(node.op) == OpKind::kReduction || kind(node.op) == OpKind::kScan;
    for (const NodeId operand : node.operands) need(operand, reads_all ? kMaxElements : count);
  }
  int64_t bytes = 0;
  for (const std::vector<NodeId>* values : {&step.inputs, &step.outputs}) {
    for (const NodeId id : *values) bytes += elements[id] * byte_size(graph[id].type.dtype);
  }
  return bytes;
}

}  // namespace braze::ir
