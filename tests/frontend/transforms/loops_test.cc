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

  const auto root = [](const Tensors& x) {
    return cond(x[0] >= 0, [&] { return Tensors{sqrt(x[0])}; }, [&] { return x; });
  };
  EXPECT_THAT(
      grad([&](const Tensors& x) { return sum(vmap(root, x)[0]); }, {tensor<float>({0, -1, 4})})[0],
      HasValues<float>({kInf, 1, 0.25}));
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

// Ten times the steps on ten times the elements must move ten times the bytes, not a hundred.
TEST_P(LoopTransforms, AStepCostsWhatItTouches) {
  const auto filled = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensors& s) {
      const auto write = [&] {
        Tensor b = s[0];
        return Tensors{b.set(i, sin(b[i - 1]))};
      };
      return cond(x[0][i] > 0, write, [&] { return s; });
    };
    return Tensors{sum(fori_loop(1, x[0].size(), step, x)[0])};
  };
  // The sort keeps the side from being one kernel, for which explain counts whole tensors.
  const auto summed = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensors& s) {
      return cond(
          s[0][0] > 0, [&] { return Tensors{sin(sort(s[0]) + x[0][i])}; },
          [&] { return Tensors{s[0] + 1}; });
    };
    return Tensors{sum(fori_loop(0, x[0].size(), step, {x[0][slice(0, 2)]})[0])};
  };
  const auto checkpointed = [](const Tensors& x) {
    const auto step = [&](const Tensor& i, const Tensors& s) {
      return checkpoint([&](const Tensors& y) { return Tensors{sin(y[0] + y[1][i])}; },
                        {s[0], x[0]});
    };
    return fori_loop(0, x[0].size(), step, {x[0][0]});
  };
  const std::vector<TensorFunction> losses = {
      OF_X(filled({x[0][0]})), OF_X(checkpointed({x[0][0]})), OF_X(sum(vmap(summed, x)[0]))};
  const auto gradient_of = [](const TensorFunction& f) {
    return [f](const Tensors& x) { return value_and_grad(f, x).derivatives; };
  };
  std::vector<TensorFunction> gradients = {OF_X(vmap(gradient_of(summed), x))};
  for (const TensorFunction& loss : losses) {
    expect_derivatives(loss, {real({3, 6})});
    gradients.emplace_back(gradient_of(loss));
  }
  for (size_t i = 0; i < gradients.size(); ++i) {
    const auto moved = [&](int64_t length) {
      return explain(gradients[i]({real({3, length})})).bytes_moved();
    };
    EXPECT_LT(moved(2000), 12 * moved(200)) << i;
  }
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
  const Tensors each = vmap(OF_X(vjp(f, x, x).derivatives), {reshape(x, {16, -1})});
  EXPECT_LT(explain(each).peak_bytes(), 200 * x.size() * 8);
}

}  // namespace
}  // namespace braze::test
