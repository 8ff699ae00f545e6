// Every row of the table of rules, against finite differences and against a loop.
#include "frontend/transforms/rules.h"

#include <set>

#include "braze/fft.h"
#include "braze/sparse.h"
#include "frontend/trace/to_graph.h"
#include "tests/frontend/transforms/checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

struct RuleCase {
  const char* name;
  std::vector<Shape> shapes;  // of inputs from 0.2 to 0.9
  Tensors (*f)(const Tensors& x);
};

Tensor places(const Tensor& like, const std::vector<int>& values, const Shape& shape) {
  return asarray(values, shape, like.device());
}
Tensor well_conditioned(const Tensor& a) { return a + 3 * eye(a.shape()[-1], f64, a.device()); }
Tensor written(Tensor x, std::initializer_list<Index> at, const Tensor& y) { return x.set(at, y); }

Tensors parts_of(const Tensors& complexes) {
  Tensors parts;
  for (const Tensor& z : complexes) parts.push_back(stack({real(z), imag(z)}));
  return parts;
}

#define RULE_CASE(name, shapes, ...)                                                  \
  RuleCase {                                                                          \
    name, std::vector<Shape> shapes, [](const Tensors& x) -> Tensors { __VA_ARGS__; } \
  }

std::vector<RuleCase> rule_cases() {
  return {
    RULE_CASE("arithmetic", ({{2, 3}, {3}}),
              return {x[0] + x[1], x[0] - x[1], -x[0] * x[1], x[0] / x[1],
                      remainder(9 * x[0], x[1]), abs(x[0] - 0.5), maximum(x[0], x[1]),
                      minimum(x[0], x[1]), copysign(x[0] - 0.5, x[1] - 0.5),
                      where(x[0] > x[1], x[0] * x[0], x[1]), floor(9 * x[0]) * x[1]}),
        RULE_CASE("powers", ({{4}, {4}}),
                  return {sqrt(x[0]), rsqrt(x[0]), exp(x[0]), expm1(x[0]), log(x[0]), log1p(x[0]),
                          log2(x[0]), log10(x[0]), pow(x[0], x[1]), pow(-x[0], 4),
                          hypot(x[0], x[1]), erf(x[0]), logaddexp(x[0], x[1])}),
        RULE_CASE("complex_arithmetic", ({{2, 3}, {3}}), const Tensor z = complex(x[0], x[1]);
                  const Tensor w = complex(x[1], -2 * x[0]); return parts_of(
                      {z * conj(w) / x[1] + z / w, abs(z) * sign(w), angle(z), prod(z, 1),
                       matmul(z, w.T()), written(z, {0, slice(1, 3)}, w[{1, slice(0, 2)}]),
                       take(z, places(z, {2, 2, 0}, {3}), 1)})),
        RULE_CASE("complex_functions", ({{2}, {2}}), const Tensor z = complex(x[0], x[1]);
                  return parts_of({sqrt(z) + exp(z) + log(z) + pow(z, conj(z)) + tanh(z) + sin(z) +
                                   asinh(z) + acosh(z) + atan(z) + acos(z)})),
        RULE_CASE("complex_solvers", ({{3, 3}, {3, 3}}), const Tensor z = complex(x[0], x[1]);
                  const Tensor a = well_conditioned(z); const auto [q, r] = linalg::qr(z);
                  return parts_of({linalg::solve(a, z), linalg::det(a), linalg::cholesky(a), q, r,
                                   linalg::solve_triangular(a, z, linalg::Triangle::lower)})),
        RULE_CASE("complex_spectra", ({{3, 2}, {3, 2}}), const Tensor z = complex(x[0], x[1]);
                  const auto [u, s, vh] = linalg::svd(z);
                  const auto [values, vectors] = linalg::eigh(z[slice(0, 2)]);
                  return parts_of({s, matmul(u, vh), values,
                                   matmul(vectors * exp(values), conj(vectors).T())})),
        RULE_CASE("transforms", ({{2, 6}, {2, 6}}), const Tensor z = complex(x[0], x[1] * x[1]);
                  return parts_of({fft::fft(z), fft::ifft(z, 3, 0), fft::rfft(x[0] * x[1]),
                                   fft::rfft(x[0], 5), fft::irfft(z), fft::irfft(z, 7)})),
        RULE_CASE(
            "segments", ({{5}, {3, 2}}), const Tensor offsets = places(x[0], {1, 3, 3, 4}, {4});
            return {
                sparse::matmul({offsets, places(x[0], {0, 2, 2, 1, 0}, {5}), x[0], {3, 3}}, x[1]),
                sparse::segment_sum(x[1], cumulative_sum(x[0][slice(0, 3)] > 0.5))}),
        RULE_CASE("special_functions", ({{4}, {4}}),
                  return {exp2(x[0]), cbrt(-x[0]), erfc(x[0]), lgamma(-3 * x[0]), digamma(-x[0]),
                          erfinv(-x[0]), i0(x[0]), i0(x[0] + 20) * 1e-8, fmod(-9 * x[0], x[1])}),
        RULE_CASE("angles", ({{4}, {4}}),
                  return {sin(x[0]), cos(x[0]), tan(x[0]), asin(x[0]), acos(x[0]), atan(x[0]),
                          atan2(x[0], -x[1]), sinh(x[0]), cosh(x[0]), tanh(x[0]), asinh(x[0]),
                          acosh(1 + x[0]), atanh(x[0])}),
        RULE_CASE(
            "views", ({{3, 4}, {}}), const Tensor y = sin(x[0]);
            return {reshape(y, {2, 6}), permute_dims(reshape(y, {3, 2, 2}), {2, 0, 1}),
                    roll(y, 1, 1), pad(y, {{1, 0}, {2, 1}}, x[1]), concat({y, x[0] * x[1]}, 1),
                    broadcast_to(y[{slice(), newaxis}], {2, 3, 2, 4})}),
        RULE_CASE(
            "windows", ({{4, 5}, {2}}), const Tensor y = sin(x[0]);
            return {y[slice(1, none)], y[2], y[{slice(none, none, -2), slice(1, 4)}], flip(y),
                    y[{1, slice(none, none, 2)}], written(y, {slice(3, 0, -2), 1}, x[1] * x[1])}),
        RULE_CASE(
            "splits", ({{4, 6}}), const Tensor y = sin(x[0]); const Tensor z = cos(x[0]);
            const Tensor left = y[{slice(), slice(0, 2)}];
            return {left * y[{slice(), slice(4, 6)}], y[{slice(), slice(2, 4)}], z[slice(0, 2)],
                    z[{slice(2, 4), slice(0, 3)}], x[0][0] * x[0][1], reshape(x[0], {2, 12})[1]}),
        RULE_CASE("gathers", ({{3, 4}}), const Tensor y = sin(x[0]);
                  return {y[places(y, {2, 0, 2, -1}, {2, 2})], y[places(y, {-2}, {})],
                          take_along_axis(y * y, places(y, {3, -4, 1}, {3, 1})),
                          y[{places(y, {0, 2, 2}, {3}), places(y, {1, 3, 3}, {3})}],
                          dynamic_slice(y, places(y, {1}, {}), 2, 1),
                          take_along_axis(y, argmax(y, 0, keepdims), 0)}),
        RULE_CASE("scatters", ({{3, 2}, {4, 2}}), const Tensor y = sin(x[0]);
                  const Tensor z = x[1] * x[1];
                  const Tensor rows = places(y, {2, 0, 2, -1}, {4, 1});
                  return {scatter_add(y, {rows, none}, z), scatter_max(y, {rows, none}, z),
                          scatter_min(y, {rows, none}, z), written(y, {reshape(rows, {4})}, z),
                          written(y, {reshape(rows, {4})}, z[0]), written(y, {rows[{0, 0}]}, z[1]),
                          dynamic_update_slice(y, z[slice(0, 2)], places(y, {1}, {}))}),
        RULE_CASE("reductions", ({{2, 3, 2}}), const Tensor y = sin(x[0]);
                  return {sum(y, {0, 2}), mean(y, 1), prod(y, {0, 1}), max(y, {1}), min(y),
                          var(y, -1), sum(y[y > 0.5])}),
        RULE_CASE("scans_and_sorts", ({{2, 5}}), const Tensor y = sin(x[0]);
                  return {cumulative_sum(y, 1), cumulative_prod(y, 1), cumulative_max(y, 1),
                          cumulative_min(y), sort(y, 0), sort(y, 1, SortOrder::descending),
                          topk(y, 2).values}),
        RULE_CASE("products", ({{2, 3, 4}, {4, 2}}),
                  return {matmul(x[0], x[1]), matmul(x[1].T(), x[0].T()), matmul(x[0], x[0].T()),
                          matmul(x[0][{slice(), newaxis}], x[0].T()), matmul(x[0][0][0], x[1]),
                          einsum("bij,jk,bil->kl", {x[0], x[1], x[0]})}),
        RULE_CASE(
            "solvers", ({{2, 3, 3}, {3, 2}}), const Tensor a = well_conditioned(x[0]);
            return {linalg::solve(a, x[1]), linalg::inv(a), linalg::det(a), linalg::cholesky(a)}),
        RULE_CASE("triangles", ({{2, 3, 3}, {3, 2}}), const Tensor a = well_conditioned(x[0]);
                  return {linalg::solve_triangular(a, x[1], linalg::Triangle::upper),
                          linalg::lu_factor(roll(a, 1, 1)).factors, linalg::slogdet(a).logabsdet}),
        RULE_CASE("qr", ({{4, 3}}), const auto [q, r] = linalg::qr(x[0]);
                  const auto [wide_q, wide_r] = linalg::qr(x[0].T());
                  return {q, r, wide_q, wide_r}),
        // The vectors are squared, since their signs are arbitrary.
        RULE_CASE("svd", ({{4, 3}}), const auto [u, s, vh] = linalg::svd(x[0]);
                  return {u * u, s, vh * vh, matmul(u, vh)}),
        RULE_CASE("eigh", ({{3, 3}}), const auto [w, v] = linalg::eigh(x[0]); return {w, v * v}),
        RULE_CASE("activations", ({{5}}), const Tensor y = 6 * x[0] - 3;
                  return {nn::relu(y), nn::sigmoid(y), nn::silu(y), nn::gelu(y), nn::gelu_tanh(y)}),
        RULE_CASE("softmaxes", ({{2, 3, 2}}),
                  return {nn::softmax(x[0], 1), nn::log_softmax(x[0], {0, 2}),
                          nn::logsumexp(x[0], 1), nn::logsumexp(x[0], {}, keepdims),
                          nn::cross_entropy(x[0], places(x[0], {2, -100, 0, 1}, {2, 2}))}),
        RULE_CASE("norms", ({{2, 4}, {4}}),
                  return {nn::layer_norm(x[0], x[1], x[1] * x[1]), nn::rms_norm(x[0], x[1])}),
        RULE_CASE("attention", ({{2, 3, 2}, {3, 2}}), const Tensor& q = x[0];
                  const Tensor& k = x[1];
                  const Tensor mask = places(q, {1, 0, 1, 0, 0, 0, 0, 1, 1}, {3, 3}) != 0;
                  return {nn::attention(q, k, k * k, nn::Causal::yes), nn::attention(q, k, q, mask),
                          nn::attention(q, q, q, matmul(k, k.T())), nn::attention(k[0], k, q)}),
  };
}
#undef RULE_CASE

