#include "ir/views.h"

#include <cstdlib>

#include "absl/hash/hash.h"
#include "ir/attributes.h"

namespace braze::ir {
namespace {

int64_t window_span(int64_t extent, int64_t step) { return (extent - 1) * std::abs(step) + 1; }

// The same modulo `extent`, so that a roll of a roll is one.
Index unwrapped(IndexPool& pool, Index position, int64_t extent) {
  const Sum sum = pool[position];
  for (const Term& term : sum.terms) {
    const Atom atom = pool.atom(term.atom);
    if (atom.kind == Atom::Kind::kDigit && atom.divisor == 1 && atom.modulus == extent) {
      position = pool.add(pool.add(position, pool.of(atom), -term.coefficient), atom.inner,
                          term.coefficient);
    }
  }
  return position;
}

Index slot_index(IndexPool& pool, const Graph& graph, int64_t slot, int64_t high,
                 int64_t multiple = 1) {
  if (graph.is_fixed(slot)) return pool.offset(static_cast<int64_t>(graph.scalars[slot]));
  return pool.of({.kind = Atom::Kind::kSlot, .key = slot, .high = high, .multiple = multiple});
}

// The position of the window's first element on one axis.
Index window_start(IndexPool& pool, const Graph& graph, const WindowAxis& axis, int64_t extent,
                   int64_t whole) {
  const int64_t span = window_span(extent, axis.step);
  const Index lowest =
      axis.slot == kNoSlot
          ? IndexPool::kZero
          : slot_index(pool, graph, axis.slot, (whole - span) / axis.multiple * axis.multiple,
                       axis.multiple);
  return axis.step < 0 ? pool.add(lowest, pool.offset(span - 1)) : lowest;
}

// The read of an update's value by the element `at` of the whole.
Read read_in_window(IndexPool& pool, const Graph& graph, const Node& node, const Coordinates& at) {
  Read read{.operand = node.operands[1]};
  const Dims& window = graph[read.operand].type.shape;
  for (int axis = 0; axis < node.type.rank(); ++axis) {
    const WindowAxis place = window_axis(node, axis);
    const int64_t step = window[axis] == 1 ? 1 : std::abs(place.step);
    const Index start = window_start(pool, graph, place, window[axis], node.type.shape[axis]);
    const Index distance =
        place.step < 0 ? pool.add(start, at[axis], -1) : pool.add(at[axis], start, -1);
    read.bounds.push_back({distance, window_span(window[axis], step)});
    if (step > 1) read.bounds.push_back({pool.modulo(distance, step), 1});
    read.at.push_back(window[axis] == 1 ? IndexPool::kZero : pool.divide(distance, step));
  }
  return read;
}

// Narrows `read` to an operand that starts at `start` on one axis.
void shift(IndexPool& pool, const Graph& graph, Read& read, int64_t axis, int64_t start) {
  const int64_t extent = graph[read.operand].type.shape[axis];
  const Index position = pool.add(read.at[axis], pool.offset(-start));
  read.bounds.push_back({position, extent});
  read.at[axis] = extent == 1 ? IndexPool::kZero : position;
}

Coordinates view_position(IndexPool& pool, const Graph& graph, const Node& node,
                          const Coordinates& at) {
  const Dims& source = graph[node.operands[0]].type.shape;
  Coordinates result(source.size());
  switch (as_view(node.op)) {
    case ViewOp::kReshape:
      return reshape(pool, at, node.type.shape, source);
    case ViewOp::kSlice:
      return window_position(pool, graph, node, at, node.type.shape, source);
    case ViewOp::kBroadcast:
      for (size_t axis = 0; axis < source.size(); ++axis) {
        result[axis] = source[axis] == 1 ? IndexPool::kZero : at[axis + at.size() - source.size()];
      }
      return result;
    case ViewOp::kPermute:
      for (size_t axis = 0; axis < at.size(); ++axis) result[permutation(node)[axis]] = at[axis];
      return result;
    case ViewOp::kPart:
      result = at;
      result.back() = pool.literal(which_part(node));
      return result;
    case ViewOp::kRoll: {
      const int64_t axis = axis_of(node);
      const Index by = slot_index(pool, graph, shift_slot(node), source[axis] - 1);
      result = at;
      const Index position =
          graph.is_fixed(shift_slot(node)) ? unwrapped(pool, at[axis], source[axis]) : at[axis];
      result[axis] = pool.modulo(pool.add(position, by), source[axis]);
      return result;
    }
    case ViewOp::kPad:
    case ViewOp::kConcat:
    case ViewOp::kUpdate:
    case ViewOp::kGather:
      break;  // these have several operands
  }
  support::unreachable();
}

Reads gather_reads(IndexPool& pool, const Graph& graph, const Node& node, const Coordinates& at) {
  const Dims& source = graph[node.operands[0]].type.shape;
  Reads result;
  Coordinates loaded;
  for (size_t axis = 0; axis < source.size(); ++axis) {
    if (axis_sources(node)[axis] != kIndexed) continue;
    NodeId indices = node.operands[loaded.size() + 1];
    result.push_back({indices, at});
    // Indices are broadcast to the result, and vary only along their own axes.
    Coordinates own = at;
    while (graph[indices].op == Op::kBroadcast) {
      const Node& view = graph[indices];
      indices = view.operands[0];
      own = view_position(pool, graph, view, own);
    }
    loaded.push_back(pool.of({.kind = Atom::Kind::kLoaded,
                              .key = indices,
                              .high = source[axis] - 1,
                              .inner = flatten(pool, own, graph[indices].type.shape)}));
  }
  result.push_back({node.operands[0], indexed_position(node, at, loaded)});
  return result;
}

Reads view_reads(IndexPool& pool, const Graph& graph, const Node& node, const Coordinates& at) {
  const NodeId first = node.operands[0];
  switch (as_view(node.op)) {
    case ViewOp::kPad: {
      Read inside{first, at};
      for (int axis = 0; axis < node.type.rank(); ++axis) {
        if (graph[first].type.shape[axis] == node.type.shape[axis]) continue;
        shift(pool, graph, inside, axis, padding_before(node)[axis]);
      }
      return {{node.operands[1]}, inside};
    }
    case ViewOp::kConcat: {
      Reads result;
      int64_t start = 0;
      for (const NodeId operand : node.operands) {
        shift(pool, graph, result.emplace_back(Read{operand, at}), axis_of(node), start);
        start += graph[operand].type.shape[axis_of(node)];
      }
      return result;
    }
    case ViewOp::kUpdate:
      return {{first, at}, read_in_window(pool, graph, node, at)};
    case ViewOp::kGather:
      return gather_reads(pool, graph, node, at);
    case ViewOp::kReshape:
    case ViewOp::kBroadcast:
    case ViewOp::kPermute:
    case ViewOp::kSlice:
    case ViewOp::kRoll:
    case ViewOp::kPart:
      return {{first, view_position(pool, graph, node, at)}};
  }
  support::unreachable();
}

Reads range_reads(IndexPool& pool, const Graph& graph, const Node& node, const Coordinates& at) {
  const Coordinates row = {at[0], IndexPool::kZero, IndexPool::kZero};
  Reads result = {{node.operands[0], row}, {node.operands[1], row}};
  for (size_t i = kFirstRangeTerms; i < node.operands.size(); ++i) {
    const Index position = pool.of({.kind = Atom::Kind::kLoaded,
                                    .key = node.operands[0],
                                    .high = graph[node.operands[i]].type.shape[0] - 1,
                                    .inner = flatten(pool, at, node.type.shape)});
    result.push_back({node.operands[i], {position, at[1]}});
  }
  return result;
}

}  // namespace

Index flatten(IndexPool& pool, const Coordinates& at, const Dims& shape) {
  Index result = IndexPool::kZero;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1) result = pool.add(result, at[axis], stride);
    stride *= shape[axis];
  }
  return result;
}

