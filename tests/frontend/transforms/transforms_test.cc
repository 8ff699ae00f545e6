// The public transforms: how they nest, what they cost, and what they refuse.
#include <numbers>
#include <thread>

#include "frontend/custom/custom.h"
#include "tests/frontend/transforms/checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;

BRAZE_TRANSFORM_SUITE(Transforms);

Tensor rounded_straight_through(const Tensor& x) {
  const auto pass_on = [](const Tensors&, const Tensors&, const Tensors& g) { return g; };
  return custom_vjp([](const Tensors& in) { return Tensors{round(in[0])}; }, pass_on, {x})[0];
}

// Its rule calls the function itself.
Tensor own_sine(const Tensor& x) {
  const auto rule = [](const Tensors& in, const Tensors&, const Tensors& g) {
    return Tensors{g[0] * own_sine(in[0] + std::numbers::pi / 2)};
  };
  return custom_vjp([](const Tensors& in) { return Tensors{sin(in[0])}; }, rule, {x})[0];
}

TEST_P(Transforms, GiveValuesAndAGradientForEachInput) {
  const Tensor a = tensor<float>({1, 2});
  const auto f = OF_X(sum(x[0] * x[0] * x[1]), argmax(x[0]));
  const auto [values, gradients] = value_and_grad(f, {a, a, a, zeros({0}, f32, device())});
  EXPECT_THAT(values[0], HasValues<float>({9}));
  EXPECT_THAT(values[1], HasValues<int64_t>({1}));
  EXPECT_THAT(gradients[0], HasValues<float>({2, 8}));
  EXPECT_THAT(gradients[1], HasValues<float>({1, 4}));
  EXPECT_THAT(gradients[2], HasValues<float>({0, 0}));
  EXPECT_EQ(gradients[3].shape(), Shape{0});
  EXPECT_THAT(jvp(OF_X(x[0] * x[1]), {a, a}, {Tensor(), a}).derivatives[0],
              HasValues<float>({1, 4}));
}

TEST_P(Transforms, WhatIsCapturedIsConstantAndMayBeRead) {
  const Tensor a = tensor<float>({1, 2});
  const auto f = [&](const Tensors& x) { return sum(x[0] * a) * sum(a * 2).item<float>(); };
  EXPECT_THAT(grad(f, {a})[0], HasValues<float>({6, 12}));
  // The inner derivative is 1, whatever the outer input that it captures.
  const auto outer = [](const Tensors& x) {
    return sum(x[0] * grad([&](const Tensors& y) { return sum(x[0] + y[0]); }, x)[0]);
  };
  EXPECT_THAT(grad(outer, {a})[0], HasValues<float>({1, 1}));
}

TEST_P(Transforms, JacobiansHaveTheResultsAxesFirst) {
  const Tensor w = real({2, 3});
  EXPECT_TRUE(are_close({jacobian([&](const Tensor& v) { return matmul(w, v); }, real({3}))}, {w}));
  EXPECT_TRUE(
      are_close({jacobian([&](const Tensor& v) { return matmul(v, w); }, real({2}))}, {w.T()}));
  const Tensor h =
      hessian([&](const Tensor& v) { return sum(square(matmul(w, v))); }, real({3, 1}));
  EXPECT_TRUE(are_close({h}, {reshape(2 * matmul(w.T(), w), {3, 1, 3, 1})}));
}

TEST_P(Transforms, VmapTakesAnyAxesAndNests) {
  const Tensors inputs = {real({3, 4}), real({4, 3}), real({3})};
  const auto f = OF_X(x[0] * x[1] + x[2], sum(x[2]), argmax(x[0]));
  EXPECT_TRUE(are_close(vmap(f, inputs, {-1, 0, none}), by_loop(f, inputs, {-1, 0, none})));
  const auto row = [&](const Tensors& a) { return vmap(OF_X(vecdot(x[0], a[0])), {inputs[1]}); };
  EXPECT_TRUE(are_close(vmap(row, {inputs[1]}), {matmul(inputs[1], inputs[1].T())}));
  EXPECT_EQ(vmap(OF_X(x[0] + 1), {zeros({0, 2}, f32, device())})[0].shape(), Shape({0, 2}));
}

