// Solves Poisson's equation on the unit square by conjugate gradients, once with a stencil and once
// with a sparse matrix. It is a plain loop, which reads its residual in each iteration.
#include <braze/sparse.h>

#include <cmath>

#include "example.h"

namespace {

using namespace braze;
using namespace example;

constexpr double kTolerance = 1e-9;  // of the residual, relative to the right-hand side

// The five-point form of -(u_xx + u_yy), where u is zero beyond the grid.
Tensor minus_laplacian(const Tensor& u) {
  const double h = 1 / static_cast<double>(u.shape()[0] + 1);
  const Slice in(1, -1), before(none, -2), after(2, none);
  const Tensor p = pad(u, {{1, 1}});
  return (4 * u - p[{before, in}] - p[{after, in}] - p[{in, before}] - p[{in, after}]) / (h * h);
}

// The same, for the points of a grid in row-major order.
sparse::Csr laplacian_matrix(int64_t side, Device device) {
  const Tensor point = arange(side * side, DType::i64, device)[{slice(), newaxis}];
  const Tensor down = asarray({0, -1, 1, 0, 0}, device);
  const Tensor right = asarray({0, 0, 0, -1, 1}, device);
  const Tensor row = floor_divide(point, side) + down;
  const Tensor column = point % side + right;
  const Tensor inside = minimum(row, column) >= 0 && maximum(row, column) < side;
  const Tensor weights = asarray({4., -1., -1., -1., -1.}, device) * ((side + 1) * (side + 1));
  const Tensors entries = broadcast_arrays({point, row * side + column, weights});
  return sparse::from_coo(entries[0][inside], entries[1][inside], entries[2][inside],
                          {side * side, side * side});
}

struct Solution {
  Tensor u;
  int64_t iterations = 0;
};

// `times` multiplies by a symmetric, positive definite matrix.
Solution solve(const std::function<Tensor(const Tensor&)>& times, const Tensor& f) {
  Solution solution{zeros_like(f)};
  Tensor residual = f;
  Tensor direction = f;
  Tensor squares = sum(f * f);
  const double enough = kTolerance * kTolerance * squares.item<double>();
  while (squares.item<double>() > enough && solution.iterations < f.size()) {
    const Tensor product = times(direction);
    const Tensor step = squares / sum(direction * product);
    solution.u += step * direction;
    residual -= step * product;
    const Tensor next = sum(residual * residual);
    direction = residual + next / squares * direction;
    squares = next;
    ++solution.iterations;
  }
  return solution;
}

double norm(const Tensor& x) { return std::sqrt(sum(x * x).item<double>()); }

// Solves a problem whose answer is known, on a grid of so many cells a side.
double largest_error(int64_t cells, Device device) {
  const Tensor x = linspace(0, 1, cells + 1, DType::f64, device)[slice(1, -1)];
  const Tensor y = x[{slice(), newaxis}];
  const Tensor exact = x * (1 - x) * y * (1 - y) * exp(x + y);
  const Tensor f = (2 * x * y * (3 - x - y - x * y) * exp(x + y)).eval();

  Solution solution;
  const double time = milliseconds(device, [&] { solution = solve(minus_laplacian, f); });
  require(norm(f - minus_laplacian(solution.u)) < 2 * kTolerance * norm(f), "it solves the system");
  const auto error = max(abs(solution.u - exact)).item<double>();
  std::cout << cells << " cells a side: " << solution.iterations << " iterations in "
            << std::lround(time) << " ms, and the largest error is " << error << "\n";

  const sparse::Csr matrix = laplacian_matrix(cells - 1, device);
  const auto times_matrix = [&](const Tensor& v) { return sparse::matmul(matrix, v); };
  Solution other;
  const double sparse_time =
      milliseconds(device, [&] { other = solve(times_matrix, reshape(f, {-1})); });
  require(allclose(other.u, reshape(solution.u, {-1}), 0, error / 100),
          "the matrix gives the same");
  std::cout << "  with a sparse matrix: " << other.iterations << " iterations in "
            << std::lround(sparse_time) << " ms\n";
  return error;
}

void conjugate_gradients(const Options& options) {
  const int64_t cells = options.size(512, 48);
  const double coarse = largest_error(cells, options.device);
  const double fine = largest_error(2 * cells, options.device);
  require(std::abs(coarse / fine - 4) < 0.05, "half the spacing gives a quarter of the error");
}

}  // namespace

int main(int argc, char** argv) { return run(argc, argv, conjugate_gradients); }
