// Derivatives and vmap of loops and branches.
#include "tests/frontend/transforms/checks.h"
#include "tests/passes/loops/loop_forms.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;

BRAZE_TRANSFORM_SUITE(LoopTransforms);

// x is the first state, a sequence, and a weight.
Tensors recurrent(const Tensors& x, const Operand& steps) {
  const auto step = [&](const Tensor& i, const Tensors& s) {
    return Tensors{tanh(matmul(s[0], exp(x[2])) + x[1].T()[i % 5]), s[1] + s[0] * s[0]};
  };
  return fori_loop(0, steps, step, {x[0], zeros_like(x[0])});
}

Tensors halved_until_small(const Tensors& x) {
  return while_loop([](const Tensors& s) { return sum(s[0] * s[0]) > 0.01; },
                    [&](const Tensors& s) { return Tensors{sin(s[0]) / 2, s[1] + s[0]}; },
                    {x[0], x[0]});
}

TEST_P(LoopTransforms, ForiLoopOfAnyCount) {
  const Tensors x = {real({3}), real({3, 5}), real({3, 3})};
  for (const int steps : {0, 1}) expect_derivatives(OF_X(recurrent(x, steps)), x);
  expect_derivatives(OF_X(recurrent(x, 7)), x, 2);
  expect_vmap(OF_X(recurrent(x, 7)), x);
}

TEST_P(LoopTransforms, ACountThatOnlyTheRunKnows) {
  const Tensors x = {real({3}), real({3, 5}), real({3, 3}, -3, -2)};
  // The last is longer than a stretch.
  for (const int steps : {-1, 0, 6, 4100}) {
    const Tensor count = tensor<int>({steps});
    const Tensors seeds = like({x[0], x[0]});
    EXPECT_TRUE(are_close(vjp(OF_X(recurrent(x, count)), x, seeds).derivatives,
                          vjp(OF_X(recurrent(x, steps)), x, seeds).derivatives))
        << steps;
  }
}

TEST_P(LoopTransforms, ScansInBothDirections) {
  const auto f = [](const Tensors& x) {
    const auto step = [&](const Tensors& s, const Tensors& slices) {
      const Tensor next = sin(s[0] * slices[0] + x[2]);
      return Scanned{.state = {next}, .outputs = {next * slices[0], sum(next)}};
    };
    const Scanned there = scan(step, {x[0]}, {x[1]});
    const Scanned back = scan(step, there.state, {there.outputs[0].T()}, -1, Direction::backward);
    return Tensors{there.outputs[1], back.state[0], back.outputs[0]};
  };
  const Tensors x = {real({2}), real({4, 2}), real({})};
  expect_derivatives(f, x, 2);
  expect_vmap(f, x);
}

TEST_P(LoopTransforms, AnAssociativeScanOfSeveralChunks) {
  const auto f = [](const Tensors& x) {
    const auto combine = [](const Tensors& a, const Tensors& b) {
      return Tensors{a[0] * b[0], a[1] * b[0] + b[1]};
    };
    return Tensors{associative_scan(combine, x)[1]};
  };
  expect_derivatives(f, {real({301}), real({301})});
}

TEST_P(LoopTransforms, StateThatIsReadAndWrittenInPlaceInNestedLoops) {
  const auto f = [](const Tensors& x) {
    const auto row = [&](const Tensor& i, const Tensors& outer) {
      const auto element = [&](const Tensor& j, Tensors s) {
        s[0].at(i) -= sin(s[0][j]) * x[1][{i, j}];
        return s;
      };
      return fori_loop(0, i, element, outer);
    };
    return fori_loop(0, 4, row, {x[0]});
  };
  const Tensors x = {real({4}), real({4, 4})};
  expect_derivatives(f, x);
  expect_vmap(f, x);
}

TEST_P(LoopTransforms, OnlyTheChosenSideOfABranchCounts) {
  const auto f = [](const Tensors& x) {
    return cond(
        sum(x[0]) > 0, [&] { return Tensors{log(x[0]) * x[1], x[1]}; },
        [&] { return Tensors{sqrt(-x[0]), x[1] * x[1]}; });
  };
  const Tensor positive = real({3}, 0.5, 1);
  const Tensor weight = real({3});
  expect_derivatives(f, {positive, weight}, 2);
  expect_derivatives(f, {-positive, weight});

  const Tensors mixed = {stack({positive, -positive, 2 * positive}), weight};
  const auto gradient = [&](const Tensors& x) { return vjp(f, x, {weight, positive}).derivatives; };
  EXPECT_TRUE(are_close(vmap(gradient, mixed, {0, none}), by_loop(gradient, mixed, {0, none})));
  expect_derivatives([&](const Tensors& x) { return vmap(f, x, {0, none}); }, mixed);
}

