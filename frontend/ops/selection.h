// x[mask], for as long as nothing needs its shape. It stands for dense values, of which the mask
// hides some along one axis. Elementwise work runs on the dense values, and a reduction leaves the
// hidden ones out. Anything else compacts it (frontend/trace/deferred.h).
//
// An elementwise function takes part by calling itself on the dense values:
//
//   if (const Selector select = unselect(a, b)) return select(hypot(a, b));
#pragma once

#include <initializer_list>
#include <memory>
#include <optional>

#include "frontend/trace/deferred.h"

namespace braze::frontend {

// Takes the elements where `mask`, in row-major order, is true along one axis of `dense`.
Tensor select_along(Tensor dense, int axis, const Tensor& mask);

// The mask, with a shape that broadcasts along this axis of a tensor of this rank.
Tensor mask_along(const Tensor& mask, int axis, int rank);

struct Selected {
  Tensor dense;
  int axis;
  Tensor mask;  // as it was given
};
std::optional<Selected> selected(const Tensor& tensor);  // nothing, unless it is a selection

// Applies the mask of some selections to dense values that were computed from theirs.
struct Selector {
  struct Picking;
  std::shared_ptr<Picking> picking;
  int from_end = 0;  // the axis: 1 is the last
  int depth = 0;     // operations since x[mask]

  explicit operator bool() const { return picking != nullptr; }
  Tensor operator()(Tensor dense) const;
};

// Replaces the selections among the operands of an elementwise function by their dense values. It
// does nothing unless they have one mask, and the other tensors are the same all along its axis.
Selector unselect_all(std::initializer_list<Tensor*> operands);

inline Tensor& tensor_in(Tensor& tensor) { return tensor; }
template <class Argument>
Tensor& tensor_in(Argument& argument) {
  return Access::tensor(argument);
}
template <class... Arguments>
Selector unselect(Arguments&... operands) {
  if ((is_deferred(tensor_in(operands)) || ...)) [[unlikely]]
    return unselect_all({&tensor_in(operands)...});
  return {};
}

}  // namespace braze::frontend
