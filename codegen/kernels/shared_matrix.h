// A small matrix in shared memory, and the group of threads that works on it. See ir::SmallSolver.
#pragma once

#include "codegen/kernels/writer.h"
#include "ir/library/small_solver.h"

namespace braze::codegen {

class SharedMatrix {
 public:
  SharedMatrix(KernelWriter& writer, const ir::SmallSolver& shape, DType dtype)
      : w(writer),
        order(w.integer(DType::kI32, shape.order)),
        width(order + shape.sides_each),
        lane(shape.lanes == 1 ? order.like(0) : w.thread() % shape.lanes),
        group(shape.lanes == 1 ? w.thread() : w.thread() / shape.lanes),
        lanes(shape.lanes),
        shape_(shape),
        elements_(w.shared("matrices", dtype, shape.elements() * shape.groups)) {}

  [[nodiscard]] Expr at(Expr row, Expr column, Expr mask = {}) const {
    return elements_.load(place(row, column), mask);
  }
  void set(Expr row, Expr column, Expr value, Expr mask = {}) const {
    elements_.store(place(row, column), value, mask);
  }
  [[nodiscard]] Expr number(double value) const { return w.number(elements_.dtype(), value); }

  // Every lane sees what the others have written before this.
  void meet() const {
    if (lanes > 1) shape_.spans_warps ? w.barrier() : w.warp_barrier();
  }
  using Body = absl::FunctionRef<void(Expr)>;
  // Every lane makes every step, so the body may meet.
  void for_each(Expr begin, Expr end, Body body) const { w.for_range(begin, end, 1, body); }
  // The lanes divide the steps among them.
  void share(Expr begin, Expr end, Body body) const { w.for_range(begin + lane, end, lanes, body); }

  KernelWriter& w;
  Expr order;
  Expr width;  // with the sides
  Expr lane;
  Expr group;  // within the block
  int64_t lanes;

 private:
  // Where each thread has a matrix of its own, their elements alternate.
  [[nodiscard]] Expr place(Expr row, Expr column) const {
    const Expr element = row * shape_.pitch() + column;
    return lanes == 1 ? group + element * shape_.groups : group * shape_.elements() + element;
  }

  const ir::SmallSolver& shape_;
  Array elements_;
};

// Each works in place, and those that can fail say whether they have.

// With partial pivoting, whose choices go to `exchange`. It also applies the inverse of the lower
// factor to the sides.
Expr factor_lu(const SharedMatrix& a, absl::FunctionRef<void(Expr step, Expr row)> exchange);
Expr factor_cholesky(const SharedMatrix& a);
// Replaces the sides by the solutions for one triangle.
Expr substitute(const SharedMatrix& a, int64_t sides, bool is_upper);
// Leaves the eigenvalues of a symmetric matrix on its diagonal, and applies the same rotations to
// the sides. So many threads have to take the same branches.
Expr diagonalise(const SharedMatrix& a, int lockstep_threads);

}  // namespace braze::codegen
