// What the reductions share: some axes of one shape, and perhaps a mask that hides part of them.
#pragma once

#include <optional>

#include "braze/reductions.h"
#include "frontend/trace/trace.h"

namespace braze::frontend {

class Reduction {
 public:
  // If `x` is a selection (selection.h) along one of the axes, it becomes its dense values.
  Reduction(Tensor& x, const Axes& axes);

  // The reduced axes stay. `if_empty` is the result of reducing no elements. With none that is an
  // error, which under a mask only the run can find.
  [[nodiscard]] Tensor apply(ir::Op op, Tensor x, std::optional<double> if_empty = {}) const;
  // `x`, for work before apply(). The hidden elements then add no NaN to a derivative.
  [[nodiscard]] Tensor visible(const Tensor& x) const;
  // Of each row, an element that is not hidden.
  [[nodiscard]] Tensor one_element(Tensor x) const;
  // The number of elements in a row less `correction`, or 0 if that is more.
  [[nodiscard]] Operand divisor(double correction, DType dtype) const;
  [[nodiscard]] Tensor finish(Tensor result, KeepDims keep) const;

 private:
  [[nodiscard]] Tensor reduce_all(ir::Op op, Tensor x) const;
  [[nodiscard]] Tensor reduce_selected(ir::Op op, const Tensor& x) const;
  [[nodiscard]] Tensor refuse_empty(const Tensor& result) const;

  ir::Dims axes_;
  Shape kept_;
  int64_t count_ = 1;           // with the hidden elements
  std::optional<Tensor> mask_;  // broadcasts to the shape
};

}  // namespace braze::frontend
