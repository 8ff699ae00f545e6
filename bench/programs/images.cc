// An edge detector and a fractal. mandelbrot1 follows the problem of that name in NPBench.
#include <algorithm>
#include <cmath>
#include <complex>

#include "bench/programs/programs.h"
#include "bench/slices.h"
#include "braze/control.h"

namespace braze::bench {
namespace {

constexpr int64_t kBlurRadius = 8;
constexpr int64_t kBlurTaps = 2 * kBlurRadius + 1;

// With a deviation of 2.
Values gaussian_weights() {
  return softmax_of(
      tabulate(kBlurTaps, [](int64_t k) { return -std::pow(k - kBlurRadius, 2) / 8; }));
}

// The image is mirrored at its borders.
Tensor correlate(const Tensor& image, const Values& weights, int axis) {
  const auto part = [&](const Tensor& x, Slice range) {
    return axis == 0 ? x[range] : x[{kAll, range}];
  };
  const int64_t radius = std::ssize(weights) / 2;
  const Tensor padded = concat({flip(part(image, slice(none, radius)), axis), image,
                                flip(part(image, slice(-radius, none)), axis)},
                               axis);
  Tensor result = zeros_like(image);
  for (int64_t k = 0; k < std::ssize(weights); ++k) {
    result += weights[k] * part(padded, slice(k, k + image.shape()[axis]));
  }
  return result;
}

// SciPy's gaussian_filter, and then the hypot of its sobel along each axis.
Tensors blur_sobel(const Tensor& image, const Values& gaussian) {
  const Tensor blurred = correlate(correlate(image, gaussian, 0), gaussian, 1);
  const Tensor down = correlate(correlate(blurred, {-1, 0, 1}, 0), {1, 2, 1}, 1);
  const Tensor across = correlate(correlate(blurred, {-1, 0, 1}, 1), {1, 2, 1}, 0);
  return {hypot(across, down)};
}

std::vector<Expected> host_blur_sobel(const HostInput& image, int64_t side) {
  const Values weights = gaussian_weights();
  const auto mirrored = [&](int64_t i) { return std::min(std::max(i, -1 - i), 2 * side - 1 - i); };
  const auto blurred = [&](int64_t row, int64_t column) {
    double total = 0;
    for (int64_t i = 0; i < kBlurTaps; ++i) {
      for (int64_t j = 0; j < kBlurTaps; ++j) {
        total += weights[i] * weights[j] *
                 image[mirrored(mirrored(row) + i - kBlurRadius) * side +
                       mirrored(mirrored(column) + j - kBlurRadius)];
      }
    }
    return total;
  };
  const auto edge = [&](int64_t position) {
    double down = 0;
    double across = 0;
    for (const int i : {-1, 0, 1}) {
      for (const int j : {-1, 0, 1}) {
        const double value = blurred(position / side + i, position % side + j);
        down += i * (2 - std::abs(j)) * value;
        across += j * (2 - std::abs(i)) * value;
      }
    }
    return std::hypot(across, down);
  };
  return {sample_elements(side * side, edge, 9 * kBlurTaps * kBlurTaps)};
}

struct Fractal {
  static constexpr double kLeft = -2.25, kRight = 0.75, kBottom = -1.25, kTop = 1.25;

  int64_t side;
  int64_t iterations;
  Device device;

  [[nodiscard]] Tensor real_axis() const {
    return linspace(kLeft, kRight, side, DType::f64, device);
  }
  [[nodiscard]] Tensor imaginary_axis() const {
    return linspace(kBottom, kTop, side, DType::f64, device)[{kAll, newaxis}];
  }
};

// The state is z, and the last iteration that each point began inside the circle.
void iterate(const Tensor& c_real, const Tensor& c_imaginary, const auto& k, Tensors& state) {
  Tensor& x = state[0];
  Tensor& y = state[1];
  const Tensor inside = hypot(x, y) < 2.0;
  state[2].set(inside, k);
  const Tensor next_x = x * x - y * y + c_real;
  const Tensor next_y = 2.0 * x * y + c_imaginary;
  x = where(inside, next_x, x);
  y = where(inside, next_y, y);
}

// That iteration, or 0 for a point that never left.
Tensors mandelbrot1(const Fractal& fractal, Form form) {
  const Tensor c_real = fractal.real_axis();
  const Tensor c_imaginary = fractal.imaginary_axis();
  Tensors state(2, zeros({fractal.side, fractal.side}, DType::f64, fractal.device));
  state.push_back(zeros_like(state[0], DType::i64));
  if (form == Form::plain) {
    for (int64_t k = 0; k < fractal.iterations; ++k) iterate(c_real, c_imaginary, k, state);
  } else {
    const auto body = [&](const Tensor& k, Tensors next) {
      iterate(c_real, c_imaginary, k, next);
      return next;
    };
    state = fori_loop(0, fractal.iterations, body, state);
  }
  Tensor& count = state[2];
  return {count.set(count == fractal.iterations - 1, 0)};
}

std::vector<Expected> host_mandelbrot1(const Fractal& fractal) {
  const auto spaced = [&](double first, double last, int64_t i) {
    return first + (last - first) / static_cast<double>(fractal.side - 1) * static_cast<double>(i);
  };
  return {sample_elements(fractal.side * fractal.side, [&](int64_t position) {
    const std::complex c(spaced(Fractal::kLeft, Fractal::kRight, position % fractal.side),
                         spaced(Fractal::kBottom, Fractal::kTop, position / fractal.side));
    std::complex<double> z = c;
    for (int k = 0; k < fractal.iterations - 1; ++k, z = z * z + c) {
      if (std::abs(z) >= 2) return k;
    }
    return 0;
  })};
}

}  // namespace

WholeProgram blur_sobel_program(Size size) {
  const int64_t side = pick(size, 8192, 2048, 48);
  const Values gaussian = gaussian_weights();
  return {.plain = {.name = "blur_sobel",
                    .inputs = {{{side, side}, DType::f32, 0, 1}},
                    .compute = [=](const Tensors& in) { return blur_sobel(in[0], gaussian); },
                    .reference = [=](const HostInputs& in) { return host_blur_sobel(in[0], side); },
                    .tolerance = kF32SumTolerance}};
}

WholeProgram mandelbrot1_program(Size size, Device device) {
  const Fractal fractal{pick(size, 1000, 300, 40), pick(size, 200, 200, 30), device};
  return {.plain = {.name = "mandelbrot1",
                    .compute = [=](const Tensors&) { return mandelbrot1(fractal, Form::plain); },
                    .reference = [=](const HostInputs&) { return host_mandelbrot1(fractal); },
                    .tolerance = 0,
                    .arguments = {{"side", fractal.side}, {"iterations", fractal.iterations}}},
          .has_compiled_form = false,
          .explicit_form = [=](const Tensors&) {
            return mandelbrot1(fractal, Form::explicit_control);
          }};
}

}  // namespace braze::bench