class DerivativeRules : public TransformTest {
 protected:
  Tensors inputs_of(const RuleCase& rule) {
    Tensors x;
    for (const Shape& shape : rule.shapes) x.push_back(real(shape, 0.2, 0.9));
    return x;
  }

  // The gradient of the sum.
  static std::vector<double> slopes(const std::function<Tensor(const Tensor&)>& f,
                                    const std::vector<double>& values, DType dtype = f64) {
    const Tensor x = asarray(values, device()).astype(dtype);
    return grad([&](const Tensors& in) { return sum(f(in[0])); }, {x})[0].to_vector<double>();
  }
};
BRAZE_ON_EVERY_DEVICE(DerivativeRules);

TEST(RuleTable, HasARowForEveryOpThatATraceCanHold) {
  using frontend::Derivative;
  for (const ir::OpInfo& info : ir::kOps) {
    const frontend::Rules* rules = frontend::find_rules(info.op);
    ASSERT_EQ(rules != nullptr, ir::is_saved(info.op)) << info.name;
    if (rules == nullptr) continue;
    EXPECT_EQ(rules->jvp != nullptr, rules->derivative == Derivative::kByRule) << info.name;
    EXPECT_EQ(rules->batch != nullptr, info.arity != 0 && info.op != ir::Op::kResult) << info.name;
  }
}

