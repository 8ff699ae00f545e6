#include "passes/rewrite/cse.h"

#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "ir/attributes.h"
#include "ir/rewriter.h"
#include "passes/memory/stretches.h"

namespace braze::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

// A later stretch computes a larger value again, rather than keeping it alive until then.
constexpr int64_t kLargeBytes = 4096;

// Hashes and compares what nodes compute. Each is given as itself, or by its id in `graph`.
struct ByMeaning {
  using is_transparent = void;
  const ir::Graph* graph;

  static auto meaning(const Node& node) {
    return std::tie(node.op, node.type, node.operands, node.attributes, node.results);
  }
  [[nodiscard]] auto meaning(NodeId id) const { return meaning((*graph)[id]); }

  size_t operator()(const auto& node) const { return absl::HashOf(meaning(node)); }
  bool operator()(const auto& a, const auto& b) const { return meaning(a) == meaning(b); }
};

// The first slot seen for each (operand, axis, offset).
using OffsetSlots = absl::flat_hash_map<std::tuple<NodeId, int64_t, ir::Bits>, int64_t>;

void share_offsets(Node& node, OffsetSlots& slots, ir::Rewriter& rewriter) {
  if (node.op != Op::kRoll && node.op != Op::kSlice && node.op != Op::kUpdate) return;
  for (int axis = 0; axis < node.type.rank(); ++axis) {
    int64_t* slot = ir::offset_slot(node, axis);
    if (slot == nullptr) continue;
    const ir::Bits offset = rewriter.result().scalars[*slot];
    const int64_t first = slots.try_emplace({node.operands[0], axis, offset}, *slot).first->second;
    if (first == *slot) continue;
    rewriter.guard({.slot = static_cast<int>(*slot), .other_slot = static_cast<int>(first)});
    *slot = first;
  }
}

// The first scalar seen for each (operation, its other operand, the scalar's side, its value).
using AppliedScalars = absl::flat_hash_map<std::tuple<Op, NodeId, int, ir::Bits>, NodeId>;

void share_scalar(Node& node, AppliedScalars& scalars, ir::Rewriter& rewriter) {
  if (kind(node.op) != ir::OpKind::kElementwise || node.operands.size() != 2) return;
  const ir::Graph& graph = rewriter.result();
  const int side = graph[node.operands[0]].op == Op::kScalar ? 0 : 1;
  NodeId& scalar = node.operands[side];
  if (graph[scalar].op != Op::kScalar || !ir::is_float(graph[scalar].type.dtype)) return;
  const auto slot = static_cast<int>(ir::scalar_slot(graph[scalar]));
  const NodeId first =
      scalars.try_emplace({node.op, node.operands[1 - side], side, graph.scalars[slot]}, scalar)
          .first->second;
  if (first == scalar || graph[first].type != graph[scalar].type) return;
  rewriter.guard({.slot = slot, .other_slot = static_cast<int>(ir::scalar_slot(graph[first]))});
  scalar = first;
}

}  // namespace

ir::Graph merge_common_nodes(const ir::Graph& graph, int64_t costly_bytes) {
  ir::Rewriter rewriter(graph);
  const ByMeaning by_meaning{&rewriter.result()};
  absl::flat_hash_set<NodeId, ByMeaning, ByMeaning> distinct(0, by_meaning, by_meaning);
  distinct.reserve(graph.nodes.size());
  OffsetSlots slots;
  AppliedScalars scalars;
  const std::vector<int> stretches = stretches_of(graph);
  std::vector<NodeId> large;  // of this stretch
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (id > 0 && stretches[id] != stretches[id - 1]) {
      for (const NodeId earlier : std::exchange(large, {})) distinct.erase(earlier);
    }
    Node node = rewriter.translate(id);
    share_offsets(node, slots, rewriter);
    if (node.type.bytes() >= costly_bytes) share_scalar(node, scalars, rewriter);
    if (const auto found = distinct.find(node); found != distinct.end()) {
      rewriter.replace(id, *found);
    } else {
      const bool is_large =
          node.op != Op::kParameter && node.result_types()[0].bytes() > kLargeBytes;
      distinct.insert(rewriter.replace(id, std::move(node)));
      if (is_large) large.push_back(rewriter[id]);
    }
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
