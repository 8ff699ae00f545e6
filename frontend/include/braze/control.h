// Loops and branches that are traced once and run on the device. They nest, and work lazily, inside
// compile() and in saved programs.
//
// A body may capture any tensor or generator; a draw in it is new in each step. It must return
// state of the shapes and dtypes that it was given, and may not read a value.
#pragma once

#include <functional>

#include "braze/tensor.h"

namespace braze {

// Runs `body` for each i from `begin` up to, but without, `end`. `i` is a 0-d i64, and x[i] and
// x.set({slice(), i}, v) cost what they do with a C++ integer.
[[nodiscard]] Tensors fori_loop(
    Operand begin, Operand end,
    const std::function<Tensors(const Tensor& i, const Tensors& state)>& body,
    const Tensors& state);

// `keep_going` gives one bool.
[[nodiscard]] Tensors while_loop(const std::function<Tensor(const Tensors& state)>& keep_going,
                                 const std::function<Tensors(const Tensors& state)>& body,
                                 const Tensors& state, Location location = Location::current());

// Only the chosen side runs. Both give tensors of the same shapes and dtypes.
[[nodiscard]] Tensors cond(Input predicate, const std::function<Tensors()>& if_true,
                           const std::function<Tensors()>& if_false);

struct Scanned {
  Tensors state;
  Tensors outputs;
};
enum class Direction { forward, backward };  // NOLINT(performance-enum-size)

// Walks the sequences along `axis`, and stacks each step's outputs along it, in the sequences'
// order. The slices lack that axis.
[[nodiscard]] Scanned scan(
    const std::function<Scanned(const Tensors& state, const Tensors& slices)>& body,
    const Tensors& state, const Tensors& sequences, int axis = 0,
    Direction direction = Direction::forward, Location location = Location::current());

// An inclusive prefix scan with an associative operation on tuples. `combine` gets tensors of the
// sequences' ranks, and treats each position on `axis` by itself.
[[nodiscard]] Tensors associative_scan(
    const std::function<Tensors(const Tensors& earlier, const Tensors& later)>& combine,
    const Tensors& sequences, int axis = 0, Location location = Location::current());

// A window whose start is a 0-d integer tensor, which counts from the end if it is negative. One
// that leaves the tensor is an index out of range.
[[nodiscard]] Tensor dynamic_slice(Input x, Input start, Int length, int axis = 0);
[[nodiscard]] Tensor dynamic_update_slice(Input x, Input values, Input start, int axis = 0);

}  // namespace braze