TEST_P(DerivativeRules, TheCasesReachEveryRule) {
  // Casts, collectives and users' CUDA code have tests of their own.
  std::set<ir::Op> reached = {ir::Op::kCast, ir::Op::kCollective, ir::Op::kCustom,
                              ir::Op::kCustomKernel};
  for (const RuleCase& rule : rule_cases()) {
    for (const ir::Node& node : frontend::to_graph(rule.f(inputs_of(rule))).graph.nodes)
      reached.insert(node.op);
  }
  for (const ir::OpInfo& info : ir::kOps) {
    const frontend::Rules* rules = frontend::find_rules(info.op);
    EXPECT_TRUE(rules == nullptr || rules->jvp == nullptr || reached.contains(info.op))
        << info.name;
  }
}

TEST_P(DerivativeRules, AgreeWithFiniteDifferencesToSecondOrder) {
  for (const RuleCase& rule : rule_cases()) {
    SCOPED_TRACE(rule.name);
    expect_derivatives(rule.f, inputs_of(rule), 2);
  }
}

TEST_P(DerivativeRules, VmapAgreesWithALoop) {
  for (const RuleCase& rule : rule_cases()) {
    SCOPED_TRACE(rule.name);
    expect_vmap(rule.f, inputs_of(rule));
  }
}