TEST_P(Transforms, VmapDrawsWhatALoopWould) {
  const Tensors inputs = {real({3, 2, 5})};
  const auto with_generator = [&](auto map) {
    Generator random(7);
    const auto noisy =
        OF_X(x[0] + random.normal({5}, f64, device()) + random.uniform({}, f32, device()),
             Generator(1).uniform({2}, f32, device()));
    Tensors results = map([&](const Tensors& rows) { return map(noisy, rows); }, inputs);
    results.push_back(random.uniform({2}, f32, device()));
    return results;
  };
  EXPECT_TRUE(
      are_close(with_generator([](const auto& f, const Tensors& x) { return vmap(f, x); }),
                with_generator([](const auto& f, const Tensors& x) { return by_loop(f, x); })));
}

TEST_P(Transforms, ADerivativeDrawsOnceAndAProgramOfItDrawsAnew) {
  Generator random(2);
  const auto noisy = [&](const Tensors& in) {
    const auto [values, gradients] = value_and_grad(OF_X(sum(nn::dropout(x[0], 0.5, random))), in);
    return Tensors{values[0], gradients[0]};
  };
  const Tensors x = {ones({64}, f32, device())};
  const Program program = compile(noisy, x);
  const Tensors first = program(x);
  EXPECT_EQ(first[0].item<float>(), sum(first[1]).item<float>());
  EXPECT_NE(first[1].to_vector<float>(), program(x)[1].to_vector<float>());
}

TEST_P(Transforms, RulesLastThroughCompilingAndSaving) {
  const Tensor a = tensor<double>({0.25, 1.75});
  const auto f = [](const Tensors& x) {
    const Tensors kept =
        checkpoint([&](const Tensors& y) { return Tensors{nn::sigmoid(y[0]) * x[0]}; }, x);
    return Tensors{sum(rounded_straight_through(x[0]) * stop_gradient(x[0]) + kept[0])};
  };
  const Tensor s = nn::sigmoid(a);
  const Tensor expected = a + s + a * s * (1 - s);
  const Program loaded = Program::deserialize(compile(f, {a}).serialize());
  EXPECT_TRUE(are_close(value_and_grad(OF_X(loaded(x)), {a}).derivatives, {expected}));
  EXPECT_TRUE(are_close(jvp(OF_X(loaded(x)), {a}, {a}).derivatives, {sum(expected * a)}));
  const auto mapped = [&](const Tensors& rows) { return sum(vmap(OF_X(loaded(x)), rows)[0]); };
  EXPECT_TRUE(are_close(grad(mapped, {stack({a, a})}), {stack({expected, expected})}));
  const Program gradient = compile(OF_X(value_and_grad(f, x).derivatives), {a});
  EXPECT_TRUE(are_close(Program::deserialize(gradient.serialize())(a), {expected}));
}

TEST_P(Transforms, ACustomRuleServesBothModesAndHigherOrders) {
  expect_derivatives(OF_X(own_sine(x[0] * x[0])), {real({3})}, 2);
  const auto scaled = [](const Tensors& in) {
    const auto rule = [](const Tensors& x, const Tensors& values, const Tensors& g) {
      return Tensors{g[0] * values[0] * x[1] + g[1], sum(g[0] * values[0] * x[0])};
    };
    return custom_vjp([](const Tensors& x) { return Tensors{exp(x[0] * x[1]), x[0]}; }, rule, in);
  };
  expect_derivatives(OF_X(vmap(scaled, x, {0, none})), {real({2, 3}), real({})}, 2);
}

