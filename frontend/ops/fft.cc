#include "braze/fft.h"

#include <cmath>

#include "braze/braze.h"
#include "frontend/ops/fft.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;
using ir::FftKind;

Tensor frontend::trace_fft(const Tensor& x, FftKind kind, int axis, int64_t n) {
  ir::Dims shape = dims(x.shape());
  shape[axis] = kind == FftKind::kOfReals ? n / 2 + 1 : n;
  return trace(ir::Op::kFft, (kind == FftKind::kToReals ? part_dtype : complex_dtype)(x.dtype()),
               make_shape(shape), {x}, {axis, static_cast<int64_t>(kind)});
}

namespace fft {
namespace {

// Bluestein's algorithm squares positions.
constexpr int64_t kLongestSignal = int64_t{1} << 30;

struct SignalAxis {
  int axis;
  std::optional<int64_t> length;
};

std::vector<SignalAxis> one_axis(const Input& x, std::optional<Int> n, int axis) {
  return {{normalize_axis(axis, x.tensor()), n ? std::optional(n->value) : std::nullopt}};
}

std::vector<SignalAxis> several_axes(const Input& x, const Axes& axes,
                                     const std::optional<Shape>& lengths) {
  ir::Dims listed = normalize_axes(axes, x.tensor());
  if (lengths && Access::listed(axes) == nullptr && lengths->size() < listed.size())
    listed.erase(listed.begin(), listed.end() - lengths->size());
  if (lengths && lengths->size() != listed.size())
    fail("there are ", lengths->size(), " lengths for ", listed.size(), " axes of ",
         describe(x.tensor()));
  std::vector<SignalAxis> result;
  for (size_t i = 0; i < listed.size(); ++i) {
    result.push_back({static_cast<int>(listed[i])});
    if (lengths && (*lengths)[i] != -1) result.back().length = (*lengths)[i];
  }
  return result;
}

Tensor with_extent(const Tensor& x, int axis, int64_t extent) {
  if (extent <= x.shape()[axis]) return along_axis(x, axis, slice(0, extent));
  std::vector<std::pair<int64_t, int64_t>> widths(x.ndim());
  widths[axis].second = extent - x.shape()[axis];
  return pad(x, widths);
}

// Only the last of the axes has the real transform, if `kind` is one.
Tensor transformed(const Tensor& given, FftKind kind, std::vector<SignalAxis> axes, Norm norm) {
  if (norm != Norm::backward && norm != Norm::ortho && norm != Norm::forward)
    fail("there is no norm numbered ", static_cast<int>(norm));
  const bool is_inverse = kind == FftKind::kInverse || kind == FftKind::kToReals;
  const FftKind plain = is_inverse ? FftKind::kInverse : FftKind::kForward;
  if (kind != plain && axes.empty()) fail("needs an axis of ", describe(given));
  if (kind == FftKind::kOfReals && is_complex(given.dtype()))
    fail("needs real numbers, not ", describe(given));
  const DType dtype = complex_dtype(as_float(given.dtype()));
  Tensor x = cast(given, kind == FftKind::kOfReals ? part_dtype(dtype) : dtype);
  const int last = axes.empty() ? 0 : axes.back().axis;
  if (!is_inverse) std::ranges::reverse(axes);
  double count = 1;
  const auto scaled = [&](const Tensor& y) {
    if (norm == Norm::ortho) return y * (1 / std::sqrt(count));
    return (norm == Norm::backward) == is_inverse ? y * (1 / count) : y;
  };
  for (const auto& [axis, length] : axes) {
    const FftKind own = axis == last ? kind : plain;
    const int64_t extent = x.shape()[axis];
    const int64_t n = length.value_or(own == FftKind::kToReals ? 2 * (extent - 1) : extent);
    if (n < 1 || n > kLongestSignal)
      fail("a signal has 1 to 2^30 elements, not ", n, ", along axis ", axis, " of ",
           describe(given));
    count *= static_cast<double>(n);
    // The reals are computed as pairs. With nothing after them, their last kernel stores them so.
    if (own == FftKind::kToReals)
      return trace_fft(scaled(with_extent(x, axis, n / 2 + 1)), own, axis, n);
    x = trace_fft(with_extent(x, axis, n), own, axis, n);
  }
  return scaled(x);
}

Norm other_direction(Norm norm) {
  return norm == Norm::backward ? Norm::forward : norm == Norm::forward ? Norm::backward : norm;
}

Tensor frequencies(const Tensor& cycles, Int n, double spacing, std::optional<DType> dtype) {
  if (dtype && !is_float(*dtype)) fail("needs a float dtype, not ", describe(*dtype));
  return cast(cast(cycles, DType::f64) * (1 / (static_cast<double>(n.value) * spacing)),
              dtype.value_or(default_float()));
}

int64_t checked_length(Int n) {
  if (n.value < 1) fail("a signal has at least one element, not ", n.value);
  return n.value;
}

Tensor shifted(const Tensor& given, const Axes& axes, int direction) {
  Tensor x = given;
  for (const int64_t axis : normalize_axes(axes, x))
    x = roll(x, direction * (x.shape()[axis] / 2), static_cast<int>(axis));
  return x;
}

}  // namespace

Tensor fft(Input x, std::optional<Int> n, int axis, Norm norm) {
  const Call call("fft", x.location());
  return transformed(x.tensor(), FftKind::kForward, one_axis(x, n, axis), norm);
}

Tensor fftn(Input x, const Axes& axes, const std::optional<Shape>& lengths, Norm norm) {
  const Call call("fftn", x.location());
  return transformed(x.tensor(), FftKind::kForward, several_axes(x, axes, lengths), norm);
}

Tensor ifft(Input x, std::optional<Int> n, int axis, Norm norm) {
  const Call call("ifft", x.location());
  return transformed(x.tensor(), FftKind::kInverse, one_axis(x, n, axis), norm);
}

Tensor ifftn(Input x, const Axes& axes, const std::optional<Shape>& lengths, Norm norm) {
  const Call call("ifftn", x.location());
  return transformed(x.tensor(), FftKind::kInverse, several_axes(x, axes, lengths), norm);
}

Tensor rfft(Input x, std::optional<Int> n, int axis, Norm norm) {
  const Call call("rfft", x.location());
  return transformed(x.tensor(), FftKind::kOfReals, one_axis(x, n, axis), norm);
}

Tensor rfftn(Input x, const Axes& axes, const std::optional<Shape>& lengths, Norm norm) {
  const Call call("rfftn", x.location());
  return transformed(x.tensor(), FftKind::kOfReals, several_axes(x, axes, lengths), norm);
}

Tensor irfft(Input x, std::optional<Int> n, int axis, Norm norm) {
  const Call call("irfft", x.location());
  return transformed(x.tensor(), FftKind::kToReals, one_axis(x, n, axis), norm);
}

Tensor irfftn(Input x, const Axes& axes, const std::optional<Shape>& lengths, Norm norm) {
  const Call call("irfftn", x.location());
  return transformed(x.tensor(), FftKind::kToReals, several_axes(x, axes, lengths), norm);
}

Tensor hfft(Input x, std::optional<Int> n, int axis, Norm norm) {
  const Call call("hfft", x.location());
  return irfft(conj(x), n, axis, other_direction(norm));
}

Tensor ihfft(Input x, std::optional<Int> n, int axis, Norm norm) {
  const Call call("ihfft", x.location());
  return conj(rfft(x, n, axis, other_direction(norm)));
}

Tensor fftfreq(Int n, double spacing, std::optional<DType> dtype, Device device,
               Location location) {
  const Call call("fftfreq", location);
  const Tensor k = iota({checked_length(n)}, device);
  return frequencies(where(k + k < n.value, k, k - n.value), n, spacing, dtype);
}

Tensor rfftfreq(Int n, double spacing, std::optional<DType> dtype, Device device,
                Location location) {
  const Call call("rfftfreq", location);
  return frequencies(iota({checked_length(n) / 2 + 1}, device), n, spacing, dtype);
}

Tensor fftshift(Input x, const Axes& axes) {
  const Call call("fftshift", x.location());
  return shifted(x.tensor(), axes, 1);
}

Tensor ifftshift(Input x, const Axes& axes) {
  const Call call("ifftshift", x.location());
  return shifted(x.tensor(), axes, -1);
}

}  // namespace fft
}  // namespace braze
