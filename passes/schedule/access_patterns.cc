#include "passes/schedule/access_patterns.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <set>

#include "ir/accesses.h"
#include "ir/attributes.h"

namespace braze::passes {
namespace {

using ir::Atom;
using ir::Index;

constexpr size_t kMaxAxes = 8;

struct Probe {
  ir::Point point;
  ir::Coordinates variables;
  std::vector<ir::Access> accesses;
};

Probe probe(ir::IndexPool& pool, const ir::Graph& graph, const ir::Group& group,
            const std::vector<AccessPatterns::Axis>& axes) {
  Probe result;
  std::array<ir::Coordinates, 2> at;
  std::array<ir::Dims, 2> shapes;
  for (const AccessPatterns::Axis& axis : axes) {
    result.variables.push_back(pool.variable(std::ssize(result.variables), axis.extent));
    at[axis.reduced].push_back(result.variables.back());
    shapes[axis.reduced].push_back(axis.extent);
  }
  result.point = ir::Point::of(pool, group.domain, at[0], shapes[0], at[1], shapes[1]);
  result.accesses = ir::accesses(pool, graph, group, result.point);
  return result;
}

// Cuts each axis where the accesses take digits of it.
std::vector<AccessPatterns::Axis> refine(const ir::IndexPool& pool, const Probe& probe,
                                         const std::vector<AccessPatterns::Axis>& axes) {
  std::vector<AccessPatterns::Axis> refined;
  for (size_t axis = axes.size(); axis-- > 0;) {
    std::set<int64_t> cuts;
    for (const ir::Access& access : probe.accesses) {
      pool.visit(access.index, [&](const Atom& atom) {
        if (atom.kind != Atom::Kind::kDigit || atom.inner != probe.variables[axis]) return;
        cuts.insert({atom.divisor, atom.divisor * atom.modulus});
      });
    }
    int64_t inner = 1;
    for (const int64_t cut : cuts) {
      if (cut <= inner || cut >= axes[axis].extent || cut % inner != 0 ||
          axes[axis].extent % cut != 0 || refined.size() >= kMaxAxes) {
        continue;
      }
      refined.push_back({cut / inner, axes[axis].reduced});
      inner = cut;
    }
    refined.push_back({axes[axis].extent / inner, axes[axis].reduced});
  }
  std::ranges::reverse(refined);
  return refined;
}

AccessPatterns::Access measure(const ir::IndexPool& pool, const ir::Graph& graph,
                               const AccessPatterns& patterns, const Probe& probe,
                               const ir::Access& access) {
  const ir::Node& node = graph[access.node];
  const int element_bytes = byte_size(node.type.dtype);
  AccessPatterns::Access pattern{
      .node = access.node, .element_bytes = element_bytes, .bytes = 1.0 * element_bytes};
  for (int axis = 0; axis < patterns.rank(); ++axis) {
    pattern.strides.push_back(pool.stride(access.index, probe.variables[axis]));
    if (pattern.strides.back() != 0)
      pattern.bytes *= static_cast<double>(patterns.axes[axis].extent);
  }
  const int alignment =
      node.op == ir::Op::kParameter ? ir::parameter_info(node).alignment : ir::kMaxAlignment;
  pattern.start_multiple = std::max(1, alignment / element_bytes);
  int64_t start = pool[access.index].constant();
  for (const ir::Term& term : pool[access.index].terms) {
    const Atom& atom = pool.atom(term.atom);
    if (atom.kind == Atom::Kind::kUnrolled) {
      pattern.bytes *= static_cast<double>(atom.high + 1);
      pattern.unrolled *= static_cast<double>(atom.high + 1);
    } else if (atom.kind != Atom::Kind::kVariable) {
      pattern.start_multiple = std::gcd(pattern.start_multiple, term.coefficient * atom.multiple);
    } else if (term.coefficient == -1) {
      ++start;  // a reversed vector ends on the boundary
    }
  }
  pattern.start_multiple = std::gcd(pattern.start_multiple, start);
  return pattern;
}

// Makes one access of twice the size of the two that take the elements of a pair.
void join_pairs(AccessPatterns& patterns, const ir::Graph& graph) {
  const auto is_even = [](std::optional<int64_t> stride) { return stride.value_or(0) % 2 == 0; };
  for (AccessPatterns::Access& pattern : patterns.accesses) {
    const ir::Node& node = graph[pattern.node];
    if (pattern.is_input) {
      if (node.type.rank() == 0 || node.type.shape.back() != 2 ||
          !std::ranges::all_of(pattern.strides, is_even))
        continue;
      for (std::optional<int64_t>& stride : pattern.strides) {
        if (stride) *stride /= 2;
      }
      pattern.start_multiple =
          std::max(ir::alignment_of(graph, pattern.node) / pattern.element_bytes / 2, 1);
    } else if (node.op != ir::Op::kInterleave) {
      continue;
    }
    pattern.element_bytes *= 2;
  }
}

// Short axes are passed over: a thread takes them whole. An index that depends on the data is taken
// to lead about a cache line from its neighbour's. Where windows overlap, their places count as
// denser than their taps, if those are fewer.
void add_traffic(AccessPatterns& patterns, const AccessPatterns::Access& pattern) {
  const ir::ScheduleTuning& tuning = patterns.tuning;
  const auto distance = [&](int axis) {
    const std::optional<int64_t> stride = pattern.strides[axis];
    return stride ? std::abs(*stride) * pattern.element_bytes : tuning.irregular_stride_bytes;
  };
  int densest = -1;
  for (int axis = 0; axis < patterns.rank(); ++axis) {
    const AccessPatterns::Axis& each = patterns.axes[axis];
    if (distance(axis) == 0 || (!each.reduced && each.extent <= tuning.short_axis)) continue;
    const bool is_taps = densest >= 0 && pattern.strides[axis] && each.reduced &&
                         !patterns.axes[densest].reduced && distance(axis) == distance(densest) &&
                         each.extent < patterns.axes[densest].extent;
    patterns.has_windows |= is_taps;
    if (densest < 0 || (distance(axis) <= distance(densest) && !is_taps)) densest = axis;
  }
  if (densest >= 0 && pattern.strides[densest]) patterns.axes[densest].traffic += pattern.bytes;
}

}  // namespace

AccessPatterns AccessPatterns::of(const ir::Graph& graph, const ir::Group& group,
                                  const ir::ScheduleTuning& tuning) {
  AccessPatterns patterns{.tuning = tuning};
  for (const ir::Domain::Axis& axis : group.domain.axes) {
    patterns.axes.push_back({axis.extent, axis.reduced});
  }
  ir::IndexPool pool;
  Probe found = probe(pool, graph, group, patterns.axes);
  if (auto refined = refine(pool, found, patterns.axes); refined.size() > patterns.axes.size()) {
    patterns.axes = std::move(refined);
    found = probe(pool, graph, group, patterns.axes);
  }
  for (const ir::Access& access : found.accesses) {
    Access pattern = measure(pool, graph, patterns, found, access);
    pattern.is_input = std::ranges::binary_search(group.inputs, access.node);
    patterns.accesses.push_back(std::move(pattern));
  }
  const std::vector<ir::NodeId> nodes = ir::computed_nodes(graph, group);
  const auto has = [&](ir::Op op) {
    return std::ranges::any_of(nodes, [&](ir::NodeId id) { return graph[id].op == op; });
  };
  // A reduction aligns its vectors by single elements.
  if (group.domain.row_length() == 1 && (has(ir::Op::kPart) || has(ir::Op::kInterleave)))
    join_pairs(patterns, graph);
  for (const Access& pattern : patterns.accesses) add_traffic(patterns, pattern);
  patterns.draws_random_bits = has(ir::Op::kRandomBits);
  return patterns;
}

std::vector<ir::NodeId> AccessPatterns::views_dense_along(int axis, const ir::Graph& graph,
                                                          const ir::Group& group) const {
  ir::IndexPool pool;
  const Probe found = probe(pool, graph, group, axes);
  const auto is_dense = [&](ir::NodeId view) {
    const ir::Coordinates at =
        ir::reshape(pool, found.point.at, group.domain.extents(), graph[view].type.shape);
    const ir::Reads reads = ir::reads(pool, graph, view, at);
    bool is_across = false;
    for (const ir::Access& load :
         ir::loads_behind(pool, graph, group, {reads.begin(), reads.end()})) {
      const std::optional<int64_t> across = pool.stride(load.index, found.variables[axis]);
      const std::optional<int64_t> along = pool.stride(load.index, found.variables.back());
      if (across == 0 || along == 0) continue;
      if (!across || (along && std::abs(*along) < std::abs(*across))) return false;
      is_across = true;
    }
    return is_across;
  };
  std::vector<ir::NodeId> views;
  std::set<ir::NodeId> pending;
  for (const ir::Member& member : group.members)
    pending.insert(member.writes_in_place ? graph[member.node].operands[1] : member.node);
  while (!pending.empty()) {
    const ir::NodeId id = pending.extract(std::prev(pending.end())).value();
    const ir::Node& node = graph[id];
    if (std::ranges::binary_search(group.inputs, id)) continue;
    if (kind(node.op) == ir::OpKind::kElementwise || node.op == ir::Op::kReshape ||
        node.op == ir::Op::kInterleave || node.op == ir::Op::kPiece) {
      pending.insert(node.operands.begin(), node.operands.end());
    } else if (kind(node.op) == ir::OpKind::kView && node.type.size() == group.domain.size() &&
               is_dense(id)) {
      views.push_back(id);
    }
  }
  return views;
}

bool AccessPatterns::is_heavy(const Access& pattern) const {
  const auto elements = [](const Access& of) { return of.bytes / of.element_bytes; };
  return std::ranges::all_of(accesses, [&](const Access& other) {
    return elements(pattern) * tuning.light_access > elements(other);
  });
}

int AccessPatterns::loaded_bytes() const {
  int bytes = 0;
  for (const Access& pattern : accesses) {
    if (pattern.is_input && is_heavy(pattern)) bytes += pattern.element_bytes;
  }
  return bytes;
}

int AccessPatterns::densest_axis() const {
  int best = rank() - 1;
  if (best > 0 && !axes[best].reduced && axes[best].extent <= tuning.short_axis) --best;
  for (int axis = best - 1; axis >= 0; --axis) {
    if (axes[axis].traffic > axes[best].traffic) best = axis;
  }
  return best;
}

int AccessPatterns::widest_vector() const {
  int widest = 0;
  for (const Access& pattern : accesses) {
    if (is_heavy(pattern)) widest = std::max(widest, pattern.element_bytes);
  }
  const int vector_width = widest == 0 ? 1 : ir::kMaxAlignment / widest;
  return draws_random_bits ? std::max(vector_width, ir::kPhiloxWords) : vector_width;
}

bool AccessPatterns::is_mostly_wide(int axis, int vector_width) const {
  double wide = 0;
  double all = 0;
  for (const Access& pattern : accesses) {
    if (pattern.strides[axis] == 0) continue;
    const int width = std::min(vector_width, ir::kMaxAlignment / pattern.element_bytes);
    bool aligned =
        pattern.start_multiple % width == 0 && std::abs(pattern.strides[axis].value_or(0)) == 1;
    for (int other = 0; other < rank(); ++other) {
      aligned &= other == axis || pattern.strides[other].value_or(0) % width == 0;
    }
    all += pattern.bytes;
    if (aligned) wide += pattern.bytes;
  }
  return all == 0 || 2 * wide > all;
}

const AccessPatterns::Access* AccessPatterns::densest_access(int axis) const {
  const Access* best = nullptr;
  for (const Access& pattern : accesses) {
    const bool regular = std::ranges::count(pattern.strides, std::optional<int64_t>()) == 0;
    if (regular && pattern.strides[axis] == 1 && (best == nullptr || pattern.bytes > best->bytes)) {
      best = &pattern;
    }
  }
  return best;
}

bool AccessPatterns::streams_rows() const {
  return std::ranges::any_of(accesses, [&](const Access& pattern) {
    std::array<bool, 2> moves = {};
    for (int axis = 0; axis < rank(); ++axis)
      moves[axes[axis].reduced] |= pattern.strides[axis] != 0;
    return moves[0] && moves[1];
  });
}

bool AccessPatterns::streams_long_rows() const {
  double points = 1;
  int64_t length = 1;
  for (const Axis& axis : axes) {
    points *= static_cast<double>(axis.extent);
    if (axis.reduced) length *= axis.extent;
  }
  if (length <= 2 * tuning.short_row) return false;
  return std::ranges::any_of(accesses, [&](const Access& pattern) {
    bool is_dense = false;
    for (int axis = 0; axis < rank(); ++axis) {
      const int64_t stride = std::abs(pattern.strides[axis].value_or(length));
      if (!axes[axis].reduced && stride > 0 && stride < length) return false;
      is_dense |= axes[axis].reduced && stride == 1;
    }
    return is_dense && pattern.bytes / pattern.element_bytes * tuning.tile_columns >= points;
  });
}

bool AccessPatterns::reuses_operands() const {
  double points = 1;
  for (const Axis& axis : axes) points *= static_cast<double>(axis.extent);
  return !accesses.empty() && std::ranges::all_of(accesses, [&](const Access& pattern) {
    return pattern.bytes / pattern.element_bytes * 2 < points;
  });
}

}  // namespace braze::passes
