// Where in memory one point of a kernel's domain reads and writes.
#pragma once

#include <vector>

#include "ir/schedule.h"
#include "ir/views.h"

namespace braze::ir {

// A point of a domain, by the coordinates of its kept and its reduced axes, and as a whole.
struct Point {
  Coordinates row;
  Coordinates at;

  // `row` and `position` are row-major in `row_shape` and `position_shape`, which are any factors
  // of the kept and the reduced extents. With no reduced axis they are factors of the whole.
  static Point of(IndexPool& pool, const Domain& domain, const Coordinates& row,
                  const Dims& row_shape, const Coordinates& position, const Dims& position_shape);

  // Where `member` is evaluated, in its iteration shape.
  [[nodiscard]] Coordinates in(IndexPool& pool, const Graph& graph, const Domain& domain,
                               const Member& member) const;
};

struct Access {
  NodeId node;  // an input, or a stored member
  Index index;
};

// The accesses that are made at each point, rather than once for a row.
std::vector<Access> accesses(IndexPool& pool, const Graph& graph, const Group& group,
                             const Point& point);

// The accesses to the group's inputs that these reads lead to.
std::vector<Access> loads_behind(IndexPool& pool, const Graph& graph, const Group& group,
                                 std::vector<Read> pending);

// Whether it has one value for each row, or for each column, rather than for each point.
inline bool is_row_valued(const Graph& graph, const Member& member) {
  return member.per_row || kind(graph[member.node].op) == OpKind::kReduction;
}

void sort_unique(std::vector<NodeId>& nodes);

// The members, and the nodes between them and the inputs, in ascending order.
std::vector<NodeId> computed_nodes(const Graph& graph, const Group& group);

}  // namespace braze::ir
