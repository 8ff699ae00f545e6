#include "tests/numpy/edge_cases.h"

#include <cmath>

namespace {

using namespace braze;
using namespace dtypes;

class EdgeCases {
 public:
  EdgeCases(const Tensor& first, const Tensor& second)
      : x(first), y(second), is_float_(isdtype(x.dtype(), "real floating")) {}

  NamedTensors run() && {
    statistics();
    views();
    if (x.size() > 0) of_some_elements();
    if (is_float_) special_functions();
    if (is_float_ && x.size() > 0) layers();
    if (x.dtype() == f64) matrices();
    return std::move(results_);
  }

 private:
  void statistics() {
    CASE("np.histogram(x, 7, (-1, 2))[0]", histogram(x, 7, -1, 2));
    CASE("np.histogram(x, 3, (1, 1))[0]", histogram(x, 3, 1, 1));
    CASE("binned_sum(x, 4, (-2, 2), y.astype('f8'))", histogram(x, 4, -2, 2, y.astype(f64)));
    CASE("np.median(x)", median(x));
    CASE("np.median(x, 1, keepdims=True)", median(x, 1, keepdims));
    CASE("np.nansum(x, 0)", nansum(x, 0));
    CASE("np.nanmean(x, 1)", nanmean(x, 1));
    CASE("np.nanvar(x, 1)", nanvar(x, 1));
    CASE("np.nanstd(x, 1, ddof=1)", nanstd(x, 1, {}, 1));
    CASE("np.maximum.accumulate(x, 1)", cumulative_max(x, 1));
    CASE("np.minimum.accumulate(x)", cumulative_min(x));
    CASE("np.fmod(x, y)", fmod(x, y));
    CASE("np.nan_to_num(x)", nan_to_num(x));
    CASE("np.nan_to_num(x, nan=1, posinf=2, neginf=3)", nan_to_num(x, 1, 2, 3));
    CASE("np.interp(x, [-1, 0, 0, 1.5], [3, 1, -2, 5])",
         interp(x, asarray({-1., 0., 0., 1.5}), asarray({3., 1., -2., 5.})));
    CASE("applied(np.multiply, np.full(2, 3, x.dtype), (y > 0) * 1, x % 2 + 1)",
         scatter_prod(full({2}, 3, x.dtype()), {(y > 0) * 1}, x % 2 + 1));
  }

  void views() {
    CASE("np.diag(x, 1)", diag(x, 1));
    CASE("np.diag(x.ravel()[:3], -2)", diag(reshape(x, {x.size()})[slice(0, 3)], -2));
    CASE("np.linalg.diagonal(np.stack([x, y]), offset=-1)", linalg::diagonal(stack({x, y}), -1));
    CASE("np.sum(np.diag(x))", linalg::trace(x));
  }

  void of_some_elements() {
    CASE("np.quantile(y.astype('f8'), [[0, 0.3], [0.9, 1]], 1)",
         quantile(y.astype(f64), asarray({{0., 0.3}, {0.9, 1.}}), 1));
    CASE("np.histogram(y.astype('f8'), 5)[0]", histogram(y.astype(f64), 5, min(y), max(y)));
    CASE("np.nanmax(x, 0)", nanmax(x, 0));
    CASE("np.nanmin(x, 1)", nanmin(x, 1));
    CASE("np.cov(x)", cov(x.astype(f64)));
    CASE("np.pad(x, ((2, 1), (0, 9)), 'edge')", pad(x, {{2, 1}, {0, 9}}, PadMode::edge));
    CASE("np.pad(x, ((4, 11), (6, 2)), 'reflect')", pad(x, {{4, 11}, {6, 2}}, PadMode::reflect));
    CASE("np.pad(x, ((5, 2), (16, 7)), 'symmetric')",
         pad(x, {{5, 2}, {16, 7}}, PadMode::symmetric));
    CASE("np.pad(x, ((3, 12), (8, 7)), 'wrap')", pad(x, {{3, 12}, {8, 7}}, PadMode::wrap));
    CASE("windows(np.tile(x, (3, 4)), (4, 2), (1, 0))[::3, ::2]",
         sliding_window(tile(x, {3, 4}), {4, 2}, {1, 0}, {2, 3}));
    CASE("np.linalg.cross(np.tile(x, 3)[:, :3], np.tile(y, 3)[0, :3])",
         linalg::cross(tile(x, {3})[{slice(), slice(0, 3)}], tile(y, {3})[{0, slice(0, 3)}]));
  }

  void special_functions() {
    CASE("np.exp2(x)", exp2(x));
    CASE("np.cbrt(x)", cbrt(x));
    CASE("exactly(scipy.special.erfc, x)", erfc(x));
    CASE("exactly(scipy.special.erfinv, x)", erfinv(x));
    CASE("abs(exactly(scipy.special.gammaln, x * 8))", abs(lgamma(x * 8)));
    CASE("exactly(scipy.special.gammaln, y + 1)", lgamma(y + 1));
    CASE("exactly(scipy.special.digamma, x)", digamma(x));
    CASE("exactly(scipy.special.i0, y * 4)", i0(y * 4));
  }

