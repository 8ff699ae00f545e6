#include "bench/science.h"

#include <algorithm>
#include <utility>

#include "oneapi/tbb/blocked_range.h"
#include "oneapi/tbb/parallel_for.h"

namespace braze::bench {
namespace {

class Grid {
 public:
  Grid(const HostInput& input, int64_t rows, int64_t columns)
      : columns_(columns), values_(input.first(rows * columns)) {}

  double* operator[](int64_t row) { return &values_[row * columns_]; }
  const double* operator[](int64_t row) const { return &values_[row * columns_]; }

  [[nodiscard]] Expected sample() const { return sample_values(values_); }

 private:
  int64_t columns_;
  Values values_;
};

// Visits the points from (first, first) to before (rows, columns), on many threads if they are
// many.
template <class Visit>
void for_points(int64_t first, int64_t rows, int64_t columns, const Visit& visit) {
  constexpr int64_t kPointsForAThread = 1 << 14;
  const tbb::blocked_range<int64_t> all(first, rows, 1 + kPointsForAThread / columns);
  tbb::parallel_for(all, [&](const tbb::blocked_range<int64_t>& part) {
    for (int64_t i = part.begin(); i < part.end(); ++i) {
      for (int64_t j = first; j < columns; ++j) visit(i, j);
    }
  });
}

double around(const Grid& f, int64_t i, int64_t j) {
  return f[i][j - 1] + f[i][j + 1] + f[i - 1][j] + f[i + 1][j];
}

void solve_pressure(Grid& p, const Grid& u, const Grid& v, const Cavity& cavity) {
  const int64_t last = cavity.side - 1;
  const double h = cavity.spacing();
  Grid laplacian = p;
  for_points(1, last, last, [&](int64_t i, int64_t j) {
    const double ux = (u[i][j + 1] - u[i][j - 1]) / (2 * h);
    const double uy = (u[i + 1][j] - u[i - 1][j]) / (2 * h);
    const double vx = (v[i][j + 1] - v[i][j - 1]) / (2 * h);
    const double vy = (v[i + 1][j] - v[i - 1][j]) / (2 * h);
    laplacian[i][j] = (ux + vy) / cavity.time_step() - ux * ux - 2 * uy * vx - vy * vy;
  });
  for (int64_t iteration = 0; iteration < cavity.pressure_iterations; ++iteration) {
    const Grid old = p;
    for_points(1, last, last, [&](int64_t i, int64_t j) {
      p[i][j] = (around(old, i, j) - h * h * laplacian[i][j]) / 4;
    });
    for (int64_t i = 1; i < last; ++i) {
      p[i][0] = p[i][1];
      p[i][last] = p[i][last - 1];
    }
    std::copy_n(p[1], cavity.side, p[0]);
    std::fill_n(p[last], cavity.side, 0);
  }
}

}  // namespace

std::vector<Expected> host_jacobi(const HostInputs& in, int64_t side, int64_t steps) {
  Grid a(in[0], side, side);
  Grid next = a;
  for (int64_t step = 0; step < steps; ++step) {
    for_points(1, side - 1, side - 1,
               [&](int64_t i, int64_t j) { next[i][j] = 0.2 * (a[i][j] + around(a, i, j)); });
    std::swap(a, next);
  }
  return {a.sample()};
}

std::vector<Expected> host_fdtd(const HostInputs& in, const Shape& shape, int64_t steps) {
  const int64_t rows = shape[0];
  const int64_t columns = shape[1];
  Grid ex(in[0], rows, columns);
  Grid ey(in[1], rows, columns);
  Grid hz(in[2], rows, columns);
  for (int64_t step = 0; step < steps; ++step) {
    for_points(0, rows, columns, [&](int64_t i, int64_t j) {
      ey[i][j] = i == 0 ? in[3][step] : ey[i][j] - 0.5 * (hz[i][j] - hz[i - 1][j]);
      if (j > 0) ex[i][j] -= 0.5 * (hz[i][j] - hz[i][j - 1]);
    });
    for_points(0, rows - 1, columns - 1, [&](int64_t i, int64_t j) {
      hz[i][j] -= 0.7 * (ex[i][j + 1] - ex[i][j] + ey[i + 1][j] - ey[i][j]);
    });
  }
  return {ex.sample(), ey.sample(), hz.sample()};
}

std::vector<Expected> host_cavity_flow(const HostInputs& in, const Cavity& cavity) {
  const int64_t last = cavity.side - 1;
  const double h = cavity.spacing();
  Grid u(in[0], cavity.side, cavity.side);
  Grid v(in[1], cavity.side, cavity.side);
  Grid p(in[2], cavity.side, cavity.side);
  for (int64_t step = 0; step < cavity.steps; ++step) {
    solve_pressure(p, u, v, cavity);
    const Grid old_u = u;
    const Grid old_v = v;
    for_points(1, last, last, [&](int64_t i, int64_t j) {
      const auto rate = [&](const Grid& f, double pressure_difference) {
        return Cavity::kViscosity * (around(f, i, j) - 4 * f[i][j]) / (h * h) -
               old_u[i][j] * (f[i][j] - f[i][j - 1]) / h -
               old_v[i][j] * (f[i][j] - f[i - 1][j]) / h - pressure_difference / (2 * h);
      };
      u[i][j] += cavity.time_step() * rate(old_u, p[i][j + 1] - p[i][j - 1]);
      v[i][j] += cavity.time_step() * rate(old_v, p[i + 1][j] - p[i - 1][j]);
    });
    std::fill_n(u[last], cavity.side, 1);
  }
  return {u.sample(), v.sample(), p.sample()};
}

std::vector<Expected> host_floyd_warshall(const HostInputs& in, int64_t side) {
  Grid distance(in[0], side, side);
  for (int64_t k = 0; k < side; ++k) {
    // No distance is negative, so neither row k nor column k is written in this round.
    for_points(0, side, side, [&](int64_t i, int64_t j) {
      const double through = distance[i][k] + distance[k][j];
      if (through < distance[i][j]) distance[i][j] = through;
    });
  }
  return {distance.sample()};
}

}  // namespace braze::bench