TEST_P(Transforms, ACustomRuleHoldsOnAnotherThreadAndInAJacobian) {
  const auto on_thread = [](const Tensors& x) {
    Tensor y;
    std::thread([&] { y = rounded_straight_through(x[0]); }).join();
    return sum(y);
  };
  const Tensor a = tensor<float>({0.25});
  EXPECT_THAT(grad(on_thread, {a})[0], HasValues<float>({1}));
  const auto clipped = [](const Tensor& y) {
    const auto rule = [](const Tensors&, const Tensors&, const Tensors& g) {
      return Tensors{minimum(g[0], 1)};
    };
    return 5 * custom_vjp(OF_X(x[0]), rule, {y})[0].astype(f64);
  };
  EXPECT_THAT(jacobian(clipped, a), HasValues<float>({1}));
}

TEST_P(Transforms, CustomCodeNeedsARuleOnlyIfADerivativeReachesIt) {
  const auto function = CustomFunction::from_expression("twice", {"x"}, "x + x");
  const auto twice = OF_X(frontend::trace_as_cuda(function, {x[0]}));
  const Tensor a = tensor<float>({1, 2});
  const auto refusal = HasSubstr("twice has no derivative; give it one with custom_vjp");
  EXPECT_THAT(error_of([&] { (void)vjp(twice, {a}, {a}); }), refusal);
  EXPECT_THAT(error_of([&] { (void)jvp(twice, {a}, {a}); }), refusal);
  const auto stopped = OF_X(stop_gradient(twice(x)[0]) + x[0]);
  EXPECT_THAT(jvp(stopped, {a}, {a}).derivatives[0], HasValues<float>({1, 2}));
  const auto rule = [](const Tensors&, const Tensors&, const Tensors& g) {
    return Tensors{2 * g[0]};
  };
  EXPECT_THAT(vjp(OF_X(custom_vjp(twice, rule, x)), {a}, {a}).derivatives[0],
              HasValues<float>({2, 4}));
}

TEST_P(Transforms, VmapLaunchesACustomKernelForEachExample) {
  const CustomKernel add({
      .name = "add",
      .source = "__global__ void add(const T* x, const T* y, T* out) {"
                "  out[threadIdx.x] = x[threadIdx.x] + y[threadIdx.x]; }",
      .inputs = 2,
      .launch = [](const Tensors& in, const Scalars&) -> KernelLaunch {
        return {.outputs = {{in[0].shape()}}, .grid = 1, .block = in[0].size()};
      },
  });
  const Tensors inputs = {input({3, 8}), input({8})};
  const Tensor sums = vmap(OF_X(frontend::trace_as_cuda(add, x, {})), inputs, {0, none})[0];
  EXPECT_EQ(sums.shape(), inputs[0].shape());
  EXPECT_THAT(explain({sums}, "sm_90").text(), HasSubstr("vmap of 3 steps"));
  if (on_cuda()) {
    EXPECT_THAT(sums, HasBitsOf(inputs[0] + inputs[1]));
  }
}

TEST_P(Transforms, ACheckpointKeepsOnlyItsInputs) {
  const Tensor w = input({64, 64}, f64, -0.2, 0.2);
  const Tensor rows = real({256, 64});
  const auto gradient = [&](bool checkpoints) {
    const auto loss = [&](const Tensors& weights) {
      const auto block = [&](Tensors h) {
        for (int layer = 0; layer < 6; ++layer) h[0] = tanh(matmul(h[0], weights[0]));
        return h;
      };
      Tensors h = {rows};
      for (int i = 0; i < 6; ++i) h = checkpoints ? checkpoint(block, h) : block(h);
      return sum(h[0]);
    };
    return grad(loss, {w});
  };
  EXPECT_LT(2 * explain(gradient(true)).peak_bytes(), explain(gradient(false)).peak_bytes());
  EXPECT_TRUE(are_close(gradient(true), gradient(false)));
}

