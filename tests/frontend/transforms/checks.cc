#include "tests/frontend/transforms/checks.h"

#include <cmath>
#include <numeric>

namespace braze::test {
namespace {

double inner_product(const Tensors& a, const Tensors& b) {
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const std::vector<double> left = a[i].to_vector<double>();
    total = std::inner_product(left.begin(), left.end(), b[i].to_vector<double>().begin(), total);
  }
  return total;
}

// On the host, where it needs no kernel.
Tensors combined(const Tensors& a, double a_factor, const Tensors& b, double b_factor) {
  Tensors results;
  for (size_t i = 0; i < a.size(); ++i) {
    std::vector<double> values = a[i].to_vector<double>();
    const std::vector<double> others = b[i].to_vector<double>();
    for (size_t k = 0; k < values.size(); ++k)
      values[k] = values[k] * a_factor + others[k] * b_factor;
    results.push_back(asarray(values, a[i].shape(), a[i].device()));
  }
  return results;
}

Tensors evaluated(Tensors tensors) {
  eval(tensors);
  return tensors;
}

}  // namespace

::testing::AssertionResult are_close(const Tensors& actual, const Tensors& expected,
                                     double tolerance) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "the counts differ";
  eval(actual);
  eval(expected);
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i].shape() != expected[i].shape()) {
      return ::testing::AssertionFailure()
             << "tensor " << i << " is " << actual[i].shape() << ", not " << expected[i].shape();
    }
    const std::vector<double> got = actual[i].to_vector<double>();
    const std::vector<double> wanted = expected[i].to_vector<double>();
    double scale = 1;
    for (const double value : wanted) scale = std::max(scale, std::abs(value));
    for (size_t k = 0; k < got.size(); ++k) {
      if (std::isfinite(scale) && std::abs(got[k] - wanted[k]) <= tolerance * scale) continue;
      return ::testing::AssertionFailure()
             << "element " << k << " of tensor " << i << " is " << got[k] << ", not " << wanted[k];
    }
  }
  return ::testing::AssertionSuccess();
}

Tensors TransformTest::like(const Tensors& tensors) {
  Tensors others;
  for (const Tensor& x : tensors) others.push_back(real(x.shape()));
  return others;
}

void TransformTest::expect_derivatives(const TensorFunction& f, const Tensors& x, int order) {
  constexpr double kStep = 1e-6;
  const Tensors tangents = like(x);
  const Tensors above = evaluated(f(combined(x, 1, tangents, kStep)));
  const Tensors below = evaluated(f(combined(x, 1, tangents, -kStep)));
  const Tensors cotangents = like(above);
  const Derived forward = jvp(f, x, tangents);
  const Derived reverse = vjp(f, x, cotangents);
  EXPECT_TRUE(
      are_close(forward.derivatives, combined(above, 0.5 / kStep, below, -0.5 / kStep), 1e-6))
      << "in jvp, with " << order - 1 << " orders to go";
  const double expected = inner_product(forward.derivatives, cotangents);
  EXPECT_NEAR(inner_product(evaluated(reverse.derivatives), tangents), expected,
              1e-10 * std::max(1.0, std::abs(expected)))
      << "in vjp, with " << order - 1 << " orders to go";
  if (order == 1) return;
  expect_derivatives([&](const Tensors& y) { return vjp(f, y, cotangents).derivatives; }, x,
                     order - 1);
}

Tensors TransformTest::by_loop(const TensorFunction& f, const Tensors& x,
                               const std::vector<std::optional<int>>& axes) {
  std::vector<Tensors> columns;
  for (int64_t example = 0, count = 1; example < count; ++example) {
    Tensors inputs = x;
    for (size_t i = 0; i < x.size(); ++i) {
      const std::optional<int> axis = axes.empty() ? 0 : axes[i];
      if (!axis) continue;
      count = x[i].shape()[*axis];
      inputs[i] = moveaxis(x[i], *axis, 0)[example];
    }
    const Tensors outputs = evaluated(f(evaluated(inputs)));
    columns.resize(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) columns[i].push_back(outputs[i]);
  }
  Tensors stacked;
  for (const Tensors& column : columns) stacked.push_back(stack(column));
  return stacked;
}

void TransformTest::expect_vmap(const TensorFunction& f, const Tensors& x) {
  const Tensors others = combined(x, 1, like(x), 0.05);
  for (int pattern = 0; pattern < (x.size() > 1 ? 3 : 1); ++pattern) {
    Tensors inputs = x;
    std::vector<std::optional<int>> axes(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      if (pattern > 0 && i != (pattern == 1 ? 0 : x.size() - 1)) continue;
      inputs[i] = stack({x[i], others[i]});
      axes[i] = 0;
    }
    eval(inputs);
    EXPECT_TRUE(are_close(vmap(f, inputs, axes), by_loop(f, inputs, axes)))
        << "pattern " << pattern;
  }
}

}  // namespace braze::test