  void layers() {
    const Tensor image = tile(x, {2, 4, 3, 3});
    const Tensor taps = reshape(tile(reshape(y, {-1}), {144})[slice(0, 144)], {12, 2, 3, 2});
    results_["image\nimage"] = image;
    results_["taps\ntaps"] = taps;
    CASE("conv(image, taps, (2, 1), (1, 2), (1, 2), 2)",
         nn::conv(image, taps,
                  {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2}));
    CASE("conv(image, taps[:4, :1], (1, 2), (1, 1), (1, 1), 4)",
         nn::conv(image, taps[{slice(0, 4), slice(0, 1)}],
                  {.stride = {1, 2}, .padding = {1}, .groups = 4}));
    CASE("windows(image, (2, 2), (2, 3))[:, :, ::2, ::2].max((4, 5))", nn::max_pool(image, {2}));
    CASE("windows(np.pad(image, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 2), (2, 3)).mean((4, 5))",
         nn::avg_pool(image, {3, 2}, {.stride = {1}, .padding = {1}}));
  }

  void matrices() {
    const int64_t n = x.shape()[0];
    const Tensor m = matmul(y, y.T()) + 9 * eye(n, f64) + triu(ones({n, n}, f64), 1);
    const Tensor swapped = flip(m, 0);
    results_["m\nm"] = m;
    CASE("scipy.linalg.solve_triangular(m, y, lower=True)",
         linalg::solve_triangular(m, y, linalg::Triangle::lower));
    CASE("scipy.linalg.solve_triangular(m, y[:, 0])",
         linalg::solve_triangular(m, y[{slice(), 0}], linalg::Triangle::upper));
    CASE("scipy.linalg.cho_solve((m, True), y)", linalg::cholesky_solve(m, y));
    CASE("scipy.linalg.lu_factor(m[::-1])[0]", linalg::lu_factor(swapped).factors);
    CASE("scipy.linalg.lu_factor(m[::-1])[1].astype('i4')", linalg::lu_factor(swapped).pivots);
    CASE("np.linalg.solve(m[::-1], y)", linalg::lu_solve(linalg::lu_factor(swapped), y));
    CASE("np.linalg.slogdet(-m[::-1]).sign", linalg::slogdet(-swapped).sign);
    CASE("np.linalg.slogdet(m).logabsdet", linalg::slogdet(m).logabsdet);
    CASE("np.linalg.svdvals(y)", linalg::svdvals(y));
    CASE("np.linalg.eigvalsh(m)", linalg::eigvalsh(m));
    CASE("np.linalg.matrix_power(m, -3)", linalg::matrix_power(m, -3));
    CASE("np.linalg.pinv(np.tile(m, 2))", linalg::pinv(tile(m, {2})));
    CASE("np.linalg.lstsq(np.tile(m, (2, 1)), np.tile(y, (2, 1)))[0]",
         linalg::lstsq(tile(m, {2, 1}), tile(y, {2, 1})));
    CASE("np.linalg.lstsq(np.tile(m, (3, 2)), np.tile(y, (3, 1)))[0]",
         linalg::lstsq(tile(m, {3, 2}), tile(y, {3, 1})));
    CASE("np.linalg.lstsq(np.tile(m, 2), y[:, 0])[0]",
         linalg::lstsq(tile(m, {2}), y[{slice(), 0}]));
    CASE("np.linalg.vector_norm(x)", linalg::vector_norm(x));
    CASE("np.linalg.matrix_norm(x, keepdims=True)",
         linalg::matrix_norm(x, linalg::MatrixNorm::frobenius, keepdims));
    if (n == 0) return;
    CASE("np.linalg.matrix_rank(np.tile(m, (2, 2)))", linalg::matrix_rank(tile(m, {2, 2})));
    CASE(
        "np.stack([np.linalg.vector_norm(x, axis=1, ord=p) for p in (0, 1, 3, -2, -np.inf)])",
        each({0, 1, 3, -2, -INFINITY}, [&](double p) { return linalg::vector_norm(x, 1, {}, p); }));
    CASE("np.stack([np.linalg.matrix_norm(m, ord=p) for p in (1, -1, 2, -2, np.inf, -np.inf)])",
         each({1, -1, 2, -2, INFINITY, -INFINITY},
              [&](double p) { return linalg::matrix_norm(m, p); }));
    CASE("np.linalg.matrix_norm(y, ord='nuc')",
         linalg::matrix_norm(y, linalg::MatrixNorm::nuclear));
  }

  static Tensor each(std::initializer_list<double> orders, const std::function<Tensor(double)>& f) {
    Tensors norms;
    for (const double order : orders) norms.push_back(f(order));
    return stack(norms);
  }

  // NOLINTNEXTLINE(readability-identifier-naming): as the Python has them.
  Tensor x, y;
  bool is_float_;
  NamedTensors results_;
};

}  // namespace

NamedTensors edge_cases(const Tensor& x, const Tensor& y) { return EdgeCases(x, y).run(); }