TEST_P(Transforms, SharedWeightsMakeOneProductInEachDirection) {
  const Tensors x = {input({16, 32, 64}), input({64, 128})};
  const Tensors gradients = vjp(OF_X(matmul(x[0], x[1])), x, {input({16, 32, 128})}).derivatives;
  const Report report = explain(gradients, "sm_90");
  EXPECT_EQ(report.library_call_count(), 2);
  EXPECT_EQ(report.kernel_count(), 0);
  EXPECT_THAT(gradients, MatchesReference());
  EXPECT_EQ(
      explain(vmap(OF_X(tanh(matmul(x[0][0], x[1]))), x, {0, none}), "sm_90").library_call_count(),
      1);
}

TEST_P(Transforms, TransposedWeightsAndSplitsAreNotCopied) {
  const Tensors inputs = {input({32, 64}), input({96, 64})};
  const auto gated = [](const Tensors& x) {
    const Tensor z = matmul(x[0], x[1].T());
    const auto third = [&](int64_t i) { return z[{slice(), slice(32 * i, 32 * i + 32)}]; };
    return sum(third(0) * third(1) * third(2));
  };
  EXPECT_EQ(explain(grad(gated, inputs), "sm_90").kernel_count(), 1);
}

TEST_P(Transforms, AGradientNamesTheForwardLine) {
  const Tensor rows = tensor<int>({0, 5});
  const int line = __LINE__ + 1;
  const auto f = [&](const Tensors& x) { return sum(x[0][rows]); };
  const Tensor gradient = grad(f, {input({3})})[0];
  EXPECT_THAT(explain({gradient}).text(), HasSubstr(".cc:" + std::to_string(line)));
  EXPECT_REFUSED(gradient.to_vector<float>(), std::to_string(line) + ": index");
}

TEST_P(Transforms, RefuseWhatCannotBeDone) {
  const Tensor a = input({3});
  const auto total = [](const Tensors& x) { return sum(x[0]); };
  EXPECT_REFUSED(grad(total, {a, a.astype(i32)}), "input 1 is i32[3], and only floats");
  EXPECT_REFUSED(grad(total, {}), "needs at least one input");
  EXPECT_REFUSED(grad({}, {a}), "a function is empty");
  EXPECT_REFUSED(value_and_grad(OF_X(x[0]), {a}), "gives f32[3], not one number");
  EXPECT_REFUSED(value_and_grad(OF_X(argmax(x[0])), {a}), "gives i64[], and only floats");
  EXPECT_REFUSED(value_and_grad(OF_X(x[0] * sum(x[0]).item<float>()), {a}), "item: the values of");
  EXPECT_REFUSED(vjp(OF_X(x[0]), {a}, {}), "needs a cotangent for each value");
  EXPECT_REFUSED(jvp(OF_X(x[0]), {a}, {a[0]}), "tangent 0 is f32[], but its input is f32[3]");
  EXPECT_REFUSED(vmap(OF_X(x[0]), {a, input({4})}),
                 "differ in length: 3 of f32[3] and 4 of f32[4]");
  EXPECT_REFUSED(vmap(OF_X(x[0]), {a}, {none}), "needs at least one input with a mapped axis");
  EXPECT_REFUSED(vmap(OF_X(x[0]), {a, a[0]}), "input 1 is f32[], which has no axis");
  EXPECT_REFUSED(vmap(OF_X(unique_values(x[0])), {input({2, 3})}), "depends on the data");

  const auto wrong = [](const Tensors&, const Tensors&, const Tensors& g) {
    return Tensors{sum(g[0])};
  };
  EXPECT_REFUSED(vjp(OF_X(custom_vjp(OF_X(x[0]), wrong, x)), {a}, {a}), "the rule returns f32[]");
  const auto captures = [&](const Tensors& outer) {
    const auto pass_on = [](const Tensors&, const Tensors&, const Tensors& g) { return g; };
    return sum(custom_vjp(OF_X(x[0] * outer[0]), pass_on, {a})[0]);
  };
  EXPECT_REFUSED(grad(captures, {a}), "the rule covers only its inputs");
}

}  // namespace
}  // namespace braze::test
