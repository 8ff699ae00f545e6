// Checks of derivatives against finite differences, and of vmap against a loop. They work in f64.
#pragma once

#include "braze/transforms.h"
#include "tests/support/errors.h"

namespace braze::test {

// Each element is within `tolerance` times the larger of 1 and the largest that is expected.
::testing::AssertionResult are_close(const Tensors& actual, const Tensors& expected,
                                     double tolerance = 1e-11);

class TransformTest : public DeviceTest {
 protected:
  Tensor real(const Shape& shape, double low = -1, double high = 1) {
    return input(shape, DType::f64, low, high);
  }
  Tensors like(const Tensors& tensors);

  // jvp agrees with central differences, and vjp is its transpose. With an order above 1, the same
  // holds for the vjp as a function.
  void expect_derivatives(const TensorFunction& f, const Tensors& x, int order = 1);
  // Over two examples near `x`: with every input mapped, and with the first or the last alone.
  void expect_vmap(const TensorFunction& f, const Tensors& x);
  static Tensors by_loop(const TensorFunction& f, const Tensors& x,
                         const std::vector<std::optional<int>>& axes = {});
};

}  // namespace braze::test

// NOLINTBEGIN(bugprone-macro-parentheses): a class's name.
#define BRAZE_TRANSFORM_SUITE(Suite)                    \
  class Suite : public ::braze::test::TransformTest {}; \
  BRAZE_ON_EVERY_DEVICE(Suite)
// NOLINTEND(bugprone-macro-parentheses)

// A function of the tensors `x`, which gives the listed ones.
#define OF_X(...) [&]([[maybe_unused]] const Tensors& x) { return Tensors{__VA_ARGS__}; }
