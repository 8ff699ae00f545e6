// Optimisers, as plain functions over tensors, with PyTorch's formulas. A step rebinds the handles
// in `parameters` and `state`, as x += y does, and throws before it changes any. The state is a
// list of tensors, so it can be part of a Program's inputs and outputs, and can be saved. It is in
// f32 for half types. braze.h does not include this header.
#pragma once

#include "braze/tensor.h"

namespace braze::optim {

struct Sgd {
  double momentum = 0.9;
  double weight_decay = 0;  // added to the gradient
  bool nesterov = false;
};
// A velocity for each parameter.
[[nodiscard]] Tensors sgd_state(const Tensors& parameters, Location location = Location::current());
// `rate` is a number, or a tensor of one element, which a Program can take as an input.
void sgd(Tensors& parameters, Tensors& state, const Tensors& gradients, Operand rate,
         const Sgd& options = {});

struct AdamW {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;  // shrinks the parameter itself
};
// The first moments, then the second moments, then the number of steps taken, an i64[].
[[nodiscard]] Tensors adamw_state(const Tensors& parameters,
                                  Location location = Location::current());
void adamw(Tensors& parameters, Tensors& state, const Tensors& gradients, Operand rate,
           const AdamW& options = {});

// The Euclidean norm of all the elements together, in f32 or f64.
[[nodiscard]] Tensor global_norm(const Tensors& tensors, Location location = Location::current());
// Scales all the tensors by one factor, if their global norm is above the limit.
[[nodiscard]] Tensors clip_by_global_norm(const Tensors& tensors, Operand limit);

}  // namespace braze::optim