TEST_P(DerivativeRules, TiesShareAndKinksGiveZero) {
  EXPECT_THAT(slopes([](const Tensor& x) { return abs(x); }, {-1, 0, 1}), ElementsAre(-1, 0, 1));
  EXPECT_THAT(slopes([](const Tensor& x) { return nn::relu(x); }, {-1, 0, 1}),
              ElementsAre(0, 0, 1));
  EXPECT_THAT(slopes([](const Tensor& x) { return clip(x, 0, 2); }, {-1, 0, 1, 2}),
              ElementsAre(0, 0.5, 1, 0.5));
  EXPECT_THAT(slopes([](const Tensor& x) { return max(x); }, {3, 1, 3}), ElementsAre(0.5, 0, 0.5));
  EXPECT_THAT(slopes([](const Tensor& x) { return hypot(x, 0); }, {0, -2}), ElementsAre(0, -1));
  EXPECT_THAT(slopes([](const Tensor& x) { return pow(x, 0.0) + pow(0.0, x + 1); }, {0, 2}),
              ElementsAre(0, 0));
  EXPECT_TRUE(std::isnan(slopes([](const Tensor& x) { return max(x); }, {1, NAN})[1]));
}

TEST_P(DerivativeRules, ActivationsAreRightFarFromZero) {
  const std::vector<double> far = {-INFINITY, -200, 200, INFINITY};
  const auto sigmoid = [](const Tensor& x) { return nn::sigmoid(x); };
  EXPECT_THAT(slopes(sigmoid, far, f32), ElementsAre(0, 0, 0, 0));
  EXPECT_NEAR(slopes(sigmoid, {200})[0] / std::exp(-200), 1, 1e-12);
  for (const auto activation : {nn::silu, nn::gelu, nn::gelu_tanh}) {
    EXPECT_THAT(slopes([&](const Tensor& x) { return activation(x); }, far, f32),
                ElementsAre(0, 0, 1, 1));
  }
  const auto softplus = [](const Tensor& x) { return logaddexp(x, 0); };
  EXPECT_THAT(slopes(softplus, far, f32), ElementsAre(0, 0, 1, 1));
  EXPECT_EQ(hessian(softplus, zeros({}, f64, device())).item<double>(), 0.25);
}

TEST_P(DerivativeRules, MaskedEntriesOfASoftmaxHaveNoEffect) {
  const std::vector<double> masked = {1000, -INFINITY, 1000};
  EXPECT_THAT(slopes([](const Tensor& x) { return nn::softmax(x)[0]; }, masked),
              ElementsAre(0.25, 0, -0.25));
  EXPECT_THAT(slopes([](const Tensor& x) { return nn::log_softmax(x)[0]; }, masked),
              ElementsAre(0.5, 0, -0.5));
  const auto logsumexp = [](const Tensor& x) { return nn::logsumexp(x); };
  EXPECT_THAT(slopes(logsumexp, masked), ElementsAre(0.5, 0, 0.5));
  EXPECT_THAT(slopes(logsumexp, {-INFINITY, -INFINITY}), ElementsAre(0, 0));
}

