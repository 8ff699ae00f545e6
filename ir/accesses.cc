#include "ir/accesses.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace braze::ir {

Point Point::of(IndexPool& pool, const Domain& domain, const Coordinates& row,
                const Dims& row_shape, const Coordinates& position, const Dims& position_shape) {
  Point point;
  if (domain.row_length() == 1) {
    Coordinates whole = row;
    Dims shape = row_shape;
    whole.insert(whole.end(), position.begin(), position.end());
    shape.insert(shape.end(), position_shape.begin(), position_shape.end());
    point.at = reshape(pool, whole, shape, domain.extents());
    return point;
  }
  point.row = reshape(pool, row, row_shape, domain.extents(false));
  const Coordinates within = reshape(pool, position, position_shape, domain.extents(true));
  size_t kept = 0;
  size_t reduced = 0;
  for (const Domain::Axis& axis : domain.axes) {
    point.at.push_back(axis.reduced ? within[reduced++] : point.row[kept++]);
  }
  return point;
}

Coordinates Point::in(IndexPool& pool, const Graph& graph, const Domain& domain,
                      const Member& member) const {
  const Dims& shape = iteration_shape(graph, member.node, member.writes_in_place);
  return member.per_row ? reshape(pool, row, domain.extents(false), shape)
                        : reshape(pool, at, domain.extents(), shape);
}

std::vector<Access> accesses(IndexPool& pool, const Graph& graph, const Group& group,
                             const Point& point) {
  std::vector<Access> result;
  std::vector<Read> pending;
  for (const Member& member : group.members) {
    if (member.per_row) continue;
    const Coordinates at = point.in(pool, graph, group.domain, member);
    const Reads first = member_reads(pool, graph, member.node, member.writes_in_place, at);
    pending.insert(pending.end(), first.begin(), first.end());
    const Node& node = graph[member.node];
    if (member.stored && kind(node.op) != OpKind::kReduction) {
      const Dims& shape = iteration_shape(graph, member.node, member.writes_in_place);
      result.push_back({member.node, flatten(pool, at, shape)});
    }
  }

  std::ranges::copy(loads_behind(pool, graph, group, std::move(pending)),
                    std::back_inserter(result));
  return result;
}

std::vector<Access> loads_behind(IndexPool& pool, const Graph& graph, const Group& group,
                                 std::vector<Read> pending) {
  std::vector<Access> result;
  absl::flat_hash_set<NodeId> members;
  for (const Member& member : group.members) members.insert(member.node);
  absl::flat_hash_set<std::pair<NodeId, Index>> seen;
  while (!pending.empty()) {
    const Read read = std::move(pending.back());
    pending.pop_back();
    if (members.contains(read.operand)) continue;
    const Index index = flatten(pool, read.at, graph[read.operand].type.shape);
    if (!seen.emplace(read.operand, index).second) continue;
    if (std::ranges::binary_search(group.inputs, read.operand)) {
      result.push_back({read.operand, index});
    } else {
      const Reads next = reads(pool, graph, read.operand, read.at);
      pending.insert(pending.end(), next.begin(), next.end());
    }
  }
  return result;
}

void sort_unique(std::vector<NodeId>& nodes) {
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
}

std::vector<NodeId> computed_nodes(const Graph& graph, const Group& group) {
  absl::flat_hash_set<NodeId> seen(group.inputs.begin(), group.inputs.end());
  std::vector<NodeId> nodes;
  for (const Member& member : group.members) {
    seen.insert(member.node);
    nodes.push_back(member.node);
  }
  seen.insert(group.scalars.begin(), group.scalars.end());
  nodes.insert(nodes.end(), group.scalars.begin(), group.scalars.end());
  for (size_t next = 0; next < nodes.size(); ++next) {
    const auto& operands = graph[nodes[next]].operands;
    const bool skips_base = next < group.members.size() && group.members[next].writes_in_place;
    for (size_t i = skips_base ? 1 : 0; i < operands.size(); ++i) {
      if (seen.insert(operands[i]).second) nodes.push_back(operands[i]);
    }
  }
  std::ranges::sort(nodes);
  return nodes;
}

}  // namespace braze::ir