Coordinates reshape(IndexPool& pool, const Coordinates& at, const Dims& from, const Dims& to) {
  if (from == to) return at;
  Coordinates result(to.size(), IndexPool::kZero);
  // Axes are taken from the innermost, in the shortest runs of equal size.
  size_t source = from.size();
  for (size_t target = to.size(); target > 0;) {
    const size_t end = target;
    int64_t source_size = 1;
    int64_t target_size = to[--target];
    Index position = IndexPool::kZero;
    while (source_size != target_size) {
      if (source_size > target_size) {
        target_size *= to[--target];
      } else if (from[--source] > 1) {
        position = pool.add(position, at[source], source_size);
        source_size *= from[source];
      }
    }
    for (size_t axis = end - 1; axis > target; --axis) {
      result[axis] = pool.modulo(position, to[axis]);
      position = pool.divide(position, to[axis]);
    }
    result[target] = position;
  }
  return result;
}

Coordinates any_element(IndexPool& pool, const Dims& shape, int64_t first_key) {
  Coordinates result;
  for (const int64_t extent : shape)
    result.push_back(pool.variable(first_key + std::ssize(result), extent));
  return result;
}

NodeId behind_reshapes(const Graph& graph, NodeId id) {
  while (graph[id].op == Op::kReshape) id = graph[id].operands[0];
  return id;
}

