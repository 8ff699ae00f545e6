// Views that show an element several times, or only a diagonal.
#include "frontend/ops/windows.h"

#include "braze/braze.h"
#include "braze/transforms.h"
#include "frontend/ops/products.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/operands.h"
#include "ir/attributes.h"

namespace braze {

using namespace frontend;

namespace {

// With more taps, the adjoint of the views is a sum along an axis, whose code does not grow.
constexpr int64_t kMostAddedTaps = 11;

// So many elements along an axis, from the first on. Unlike an ordinary slice's, its start is
// fixed.
Tensor every_nth(const Tensor& x, int axis, int64_t count, int64_t step) {
  ir::Dims shape = dims(x.shape());
  if (shape[axis] == count) return x;
  shape[axis] = count;
  ir::Dims window;
  for (int each = 0; each < x.ndim(); ++each)
    ir::WindowAxis{.step = each == axis && count > 1 ? step : 1}.append_to(window);
  return trace(ir::Op::kSlice, x.dtype(), make_shape(shape), {x}, window);
}

// The positions from `start` on, which all lie before the axis or all after it.
Tensor border(const Tensor& x, int axis, int64_t start, int64_t count, PadMode mode) {
  const int64_t n = x.shape()[axis];
  const bool is_before = start < 0;
  if (mode == PadMode::edge || n == 1) {
    ir::Dims shape = dims(x.shape());
    shape[axis] = count;
    return broadcast(along_axis(x, axis, is_before ? slice(0, 1) : slice(n - 1, n)),
                     make_shape(shape));
  }
  const int64_t skipped = mode == PadMode::reflect ? 1 : 0;
  if (count + skipped <= n) {
    const int64_t first = is_before == (mode == PadMode::wrap) ? n - skipped - count : skipped;
    const Tensor part = along_axis(x, axis, slice(first, first + count));
    return mode == PadMode::wrap ? part : flip(part, axis);
  }
  const int64_t period = mode == PadMode::wrap ? n : 2 * (n - skipped);
  const Tensor phase = (iota({count}, x.device()) + start) % period;
  return take(x, where(phase < n, phase, period - 1 + skipped - phase), axis);
}

struct Sliding {
  int axis;
  int64_t taps, step, dilation;

  [[nodiscard]] int64_t span() const { return (taps - 1) * dilation + 1; }
  [[nodiscard]] int64_t places(const Tensor& x) const {
    return (x.shape()[axis] - span()) / step + 1;
  }
  [[nodiscard]] Shape split(const Tensor& x, std::initializer_list<int64_t> extents) const {
    ir::Dims shape = dims(x.shape());
    shape.insert(shape.erase(shape.begin() + axis), extents);
    return make_shape(shape);
  }

  [[nodiscard]] Tensor disjoint(const Tensor& x) const {
    const Tensor blocks =
        reshaped(every_nth(x, axis, places(x) * step, 1), split(x, {places(x), step}));
    return moveaxis(every_nth(blocks, axis + 1, taps, dilation), axis + 1, -1);
  }

  // The axis is repeated end to end, and cut into rows that are one longer. Each row then starts
  // one element later than the last. The index algebra reduces all this to `place + tap`.
  [[nodiscard]] Tensor overlapping(const Tensor& x) const {
    const int64_t n = x.shape()[axis];
    const Tensor copies = broadcast(reshaped(x, split(x, {1, n})), split(x, {span() + 1, n}));
    const Tensor joined = reshaped(copies, split(x, {(span() + 1) * n}));
    const Tensor rows =
        reshaped(every_nth(joined, axis, span() * (n + 1), 1), split(x, {span(), n + 1}));
    return moveaxis(every_nth(every_nth(rows, axis + 1, places(x), step), axis, taps, dilation),
                    axis, -1);
  }

  // The adjoint, as a stencil.
  [[nodiscard]] Tensor overlap_add(const Tensor& windows, int64_t n) const {
    const int64_t reach = (windows.shape()[axis] - 1) * step + 1;
    Tensor total;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Tensor term = spread_out(windows[{ellipsis, tap}], axis, step, tap * dilation,
                                     n - reach - tap * dilation);
      total = tap == 0 ? cast(term, arithmetic_dtype(term.dtype())) : total + term;
    }
    return cast(total, windows.dtype());
  }
};

}  // namespace

Tensor frontend::windows_along(const Tensor& x, int axis, int64_t taps, int64_t step,
                               int64_t dilation) {
  const int64_t n = x.shape()[axis];
  if (taps < 1 || n == 0 || taps - 1 > (n - 1) / dilation) {
    fail("a window of ", taps, dilation > 1 ? " dilated" : "", " elements does not fit axis ", axis,
         " of ", describe(x));
  }
  const Sliding sliding{axis, taps, step, dilation};
  if (taps == 1) return expand_dims(every_nth(x, axis, sliding.places(x), step), -1);
  if (sliding.span() <= step && sliding.places(x) * step <= n) return sliding.disjoint(x);
  if (taps > kMostAddedTaps || !is_inexact(x.dtype()) || x.size() == 0)
    return sliding.overlapping(x);
  const Site site = Call::site();
  const auto forward = [&](const Tensors& in) {
    const ResumedCall call(site);
    return Tensors{sliding.overlapping(in[0])};
  };
  const auto backward = [&](const Tensors& /*in*/, const Tensors& /*values*/, const Tensors& g) {
    const ResumedCall call(site);
    return Tensors{sliding.overlap_add(g[0], n)};
  };
  return custom_vjp(forward, backward, {x})[0];
}

