// Two kernels of a weather model, which follow NPBench's hdiff and vadv. The last axis is height.
#include "bench/programs/programs.h"
#include "bench/slices.h"
#include "braze/control.h"

namespace braze::bench {
namespace {

Tensor limited(const Tensor& flux, const Tensor& slope) { return where(flux * slope > 0, 0, flux); }

// Horizontal diffusion of fourth order. `f` has a halo of two points.
Tensors hdiff(const Tensor& f, const Tensor& coefficient) {
  const Slice inner(2, -2);
  const Slice behind(1, -2);
  const Slice ahead(2, -1);
  const Tensor laplacian = 4.0 * f[{kIn, kIn}] - (f[{kAfter, kIn}] + f[{kBefore, kIn}] +
                                                  f[{kIn, kAfter}] + f[{kIn, kBefore}]);
  const Tensor flux_x = limited(laplacian[{kSecond, kIn}] - laplacian[{kFirst, kIn}],
                                f[{ahead, inner}] - f[{behind, inner}]);
  const Tensor flux_y = limited(laplacian[{kIn, kSecond}] - laplacian[{kIn, kFirst}],
                                f[{inner, ahead}] - f[{inner, behind}]);
  return {f[{inner, inner}] - coefficient * (flux_x[kSecond] - flux_x[kFirst] +
                                             flux_y[{kAll, kSecond}] - flux_y[{kAll, kFirst}])};
}

std::vector<Expected> host_hdiff(const HostInputs& in, const Shape& shape) {
  const HostInput& f = in[0];
  const int64_t y = shape[2];  // the strides of f
  const int64_t x = (shape[1] + 4) * y;
  const auto laplacian = [&](int64_t at) {
    return 4 * f[at] - f[at + x] - f[at - x] - f[at + y] - f[at - y];
  };
  const auto flux = [&](int64_t from, int64_t to) {
    const double difference = laplacian(to) - laplacian(from);
    return difference * (f[to] - f[from]) > 0 ? 0 : difference;
  };
  return {sample_elements(element_count(shape), [&](int64_t position) {
    const int64_t plane = shape[1] * y;
    const int64_t at = (position / plane + 2) * x + 2 * y + position % plane;
    return f[at] - in[1][position] *
                       (flux(at, at + x) - flux(at - x, at) + flux(at, at + y) - flux(at - y, at));
  })};
}

// NPBench has 3/20, which makes the system ill-conditioned.
constexpr double kInverseTimeStep = 3;

struct Wind {
  explicit Wind(const Tensors& in)
      : stage_tendency(in[0]), u_stage(in[1]), w(in[2]), u(in[3]), tendency(in[4]) {}
  Tensor stage_tendency, u_stage, w, u, tendency;
};

Tensor level(const Tensor& field, const auto& k) { return field[{kAll, kAll, k}]; }

// Two ways to run `step(k, a, b)` for each k from `begin` up to `end`. It changes `a` and `b`.
constexpr auto kPlainLoop = [](int64_t begin, int64_t end, auto step, Tensor& a, Tensor& b) {
  for (int64_t k = begin; k < end; ++k) step(k, a, b);
};
constexpr auto kExplicitLoop = [](int64_t begin, int64_t end, auto step, Tensor& a, Tensor& b) {
  const auto body = [&](const Tensor& k, Tensors state) {
    step(k, state[0], state[1]);
    return state;
  };
  const Tensors last = fori_loop(begin, end, body, {a, b});
  a = last[0];
  b = last[1];
};

// Vertical advection: the Thomas algorithm solves a tridiagonal system in each column.
Tensors vadv(const Wind& wind, auto loop) {
  const int64_t top = wind.u.shape()[2] - 1;
  const auto w = [&](const auto& k) {
    return wind.w[{kSecond, kAll, k}] + wind.w[{kFirst, kAll, k}];
  };
  const auto forcing = [&](const auto& k) {
    return kInverseTimeStep * level(wind.u, k) + level(wind.tendency, k) +
           level(wind.stage_tendency, k);
  };
  const auto change = [&](const auto& from, const auto& to) {
    return level(wind.u_stage, to) - level(wind.u_stage, from);
  };
  Tensor c = zeros_like(wind.u);
  Tensor d = zeros_like(wind.u);
  {
    const Tensor above = 0.25 * w(1) * 0.5;
    const Tensor scale = 1.0 / (kInverseTimeStep - above);
    c.set({kAll, kAll, 0}, above * scale);
    d.set({kAll, kAll, 0}, (forcing(0) + -above * change(0, 1)) * scale);
  }
  const auto eliminate = [&](const auto& k, Tensor& upper, Tensor& right) {
    const Tensor below = -0.25 * w(k) * 0.5;
    const Tensor above = 0.25 * w(k + 1) * 0.5;
    upper.set({kAll, kAll, k}, above);
    const Tensor diagonal = kInverseTimeStep - below - level(upper, k);
    right.set({kAll, kAll, k}, forcing(k) + (-below * change(k, k - 1) - above * change(k, k + 1)));
    const Tensor scale = 1.0 / (diagonal - level(upper, k - 1) * below);
    upper.set({kAll, kAll, k}, level(upper, k) * scale);
    right.set({kAll, kAll, k}, (level(right, k) - level(right, k - 1) * below) * scale);
  };
  loop(1, top, eliminate, c, d);
  {
    const Tensor below = -0.25 * w(top) * 0.5;
    const Tensor scale = 1.0 / (kInverseTimeStep - below - level(c, top - 1) * below);
    d.set({kAll, kAll, top},
          (forcing(top) + -below * change(top, top - 1) - level(d, top - 1) * below) * scale);
  }

  Tensor result = wind.stage_tendency;
  Tensor solution = level(d, top);
  result.set({kAll, kAll, top}, kInverseTimeStep * (solution - level(wind.u, top)));
  const auto substitute = [&](const auto& depth, Tensor& x, Tensor& tendency) {
    const auto k = top - depth;
    x = level(d, k) - level(c, k) * x;
    tendency.set({kAll, kAll, k}, kInverseTimeStep * (x - level(wind.u, k)));
  };
  loop(1, top + 1, substitute, solution, result);
  return {result};
}

// Gaussian elimination in the column that starts at `first`.
Values host_vadv(const HostInputs& in, const Shape& shape, int64_t first) {
  const int64_t levels = shape[2];
  Values diagonal(levels, kInverseTimeStep);
  Values right = tabulate(levels, [&](int64_t k) {
    return kInverseTimeStep * in[3][first + k] + in[4][first + k] + in[0][first + k];
  });
  // Row k has -coupling[k] to the left of its diagonal, and row k - 1 has coupling[k] to the right.
  Values coupling(levels);
  for (int64_t k = 1; k < levels; ++k) {
    coupling[k] = (in[2][first + k] + in[2][first + k + shape[1] * levels]) / 8;
    const double advected = coupling[k] * (in[1][first + k] - in[1][first + k - 1]);
    diagonal[k - 1] -= coupling[k];
    diagonal[k] += coupling[k];
    right[k - 1] -= advected;
    right[k] -= advected;
  }
  for (int64_t k = 1; k < levels; ++k) {
    diagonal[k] += coupling[k] * coupling[k] / diagonal[k - 1];
    right[k] += coupling[k] * right[k - 1] / diagonal[k - 1];
  }
  for (int64_t k = levels - 1; k > 0; --k) right[k - 1] -= coupling[k] * right[k] / diagonal[k];
  return tabulate(levels, [&](int64_t k) {
    return kInverseTimeStep * (right[k] / diagonal[k] - in[3][first + k]);
  });
}

Shape atmosphere(Size size) {
  return {pick(size, 256, 96, 12), pick(size, 256, 96, 10), pick(size, 160, 160, 16)};
}

}  // namespace

WholeProgram hdiff_program(Size size) {
  const Shape shape = atmosphere(size);
  return {.plain = {.name = "hdiff",
                    .inputs = {unit_f64({shape[0] + 4, shape[1] + 4, shape[2]}), unit_f64(shape)},
                    .compute = [](const Tensors& in) { return hdiff(in[0], in[1]); },
                    .reference = [=](const HostInputs& in) { return host_hdiff(in, shape); },
                    .tolerance = kF64Tolerance}};
}

WholeProgram vadv_program(Size size) {
  const Shape shape = atmosphere(size);
  const InputSpec field = unit_f64(shape);
  const InputSpec staggered = unit_f64({shape[0] + 1, shape[1], shape[2]});
  const auto reference = [=](const HostInputs& in) {
    return std::vector{sample_lines({shape[0] * shape[1], shape[2]}, [&](int64_t column) {
      return host_vadv(in, shape, column * shape[2]);
    })};
  };
  return {.plain = {.name = "vadv",
                    .inputs = {field, field, staggered, field, field},
                    .compute = [](const Tensors& in) { return vadv(Wind(in), kPlainLoop); },
                    .reference = reference,
                    .tolerance = kF64Tolerance},
          .explicit_form = [](const Tensors& in) { return vadv(Wind(in), kExplicitLoop); }};
}

}  // namespace braze::bench
