// Losses, dropout and optimisers.
#include "braze/optim.h"
#include "tests/frontend/transforms/checks.h"

namespace braze::test {
namespace {

using enum DType;

BRAZE_TRANSFORM_SUITE(Training);

TEST_P(Training, AProductWithAResultDTypeHasDerivativesInItsOperandsDTypes) {
  expect_derivatives(OF_X(matmul(x[0], x[1], f64)), {real({2, 3, 4}), real({4, 5})});
  // Small whole numbers keep every derivative exact, even in 8 bits.
  const auto whole = [&](const Shape& shape) { return input(shape, i8, -1, 2).astype(f64).eval(); };
  const Tensors exact = {whole({2, 3, 4}), whole({4, 5})};
  const Tensor weights = whole({2, 3, 5});
  const Tensors expected =
      grad([&](const Tensors& x) { return sum(matmul(x[0], x[1]) * weights); }, exact);
  for (const auto& [dtype, result] : std::vector<std::pair<DType, DType>>{
           {bf16, f32}, {f16, f32}, {f32, f64}, {f8e4m3, bf16}, {f8e5m2, f32}}) {
    const Tensors narrow = {exact[0].astype(dtype), exact[1].astype(dtype)};
    const auto product = [to = result](const Tensors& x) { return matmul(x[0], x[1], to); };
    EXPECT_THAT(grad([&](const Tensors& x) { return sum(product(x) * weights); }, narrow),
                HasBitsOf({expected[0].astype(dtype), expected[1].astype(dtype)}))
        << dtype;
    const Tensor tangent = jvp(OF_X(product(x)), narrow, narrow).derivatives[0];
    EXPECT_EQ(tangent.dtype(), result);
    EXPECT_TRUE(are_close({tangent}, {2 * matmul(exact[0], exact[1])})) << dtype;
  }
}

TEST_P(Training, CrossEntropyIsTheMeanOverTheLabelsThatCount) {
  const Tensor logits = log(tensor<double>({1, 3, 4, 4, NAN, 1}, {3, 2}));
  EXPECT_NEAR(nn::cross_entropy(logits, tensor<int>({0, 1, -100})).item<double>(), std::log(8) / 2,
              1e-15);
  EXPECT_NEAR(nn::cross_entropy(logits[0], tensor<uint8_t>({0}, {})).item<double>(), std::log(4),
              1e-15);
  EXPECT_THAT(nn::cross_entropy(input({5, 7}, bf16), input({5}, i32, 0, 6), 3), MatchesReference());
  for (const int label : {2, -1}) {
    const auto loss = [&](const Tensors& x) {
      return nn::cross_entropy(x[0], tensor<int>({0, label}));
    };
    EXPECT_REFUSED(loss({input({2, 2})}).item<float>(), "out of range");
    EXPECT_REFUSED(grad(loss, {input({2, 2})})[0].to_vector<float>(), "out of range");
  }
  EXPECT_REFUSED(nn::cross_entropy(input({2, 3, 4}), input({2, 3}, i32)),
                 "reshape to [rows, classes]");
  EXPECT_REFUSED(nn::cross_entropy(logits, logits[0]), "the labels must be integers");
}

TEST_P(Training, TheGradientOfCrossEntropyStoresNothingElseOfItsSize) {
  const Tensor labels = input({64}, i32, 0, 999);
  const auto [loss, gradients] =
      value_and_grad(OF_X(nn::cross_entropy(x[0], labels)), {input({64, 1000}, bf16)});
  EXPECT_LT(explain({loss[0], gradients[0]}, "sm_90").peak_bytes(), 64 * 1100 * 2);
  EXPECT_THAT((Tensors{loss[0], gradients[0]}), MatchesReference());
}

TEST_P(Training, ANormKeepsOnlyItsInputForTheBackwardPass) {
  constexpr int kLayers = 6;
  const Tensors x = {input({4096, 512}), input({512}), input({512, 512}, bf16)};
  const auto loss = [](const Tensors& in) {
    Tensor h = in[0];
    for (int i = 0; i < kLayers; ++i) h += matmul(nn::layer_norm(h, in[1], 0).astype(bf16), in[2]);
    return sum(h * h);
  };
  // A layer keeps its input, and the norm's result in bf16.
  const int64_t layer_bytes = x[0].size() * (4 + 2);
  EXPECT_LT(explain(grad(loss, x), "sm_90").peak_bytes(), (kLayers + 3) * layer_bytes);
}

TEST_P(Training, TheNormsOfAllLayersGradientsShareALaunch) {
  const auto kernels = [&](int layers, bool clips) {
    Tensors weights;
    for (int i = 0; i < layers; ++i) weights.push_back(input({128, 128}));
    const auto loss = [&](const Tensors& w) {
      Tensor h = input({256, 128});
      for (const Tensor& weight : w) h = tanh(matmul(h, weight));
      return sum(h);
    };
    const Tensors gradients = grad(loss, weights);
    return explain(clips ? optim::clip_by_global_norm(gradients, 1) : gradients, "sm_90")
        .kernel_count();
  };
  EXPECT_EQ(kernels(8, true) - kernels(8, false), kernels(3, true) - kernels(3, false));
}

TEST_P(Training, AWrittenSoftmaxHasNoDerivativeThroughItsShift) {
  const auto shifted = [](const Tensor& x) { return exp(x - max(x, -1, keepdims)); };
  const auto softmax = [&](const Tensor& x) {
    const Tensor e = shifted(x);
    return e / sum(e, -1, keepdims);
  };
  const Tensor z = real({3, 5});
  expect_derivatives(OF_X(softmax(x[0])), {z}, 2);
  EXPECT_THAT(explain(vjp(OF_X(softmax(x[0])), {z}, {z}).derivatives).text(),
              ::testing::Not(::testing::HasSubstr(" equal ")));
  // Here the shift does have an effect.
  const auto leaking = [&](const Tensors& x) {
    const Tensor e = shifted(x[0]);
    const Tensor total = sum(e, -1, keepdims);
    return Tensors{e / total, total};
  };
  expect_derivatives(leaking, {z});
  const auto across = [&](const Tensors& x) {
    const Tensor e = shifted(x[0]);
    return Tensors{e / sum(e, 0, keepdims)};
  };
  expect_derivatives(across, {z});
}

TEST_P(Training, TheGradientsOfAShortVectorsComponentsNeedNoPassEach) {
  const auto cross = [](const Tensors& x) {
    const Tensor &a = x[0], &b = x[1];
    return Tensors{stack({a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[1] * b[0]})};
  };
  const auto of_all = [&](const Tensors& x) { return vmap(cross, x); };
  expect_derivatives(of_all, {real({4, 3}), real({4, 9})}, 2);
  const Tensors x = {input({100'000, 3}), input({100'000, 9})};
  EXPECT_THAT(explain(vjp(of_all, x, {x[0]}).derivatives, "sm_90").text(),
              ::testing::Not(::testing::HasSubstr("update")));
}

TEST_P(Training, ASecondDerivativeOfAProductStoresNoTranspose) {
  const Tensors x = {input({300, 40}), input({40, 24})};
  const auto penalty = [](const Tensors& in) {
    const auto energy = [&](const Tensors& at) { return sum(sin(matmul(at[0], in[1]))); };
    return sum(square(grad(energy, {in[0]})[0]));
  };
  EXPECT_THAT(explain(grad(penalty, x), "sm_90").text(),
              ::testing::Not(::testing::HasSubstr("f32[24,300] gemm")));
}

TEST_P(Training, DropoutKeepsTheMean) {
  Generator random(1);
  const Tensor x = ones({20000}, f32, device());
  const Tensor dropped = nn::dropout(x, 0.75, random);
  EXPECT_TRUE(all(dropped == 0 || dropped == 4).item<bool>());
  EXPECT_NEAR(mean(dropped).item<double>(), 1, 0.05);
  EXPECT_THAT(nn::dropout(x, 0, random), HasBitsOf(x));
  EXPECT_THAT(nn::dropout(x, 1, random), HasBitsOf(zeros_like(x)));
  EXPECT_REFUSED(nn::dropout(x, 1.5, random), "the rate must be from 0 to 1");
}

TEST_P(Training, OptimisersFollowTheirFormulas) {
  const std::vector<double> slopes = {0.5, -2, 1};
  double plain = 1;
  double velocity = 0;
  double adaptive = 1;
  double first = 0;
  double second = 0;
  Tensors by_sgd = {ones({}, f64, device())};
  Tensors by_adamw = by_sgd;
  Tensors velocities = optim::sgd_state(by_sgd);
  Tensors moments = optim::adamw_state(by_adamw);
  for (int step = 1; const double slope : slopes) {
    const Tensors gradients = {full({}, slope, f64, device())};
    optim::sgd(by_sgd, velocities, gradients, 0.1, {.weight_decay = 0.2, .nesterov = true});
    optim::adamw(by_adamw, moments, gradients, tensor<double>({0.1}));
    const double decayed = slope + 0.2 * plain;
    velocity = 0.9 * velocity + decayed;
    plain -= 0.1 * (decayed + 0.9 * velocity);
    first = 0.9 * first + 0.1 * slope;
    second = 0.999 * second + 0.001 * slope * slope;
    adaptive *= 1 - 0.1 * 0.01;
    adaptive -= 0.1 * first / (1 - std::pow(0.9, step)) /
                (std::sqrt(second / (1 - std::pow(0.999, step))) + 1e-8);
    ++step;
  }
  EXPECT_NEAR(by_sgd[0].item<double>(), plain, 1e-13);
  EXPECT_NEAR(by_adamw[0].item<double>(), adaptive, 1e-13);
  EXPECT_REFUSED(optim::adamw(by_adamw, velocities, by_sgd, 0.1),
                 "from adamw_state should be 3 tensors");
  EXPECT_REFUSED(optim::sgd(by_sgd, velocities, {input({2})}, 0.1),
                 "tensor 0 of the gradients is f32[2]");
  EXPECT_NEAR(by_sgd[0].item<double>(), plain, 1e-13);
}

TEST_P(Training, ClippingScalesAllTensorsByOneFactor) {
  const Tensors x = {tensor<float>({3, 0}), tensor<float>({4}).astype(bf16).eval()};
  EXPECT_THAT(optim::global_norm(x), HasValues<float>({5}));
  EXPECT_THAT(optim::clip_by_global_norm(x, 2.5)[1], HasValues<float>({2}, bf16));
  EXPECT_THAT(optim::clip_by_global_norm(x, 10), HasBitsOf(x));
}

TEST_P(Training, AWholeStepIsOneProgramThatWorksInPlace) {
  const Tensor points = input({8, 256});
  const Tensor labels = arange(8, i64, device());
  Tensors state = {input({256, 512}, f32, -0.01, 0.01)};
  for (Tensor& moment : optim::adamw_state(state)) state.push_back(moment.eval());
  const auto loss = [&](const Tensors& w) {
    return nn::cross_entropy(matmul(points, w[0]), labels);
  };
  const auto train = [&](const Tensors& given) {
    Tensors weights = {given[0]};
    Tensors moments(given.begin() + 1, given.end());
    optim::adamw(weights, moments, optim::clip_by_global_norm(grad(loss, weights), 1), 0.01);
    moments.insert(moments.begin(), weights[0]);
    return moments;
  };
  const Program step = compile(train, state);
  state = step(std::move(state));
  reset_peak_bytes(device());
  const int64_t before = stats(device()).bytes_in_use;
  for (int i = 0; i < 20; ++i) state = step(std::move(state));
  // The gradient is the only further tensor of the weights' size.
  EXPECT_LT(stats(device()).peak_bytes - before, 256 * 512 * 4 * 3 / 2);
  EXPECT_LT(loss(state).item<double>(), 0.01);
}

}  // namespace
}  // namespace braze::test