TEST_P(DerivativeRules, DiscardedElementsAddNoNan) {
  EXPECT_THAT(slopes([](const Tensor& x) { return sqrt(x[x > 0] * x[0]); }, {4, -1, 0}),
              ElementsAre(1, 0, 0));
  EXPECT_THAT(slopes([](const Tensor& x) { return var(x[!isnan(x)]); }, {1, NAN, 3}),
              ElementsAre(-1, 0, 1));
  const Tensor data = tensor<double>({1, NAN, 3});
  const Tensor is_known = !isnan(data);
  EXPECT_THAT(slopes([&](const Tensor& x) { return mean(square(x[is_known] - data[is_known])); },
                     {2, 2, 2}),
              ElementsAre(1, 0, -1));
  const auto roots = [](Tensor x) {
    const Tensor is_positive = x > 0;
    return x.set(is_positive, sqrt(x[is_positive]));
  };
  EXPECT_THAT(slopes(roots, {4, -1}), ElementsAre(0.25, 1));
  const auto lengths = [](const Tensor& x) {
    const auto combine = [](const Tensors& a, const Tensors& b) {
      return Tensors{sqrt(a[0] * a[0] + b[0] * b[0])};
    };
    return associative_scan(combine, {x})[0];
  };
  EXPECT_THAT(slopes(lengths, {0, 3, 4}), Pointwise(DoubleNear(1e-15), {1.0, 1.6, 0.8}));
}

TEST_P(DerivativeRules, ProductsWithZerosAndSingularMatricesHaveDerivatives) {
  const auto product = [](const Tensor& x) { return prod(x); };
  EXPECT_THAT(slopes(product, {2, 0, 3}), ElementsAre(0, 6, 0));
  EXPECT_THAT(slopes(product, {0, 0, 3}), ElementsAre(0, 0, 0));
  EXPECT_THAT(slopes([](const Tensor& x) { return cumulative_prod(x); }, {2, 0, 3}),
              ElementsAre(1, 8, 0));
  EXPECT_THAT(slopes([](const Tensor& x) { return linalg::det(reshape(x, {2, 2})); }, {1, 2, 3, 6}),
              Pointwise(DoubleNear(1e-12), {6, -3, -2, 1}));
  const auto eigenvalues = [](const Tensor& x) {
    return linalg::eigh(reshape(x, {2, 2})).eigenvalues;
  };
  EXPECT_THAT(slopes(eigenvalues, {1, 0, 0, 1}), ElementsAre(1, 0, 0, 1));
}

TEST_P(DerivativeRules, AHiddenKeyHasNoEffectOnAttentionsGradients) {
  const Tensors x = {real({3, 2}), real({3, 2}), real({3, 2})};
  const Tensor mask =
      tensor<bool>({true, true, false, false, false, false, true, false, false}, {3, 3});
  const auto loss = [&](const Tensors& in) {
    return sum(nn::attention(in[0], in[1], in[2], mask));
  };
  Tensors spoilt = x;
  spoilt[1].set(2, NAN);
  spoilt[2].set(2, INFINITY);
  EXPECT_TRUE(are_close(grad(loss, spoilt), grad(loss, x)));
  spoilt[0].set(1, NAN);
  spoilt[2].set(2, std::numeric_limits<double>::max());
  EXPECT_TRUE(are_close(grad(loss, spoilt), grad(loss, x)));
  const Tensor no_keys = zeros({0, 2}, f64, device());
  EXPECT_TRUE(
      are_close(jvp(OF_X(nn::attention(x[0], no_keys, no_keys)), {x[0]}, {x[0]}).derivatives,
                {zeros_like(x[0])}));
  spoilt[1].set(0, NAN);
  EXPECT_TRUE(std::isnan(grad(loss, spoilt)[0][{0, 0}].item<double>()));
}

TEST_P(DerivativeRules, HalfTypesKeepTheirDTypeAndAddWidely) {
  for (const DType dtype : {f16, bf16, f32}) {
    const Tensor x = input({4, 2}, dtype, 0.5, 1);
    const Tensor rows = zeros({1000}, i32, device());
    const auto f = [&](const Tensors& in) { return mean(tanh(in[0][rows]).astype(f64)); };
    const Tensor gradient = grad(f, {x})[0];
    EXPECT_EQ(gradient.dtype(), dtype);
    EXPECT_TRUE(are_close({gradient}, grad(f, {x.astype(f64)}), 0.005)) << dtype;
    EXPECT_EQ(jvp(OF_X(x[0].astype(f64)), {x}, {x}).derivatives[0].dtype(), f64);
  }
  const auto many_uses = [](const Tensor& x) {
    Tensor total = zeros({}, f32, x.device());
    for (int i = 0; i < 300; ++i) total += x[0].astype(f32);
    return total;
  };
  EXPECT_EQ(slopes(many_uses, {1}, bf16)[0], 300);
  EXPECT_EQ(slopes(many_uses, std::vector<double>(20, 1), bf16)[0], 300);
}

}  // namespace
}  // namespace braze::test