TEST_P(LoopTransforms, ExamplesMayDifferInTheirNumberOfSteps) {
  const Tensors x = {real({4, 3}) * tensor<double>({0.01, 1, 0.2, 2}, {4, 1})};
  EXPECT_TRUE(are_close(vmap(halved_until_small, x), by_loop(halved_until_small, x)));

  // An example that has finished would read past the end.
  const Tensor table = real({4});
  const auto tail = [&](const Tensors& first) {
    return fori_loop(first[0], 4,
                     [&](const Tensor& i, const Tensors& s) { return Tensors{s[0] + table[i]}; },
                     {zeros({}, f64, device())});
  };
  const Tensors firsts = {tensor<int>({3, 0, 9})};
  EXPECT_TRUE(are_close(vmap(tail, firsts), by_loop(tail, firsts)));
}

TEST_P(LoopTransforms, AWhileLoopHasOnlyForwardMode) {
  const Tensor x = real({3}, 0.5, 1);
  const Tensor forward = jvp(halved_until_small, {x}, {x}).derivatives[1];
  const auto at = [&](double scale) { return halved_until_small({x * scale})[1]; };
  EXPECT_TRUE(are_close({forward}, {(at(1 + 1e-6) - at(1 - 1e-6)) / 2e-6}, 1e-7));
  const auto total = [](const Tensor& y) { return sum(halved_until_small({y})[1]); };
  EXPECT_TRUE(are_close({vecdot(jacobian(total, x), x)}, {sum(forward)}));

  EXPECT_REFUSED(grad([&](const Tensors& y) { return total(y[0]); }, {x}),
                 "while_loop: reverse mode needs the number of steps");
  const auto stopped = [&](const Tensors& y) { return stop_gradient(total(y[0])) * sum(y[0]); };
  EXPECT_TRUE(are_close(grad(stopped, {x}), {total(x) * ones_like(x)}));
}

TEST_P(LoopTransforms, TheBackwardPassSeesTheSameDraws) {
  const auto f = [](const Tensors& x) {
    Generator random(3);
    const auto step = [&](const Tensor& /*i*/, const Tensors& s) {
      return Tensors{s[0] * exp(x[1] * random.normal({4}, f64, device()))};
    };
    return fori_loop(0, 6, step, {x[0]});
  };
  expect_derivatives(f, {real({4}), real({})});
}

TEST_P(LoopTransforms, StateThatNoResultNeedsAddsNoNan) {
  const auto f = [](const Tensors& x) {
    const auto step = [](const Tensor& /*i*/, const Tensors& s) {
      return Tensors{s[0] * 2, sqrt(s[0] * 0)};
    };
    return sum(fori_loop(0, 3, step, {x[0], x[0]})[0]);
  };
  EXPECT_THAT(grad(f, {real({2})})[0], HasValues<double>({8, 8}));
}

TEST_P(LoopTransforms, ARecurrenceAndItsAdjointAreOneKernelEach) {
  const auto loss = [](const Tensors& x) {
    const auto step = [&](const Tensors& s, const Tensors& slices) {
      const Tensor next = tanh(x[1] * s[0] + slices[0]);
      return Scanned{.state = {next}, .outputs = {next}};
    };
    return sum(square(scan(step, {zeros_like(x[0][0])}, {x[0]}).outputs[0]));
  };
  const Tensors gradients = grad(loss, {input({50, 256}), input({})});
  const std::vector<std::string> forms = loop_forms(gradients);
  EXPECT_EQ(forms.size(), 2);
  EXPECT_THAT(forms, Each(Not(HasSubstr("steps"))));
  EXPECT_THAT(gradients, MatchesReference());
}

TEST_P(LoopTransforms, ALongLoopKeepsTheSquareRootOfItsStates) {
  constexpr int kSteps = 2501;
  const Tensor x = real({1 << 14}, 0.5, 1);
  const auto f = [&](const Tensors& y) {
    const auto step = [](const Tensor& i, const Tensors& s) {
      return Tensors{s[0] + s[0] * s[0] * (1e-5 * (i % 3))};
    };
    return fori_loop(0, kSteps, step, y);
  };
  const Tensor gradient = vjp(f, {x}, {ones_like(x)}).derivatives[0];
  EXPECT_LT(explain({gradient}).peak_bytes(), 200 * x.size() * 8);
  EXPECT_TRUE(are_close({gradient}, jvp(f, {x}, {ones_like(x)}).derivatives));
}

}  // namespace
}  // namespace braze::test
