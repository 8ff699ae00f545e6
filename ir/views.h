// Which elements of its operands one element of a node reads.
#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "ir/graph.h"
#include "ir/index.h"

namespace braze::ir {

using Coordinates = absl::InlinedVector<Index, 4>;

// The row-major position.
Index flatten(IndexPool& pool, const Coordinates& at, const Dims& shape);
// The same element under another shape of the same size.
Coordinates reshape(IndexPool& pool, const Coordinates& at, const Dims& from, const Dims& to);
// A variable for each axis.
Coordinates any_element(IndexPool& pool, const Dims& shape, int64_t first_key = 0);

// The node that holds the memory of `id`.
NodeId behind_reshapes(const Graph& graph, NodeId id);
// Of that memory: see ParameterInfo::alignment.
int alignment_of(const Graph& graph, NodeId id);
// Whether the node is a concat of two values into a last axis of two.
bool joins_pairs(const Graph& graph, const Node& node);
// The number of elements that a reduction combines.
int64_t reduced_length(const Graph& graph, const Node& node);

// Where element `at` of the window of a slice or an update lies in the whole.
Coordinates window_position(IndexPool& pool, const Graph& graph, const Node& node,
                            const Coordinates& at, const Dims& window, const Dims& whole);
// Where a gather reads or a scatter writes. `loaded` has one entry for each index operand.
Coordinates indexed_position(const Node& node, const Coordinates& at,
                             absl::Span<const Index> loaded);
// The element `position` of the row that a reduction combines into its element `at`.
Coordinates reduced_position(IndexPool& pool, const Graph& graph, const Node& node,
                             const Coordinates& at, Index position);

// Whether the node takes one of the words that each element of a draw has. Which one never changes
// from run to run.
inline bool picks_random_word(const Graph& graph, const Node& node) {
  if (node.op != Op::kSlice || node.type.rank() != 2) return false;
  const Node& bits = graph[node.operands[0]];
  return bits.op == Op::kRandomBits && node.type.shape == Dims{bits.type.shape[0], 1};
}

// How far from its own position a kRoll reads, the shorter way round.
int64_t roll_distance(const Graph& graph, const Node& roll);

// Holds if 0 <= index < extent.
struct Bound {
  Index index;
  int64_t extent;
};

struct Read {
  NodeId operand;
  Coordinates at;
  // The read counts only within all of these. Of a view's reads, the last that counts is its value.
  absl::InlinedVector<Bound, 1> bounds;
};
using Reads = absl::InlinedVector<Read, 3>;

// Stands for the conditions under which the read is made, if `mask` does for those of its reader. 0
// is none.
uint64_t mask_of(const IndexPool& pool, const Read& read, uint64_t mask);

// For a node that is computed where it is used. Atoms stand for the indices that a gather loads
// and for the position within a reduction. A contraction reads any element of each operand.
Reads reads(IndexPool& pool, const Graph& graph, NodeId id, const Coordinates& at);

// What a kernel member iterates over: the operand of a reduction or of pairs, what an update, a
// scatter or a piece writes, or else the node itself.
const Dims& iteration_shape(const Graph& graph, NodeId id, bool writes_in_place);
// What the member reads at the point `at` of that shape.
Reads member_reads(IndexPool& pool, const Graph& graph, NodeId id, bool writes_in_place,
                   const Coordinates& at);

}  // namespace braze::ir
