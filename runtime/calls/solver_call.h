// What the solvers of both devices share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "ir/library/descriptor.h"
#include "runtime/calls/library_call.h"

namespace braze::runtime {

// Of a library's two functions, the one for T.
template <class T, class Single, class Double>
auto for_type(Single single, Double double_precision) {
  if constexpr (std::is_same_v<T, float>) {
    return single;
  } else {
    return double_precision;
  }
}

// A step that is one solver node. Its matrices are m by n, in column-major order.
struct SolverProblem {
  SolverProblem(const ir::Plan& plan, const ir::Step& step)
      : id(step.nodes.front()),
        node(plan.graph[id]),
        solver(*ir::descriptor(node.op).solver),
        dtype(node.result_types()[0].dtype) {
    const ir::SolverSize size = ir::SolverSize::of(plan.graph[node.operands[0]].type);
    batch = size.batch;
    elements = size.rows * size.columns;
    m = static_cast<int>(size.rows);
    n = static_cast<int>(size.columns);
    k = std::min(m, n);
    if (node.operands.size() > 1) right_sides = static_cast<int>(node.type.size() / (batch * n));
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
  int64_t batch = 0;
  int64_t elements = 0;  // of one matrix
  int m = 0;
  int n = 0;
  int k = 0;
  int right_sides = 0;
};

}  // namespace braze::runtime
