// What kSort and kArgSort ask for, in the terms of a radix sort.
#pragma once

#include <cstdint>

#include "ir/attributes.h"
#include "ir/graph.h"

namespace braze::ir {

// Elements are sorted by an unsigned key of their own width:
//
//   integers: bits ^ sign ^ flip
//   floats:   (magnitude > infinity ? all ones : negative ? sign - magnitude : sign + magnitude)
//             ^ flip
//
// So the two zeros are equal, and NaNs are equal and the largest.
struct SortProblem {
  SortProblem(const Type& operand, Op op, bool descending)
      : length(operand.shape.back()),
        rows(operand.size() / length),
        key_bytes(byte_size(operand.dtype)),
        gives_positions(op == Op::kArgSort),
        sign(is_float(operand.dtype) || is_signed_integer(operand.dtype)
                 ? Bits{1} << (8 * key_bytes - 1)
                 : 0),
        infinity(is_float(operand.dtype) ? highest(operand.dtype) : 0),
        flip(descending ? ~Bits{0} : 0) {}
  SortProblem(const Graph& graph, const Node& node)
      : SortProblem(graph[node.operands[0]].type, node.op, is_descending(node)) {}

  [[nodiscard]] int64_t size() const { return rows * length; }

  int64_t length;
  int64_t rows;
  int key_bytes;
  bool gives_positions;
  Bits sign;      // 0 for unsigned types
  Bits infinity;  // or the largest value of a float without one; 0 for integers
  Bits flip;
};

}  // namespace braze::ir