int alignment_of(const Graph& graph, NodeId id) {
  const Node& node = graph[behind_reshapes(graph, id)];
  return node.op == Op::kParameter ? parameter_info(node).alignment : kMaxAlignment;
}

bool joins_pairs(const Graph& graph, const Node& node) {
  return node.op == Op::kConcat && node.operands.size() == 2 &&
         axis_of(node) == node.type.rank() - 1 && node.type.shape.back() == 2 &&
         graph[node.operands[0]].type.shape.back() == 1;
}

int64_t reduced_length(const Graph& graph, const Node& node) {
  return graph[node.operands[0]].type.size() / node.type.size();
}

Coordinates window_position(IndexPool& pool, const Graph& graph, const Node& node,
                            const Coordinates& at, const Dims& window, const Dims& whole) {
  Coordinates result;
  for (int axis = 0; axis < std::ssize(whole); ++axis) {
    const WindowAxis place = window_axis(node, axis);
    const Index start = window_start(pool, graph, place, window[axis], whole[axis]);
    result.push_back(window[axis] == 1 ? start : pool.add(start, at[axis], place.step));
  }
  return result;
}

Coordinates indexed_position(const Node& node, const Coordinates& at,
                             absl::Span<const Index> loaded) {
  Coordinates result;
  size_t next = 0;
  for (const int64_t axis : axis_sources(node)) {
    result.push_back(axis == kIndexed ? loaded[next++] : at[axis]);
  }
  return result;
}

Coordinates reduced_position(IndexPool& pool, const Graph& graph, const Node& node,
                             const Coordinates& at, Index position) {
  Dims extents;
  for (const int64_t axis : reduced_axes(node)) {
    extents.push_back(graph[node.operands[0]].type.shape[axis]);
  }
  const Coordinates within = reshape(pool, {position}, {product(extents)}, extents);
  Coordinates result = at;
  for (size_t i = 0; i < within.size(); ++i) result[reduced_axes(node)[i]] = within[i];
  return result;
}

int64_t roll_distance(const Graph& graph, const Node& roll) {
  const int64_t extent = roll.type.shape[axis_of(roll)];
  const auto forward = static_cast<int64_t>(graph.scalars[shift_slot(roll)]);
  return 2 * forward > extent ? forward - extent : forward;
}

uint64_t mask_of(const IndexPool& pool, const Read& read, uint64_t mask) {
  for (const auto [index, extent] : read.bounds) {
    const Range range = pool.range(pool[index]);
    if (range.low < 0 || range.high >= extent) mask = absl::HashOf(mask, index, extent);
  }
  return mask;
}

Reads reads(IndexPool& pool, const Graph& graph, NodeId id, const Coordinates& at) {
  const Node& node = graph[id];
  if (kind(node.op) == OpKind::kView) return view_reads(pool, graph, node, at);
  if (node.op == Op::kRangeSum) return range_reads(pool, graph, node, at);
  if (kind(node.op) == OpKind::kReduction) {
    const Index position = pool.of(
        {.kind = Atom::Kind::kUnrolled, .key = id, .high = reduced_length(graph, node) - 1});
    return {{node.operands[0], reduced_position(pool, graph, node, at, position)}};
  }
  Reads result;
  if (kind(node.op) == OpKind::kContraction) {
    for (const NodeId operand : node.operands)
      result.push_back({operand, any_element(pool, graph[operand].type.shape,
                                             kMaxRank + 3 * std::ssize(result))});
    return result;
  }
  for (const NodeId operand : node.operands) {
    result.push_back({operand, node.op == Op::kRandomBits ? Coordinates() : at});
  }
  return result;
}

const Dims& iteration_shape(const Graph& graph, NodeId id, bool writes_in_place) {
  const Node& node = graph[id];
  if (writes_in_place) return graph[node.operands[1]].type.shape;
  const bool over_operand = kind(node.op) == OpKind::kReduction ||
                            kind(node.op) == OpKind::kPairs || node.op == Op::kPiece;
  return over_operand ? graph[node.operands[0]].type.shape : node.type.shape;
}

Reads member_reads(IndexPool& pool, const Graph& graph, NodeId id, bool writes_in_place,
                   const Coordinates& at) {
  const Node& node = graph[id];
  if (kind(node.op) == OpKind::kReduction) return {{node.operands[0], at}};
  if (!writes_in_place) return reads(pool, graph, id, at);
  Reads result;
  for (size_t i = 1; i < node.operands.size(); ++i) result.push_back({node.operands[i], at});
  return result;
}

}  // namespace braze::ir
