// What the solvers of both devices share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "ir/library/library.h"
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
      : id(step.nodes.front()), node(plan.graph[id]) {
    const ir::SolverSize size = ir::SolverSize::of(plan.graph[node.operands[0]].type);
    batch = size.batch;
    elements = size.rows * size.columns;
    m = static_cast<int>(size.rows);
    n = static_cast<int>(size.columns);
    k = std::min(m, n);
    if (node.op == ir::Op::kSolve) right_sides = static_cast<int>(node.type.size() / (batch * n));
  }

  template <class T>
  [[nodiscard]] const T* operand(const CallFrame& frame, int index) const {
    return reinterpret_cast<const T*>(frame.address(node.operands[index]));
  }
  template <class T>
  [[nodiscard]] T* result(const CallFrame& frame) const {
    return reinterpret_cast<T*>(frame.address(id));
  }

  ir::NodeId id;
  const ir::Node& node;
  int64_t batch = 0;
  int64_t elements = 0;  // of one matrix
  int m = 0;
  int n = 0;
  int k = 0;
  int right_sides = 0;
};

// Cuts a call's workspace into aligned arrays.
class WorkspaceLayout {
 public:
  // The offset of a new array.
  template <class T>
  int64_t reserve(int64_t count) {
    const int64_t offset = bytes_;
    bytes_ += ir::round_up(count * static_cast<int64_t>(sizeof(T)), kAlignment);
    return offset;
  }
  [[nodiscard]] int64_t bytes() const { return bytes_; }

  template <class T>
  static T* at(const CallFrame& frame, int64_t offset) {
    return reinterpret_cast<T*>(frame.workspace + offset);
  }

 private:
  static constexpr int64_t kAlignment = 256;
  int64_t bytes_ = 0;
};

}  // namespace braze::runtime
