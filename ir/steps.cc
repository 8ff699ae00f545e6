#include "ir/steps.h"

#include "absl/container/flat_hash_set.h"
#include "ir/function.h"
#include "ir/library/collective.h"
#include "ir/views.h"

namespace braze::ir {

std::string step_name(const Plan& plan, const Step& step) {
  if (step.kind == Step::Kind::kCopy) return "copy";
  if (step.kind == Step::Kind::kLoop) return callee(plan.graph, plan.graph[step.nodes[0]]).name;
  if (step.kind == Step::Kind::kWait) return "wait";
  if (step.kind == Step::Kind::kExchange)
    return std::string(Exchange::of(plan.graph[step.nodes[0]]).collective.name());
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

std::vector<NodeId> changed_in_place(const Graph& graph, const Step& step) {
  std::vector<NodeId> bases;
  for (const Part& part : step.parts) {
    for (const Member& member : part.group.members) {
      if (member.writes_in_place)
        bases.push_back(behind_reshapes(graph, graph[member.node].operands[0]));
    }
  }
  return bases;
}

}  // namespace braze::ir
