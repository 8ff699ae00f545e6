// What the solvers of both devices share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include "ir/library/descriptor.h"
#include "runtime/calls/library_call.h"

namespace braze::runtime {

// The type of each part of T, which may be complex.
template <class T>
using PartOf = std::conditional_t<sizeof(T) == (std::is_class_v<T> ? 8 : 4), float, double>;

// Of a library's four functions, the one for T: real before complex, and single before double.
template <class T, class... Functions>
constexpr auto for_type(Functions... functions) {
  constexpr size_t kPlace = (std::is_class_v<T> ? 2 : 0) + (sizeof(PartOf<T>) == 8 ? 1 : 0);
  return std::get<kPlace>(std::tuple(functions...));
}

// A step that is one solver node. Its matrices are m by n, in column-major order.
struct SolverProblem {
  SolverProblem(const ir::Plan& plan, const ir::Step& step)
      : id(step.nodes.front()),
        node(plan.graph[id]),
        solver(*ir::descriptor(node.op).solver),
        dtype(ir::solver_operand(plan.graph, node, 0).dtype) {
    const ir::SolverSize size = ir::SolverSize::of(ir::solver_operand(plan.graph, node, 0));
    batch = size.batch;
    elements = size.rows * size.columns;
    m = static_cast<int>(size.rows);
    n = static_cast<int>(size.columns);
    k = std::min(m, n);
    if (node.operands.size() > 1)
      right_sides = static_cast<int>(node.type.shape[node.type.rank() - 2]);
  }

  template <class T>
  [[nodiscard]] const T* operand(const CallFrame& frame, int index) const {
    return reinterpret_cast<const T*>(frame.address(node.operands[index]));
  }
  template <class T>
  [[nodiscard]] T* result(const CallFrame& frame, int index = 0) const {
    return reinterpret_cast<T*>(frame.address(ir::result_node(frame.plan.graph, id, index)));
  }

  ir::NodeId id;
  const ir::Node& node;
  ir::Solver solver;
  ir::DType dtype;
  bool is_row_major = ir::solver_form(node) == ir::SolverForm::kRowMajor;
  int64_t batch = 0;
  int64_t elements = 0;  // of one matrix
  int m = 0;
  int n = 0;
  int k = 0;
  int right_sides = 0;
};

}  // namespace braze::runtime