Tensor frontend::with_zeros(const Tensor& x,
                            const std::vector<std::pair<int64_t, int64_t>>& widths) {
  return pad(x, widths, constant(0, x.dtype(), {}, x.device()));
}

Tensor frontend::spread_out(const Tensor& x, int axis, int64_t stride, int64_t before,
                            int64_t after) {
  ir::Dims shape = dims(x.shape());
  shape[axis] *= stride;
  std::vector<std::pair<int64_t, int64_t>> widths(x.ndim() + 1);
  widths[axis + 1].second = stride - 1;
  const Tensor spaced = reshaped(with_zeros(expand_dims(x, axis + 1), widths), make_shape(shape));
  after -= stride - 1;
  widths.assign(x.ndim(), {});
  widths[axis] = {std::max<int64_t>(before, 0), std::max<int64_t>(after, 0)};
  const int64_t first = std::max<int64_t>(-before, 0);
  const int64_t length = std::max<int64_t>(before + shape[axis] + after, 0);
  return along_axis(with_zeros(spaced, widths), axis, slice(first, first + length));
}

ir::Dims frontend::for_each_axis(const char* what, const Shape& given, size_t count, int64_t usual,
                                 int64_t least) {
  if (given.size() > 1 && given.size() != count)
    fail("the ", what, " ", describe(given), " needs one entry, or one for each of ", count,
         " axes");
  if (std::ranges::any_of(given,
                          [&](int64_t value) { return value < least || value > ir::kMaxElements; }))
    fail("the ", what, " cannot be ", describe(given));
  return given.size() == count ? dims(given)
                               : ir::Dims(count, given.size() == 0 ? usual : given[0]);
}

Tensor sliding_window(Input x, const Shape& window, const Axes& axes, const Shape& steps) {
  const Call call("sliding_window", x.location());
  Tensor result = x.tensor();
  const ir::Dims along = normalize_axes(axes, result);
  if (window.size() != along.size())
    fail("the window ", describe(window), " needs an extent for each of ", along.size(), " axes");
  const ir::Dims distances = for_each_axis("steps", steps, along.size(), 1, 1);
  for (size_t i = 0; i < along.size(); ++i)
    result = windows_along(result, static_cast<int>(along[i]), window[i], distances[i]);
  return result;
}

Tensor pad(Input x, const std::vector<std::pair<int64_t, int64_t>>& widths, PadMode mode) {
  const Call call("pad", x.location());
  if (Tensor plain = with_zeros(x.tensor(), widths); plain.size() == 0) return plain;
  Tensor result = x.tensor();
  if (result.size() == 0) fail("this mode needs elements to repeat, unlike ", describe(result));
  for (int axis = 0; axis < result.ndim(); ++axis) {
    const auto [before, after] = widths[widths.size() == 1 ? 0 : axis];
    Tensors parts;
    if (before > 0) parts.push_back(border(result, axis, -before, before, mode));
    parts.push_back(result);
    if (after > 0) parts.push_back(border(result, axis, result.shape()[axis], after, mode));
    result = concat(parts, axis);
  }
  return result;
}

Tensor linalg::diagonal(Input a, int64_t offset) {
  const Call call("diagonal", a.location());
  const Tensor& x = a.tensor();
  check_matrices(x);
  const int64_t rows = x.shape()[-2];
  const int64_t columns = x.shape()[-1];
  offset = std::clamp(offset, -rows, columns);
  const int64_t length =
      offset < 0 ? std::min(rows + offset, columns) : std::min(rows, columns - offset);
  const int64_t first = offset < 0 ? -offset * columns : offset;
  const Tensor flat = reshaped(x, with_axes(batch_shape(x), {rows * columns}));
  return flat[{ellipsis, slice(first, first + length * (columns + 1), columns + 1)}];
}

Tensor diag(Input x, int64_t k) {
  const Call call("diag", x.location());
  const Tensor& given = x.tensor();
  if (given.ndim() == 2) return linalg::diagonal(given, k);
  if (given.ndim() != 1) fail("needs a vector or a matrix, not ", describe(given));
  k = std::clamp<int64_t>(k, -ir::kMaxElements, ir::kMaxElements);
  const Tensor row = with_zeros(given, {{std::max<int64_t>(k, 0), std::max<int64_t>(-k, 0)}});
  return where(eye(row.size(), row.size(), k, DType::boolean, row.device()), row, false);
}

}  // namespace braze
