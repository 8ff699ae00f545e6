// Convolution and pooling, as work on a view of the windows. A filter with few inputs and outputs
// is a stencil or a reduction, and any other is a matrix product.
#include <numeric>
#include <utility>

#include "braze/braze.h"
#include "frontend/ops/products.h"
#include "frontend/ops/subscript.h"
#include "frontend/ops/windows.h"
#include "frontend/trace/operands.h"

namespace braze::nn {

using namespace frontend;

namespace {

// With up to this many outputs for each group, a product would store the windows only to read them
// a few times.
constexpr int64_t kMostSummedOutputs = 4;
// Up to this many terms are written out, which lets them fuse with other stencils.
constexpr int64_t kMostStencilTerms = 49;

// A window on the last axes of a tensor, or on those before its last `trailing`.
struct Filter {
  Filter(ir::Dims sizes, const Window& window, bool steps_by_size)
      : taps(std::move(sizes)),
        stride(for_each_axis("stride", window.stride, taps.size(), 1, 1)),
        padding(for_each_axis("padding", window.padding, taps.size(), 0, 0)),
        dilation(for_each_axis("dilation", window.dilation, taps.size(), 1, 1)) {
    if (steps_by_size && window.stride.size() == 0) stride = taps;
  }

  [[nodiscard]] int rank() const { return static_cast<int>(taps.size()); }
  [[nodiscard]] int axis_in(const Tensor& x, int i, int trailing = 0) const {
    return x.ndim() - trailing - rank() + i;
  }

  [[nodiscard]] Tensor padded(const Tensor& x, ir::Bits fill = 0, int trailing = 0) const {
    std::vector<std::pair<int64_t, int64_t>> widths(x.ndim());
    for (int i = 0; i < rank(); ++i) widths[axis_in(x, i, trailing)] = {padding[i], padding[i]};
    return pad(x, widths, bits_like(fill, constant(0, x.dtype(), {}, x.device())));
  }

  // With the padding. The places take the place of the axes, and the taps come last.
  [[nodiscard]] Tensor windows(const Tensor& x, ir::Bits fill = 0, int trailing = 0) const {
    Tensor result = padded(x, fill, trailing);
    for (int i = 0; i < rank(); ++i)
      result = windows_along(result, axis_in(x, i, trailing), taps[i], stride[i], dilation[i]);
    return result;
  }

  // One tap of each window, where taps are numbered in row-major order.
  [[nodiscard]] Tensor shifted(Tensor x, int64_t tap) const {
    for (int i = rank(); i-- > 0; tap /= taps[i]) {
      const int axis = axis_in(x, i);
      const int64_t first = tap % taps[i] * dilation[i];
      const int64_t starts = x.shape()[axis] - (taps[i] - 1) * dilation[i];
      x = along_axis(x, axis, slice(first, first + starts, stride[i]));
    }
    return x;
  }

  [[nodiscard]] std::vector<int> tap_axes() const {
    std::vector<int> axes(rank());
    std::iota(axes.begin(), axes.end(), -rank());
    return axes;
  }

  ir::Dims taps;
  ir::Dims stride;
  ir::Dims padding;
  ir::Dims dilation;
};

class Convolution {
 public:
  // x is [batch, groups * inputs, ...], and w is [groups * outputs, inputs, ...].
  Convolution(const Tensor& x, const Tensor& w, Filter filter, int64_t groups)
      : filter_(std::move(filter)),
        batch_(x.shape()[0]),
        groups_(groups),
        inputs_(w.shape()[1]),
        outputs_(w.shape()[0] / groups),
        taps_(ir::product(filter_.taps)),
        x_(x),
        w_(w),
        windows_(filter_.windows(x)) {
    const Extents places = extents(windows_.shape()).subspan(2, filter_.rank());
    places_.assign(places.begin(), places.end());
  }

  [[nodiscard]] Tensor run() const {
    const Shape shape = with_axes({batch_, groups_ * outputs_}, places_);
    if (windows_.size() == 0 || w_.size() == 0) return constant(0, x_.dtype(), shape, x_.device());
    if (outputs_ > kMostSummedOutputs || x_.dtype() == DType::boolean)
      return reshaped(as_product(), shape);
    return reshaped(
        cast(inputs_ * taps_ <= kMostStencilTerms ? as_stencil() : as_sum(), x_.dtype()), shape);
  }

 private:
  [[nodiscard]] static Tensor wide(const Tensor& x) { return cast(x, arithmetic_dtype(x.dtype())); }

  [[nodiscard]] Tensor as_stencil() const {
    const Tensor padded = filter_.padded(wide(x_));
    const Tensor x =
        reshaped(padded, with_axes({batch_, groups_, inputs_}, extents(padded.shape()).subspan(2)));
    const Tensor w = reshaped(wide(w_), {groups_, outputs_, inputs_, taps_});
    const Shape of_weights = with_axes({groups_, outputs_}, ir::Dims(filter_.rank(), 1));
    Tensor total;
    for (int64_t term = 0; term < inputs_ * taps_; ++term) {
      const int64_t input = term / taps_;
      const Tensor product =
          filter_.shifted(along_axis(x, 2, slice(input, input + 1)), term % taps_) *
          reshaped(w[{ellipsis, input, term % taps_}], of_weights);
      total = term == 0 ? product : total + product;
    }
    return total;
  }

  [[nodiscard]] Tensor as_sum() const {
    const int64_t places = ir::product(places_);
    const Tensor x = reshaped(windows_, {batch_, groups_, 1, inputs_, places, taps_});
    return sum_in_dtype(wide(x) * reshaped(wide(w_), {groups_, outputs_, inputs_, 1, taps_}),
                        {3, 5});
  }

  // A row has the channels of one tap side by side, as channels-last data has them in memory.
  [[nodiscard]] Tensor as_product() const {
    const int64_t places = ir::product(places_);
    const Tensor windows = filter_.windows(moveaxis(x_, 1, -1), 0, /*trailing=*/1);
    const Tensor rows =
        permuted(reshaped(windows, {batch_ * places, groups_, inputs_, taps_}), {1, 0, 3, 2});
    const Tensor weights = reshaped(w_, {groups_, outputs_, inputs_, taps_}).T();
    const Tensor products = matmul(reshaped(rows, {groups_, batch_ * places, taps_ * inputs_}),
                                   reshaped(weights, {groups_, outputs_, taps_ * inputs_}).T());
    ir::Dims shape = dims(with_axes({batch_}, places_));
    shape.push_back(groups_ * outputs_);
    return moveaxis(reshaped(permuted(products, {1, 0, 2}), make_shape(shape)), -1, 1);
  }

  Filter filter_;
  int64_t batch_;
  int64_t groups_;
  int64_t inputs_;  // of one group, as are the outputs
  int64_t outputs_;
  int64_t taps_;
  Tensor x_;
  Tensor w_;
  Tensor windows_;
  ir::Dims places_;
};

// The arguments of a convolution, in one dtype and with a batch axis.
struct ConvArguments {
  ConvArguments(const Tensor& given, const Tensor& weights, int64_t groups, bool is_transposed)
      : has_batch(given.ndim() == weights.ndim()) {
    const auto both = [&] { return absl::StrCat(describe(given), " and ", describe(weights)); };
    if (weights.ndim() < 3 || weights.ndim() > 5 ||
        given.ndim() + (has_batch ? 0 : 1) != weights.ndim())
      fail("needs [batch, channels] and [out, channels], each with one to three more axes, not ",
           both());
    check_same_device(given, weights);
    const DType dtype = promote(given.dtype(), weights.dtype());
    x = cast(has_batch ? given : expand_dims(given, 0), dtype);
    w = cast(weights, dtype);
    const int64_t channels = x.shape()[1];
    if (groups < 1 || channels % groups != 0 || w.shape()[0] % groups != 0)
      fail(groups, " groups do not divide the channels of ", both());
    if (is_transposed ? w.shape()[0] != channels : w.shape()[1] != channels / groups)
      fail("the channels differ, with ", groups, groups == 1 ? " group: " : " groups: ", both());
  }

  [[nodiscard]] Filter filter(const Window& window) const {
    return {{w.shape().begin() + 2, w.shape().end()}, window, /*steps_by_size=*/false};
  }
  [[nodiscard]] Tensor finish(const Tensor& y) const { return has_batch ? y : squeeze(y, 0); }

  bool has_batch;
  Tensor x;
  Tensor w;
};

Filter pooling_filter(const Tensor& x, const Shape& size, const Window& window) {
  const size_t rank = size.size() == 1 ? std::max(x.ndim() - 2, 1) : size.size();
  if (rank == 0 || std::cmp_greater(rank, x.ndim()))
    fail("the size ", describe(size), " does not suit the axes of ", describe(x));
  if (window.groups != 1) fail("pooling has no groups");
  Filter filter(for_each_axis("size", size, rank, 1, 1), window, /*steps_by_size=*/true);
  for (size_t i = 0; i < rank; ++i) {
    if (2 * filter.padding[i] > filter.taps[i])
      fail("the padding ", describe(window.padding), " is more than half of the size ",
           describe(size));
  }
  return filter;
}

}  // namespace

Tensor conv(Input x, Input w, const Window& window) {
  const Call call("conv", x.location());
  const ConvArguments given(x.tensor(), w.tensor(), window.groups, /*is_transposed=*/false);
  const Filter filter = given.filter(window);
  return given.finish(Convolution(given.x, given.w, filter, window.groups).run());
}

Tensor conv_transpose(Input x, Input w, const Window& window, const Shape& output_padding) {
  const Call call("conv_transpose", x.location());
  const int64_t groups = window.groups;
  const ConvArguments given(x.tensor(), w.tensor(), groups, /*is_transposed=*/true);
  Filter filter = given.filter(window);
  const ir::Dims longer = for_each_axis("output padding", output_padding, filter.taps.size(), 0, 0);
  Tensor spread = given.x;
  for (int i = 0; i < filter.rank(); ++i) {
    if (longer[i] >= std::max(filter.stride[i], filter.dilation[i]))
      fail("the output padding ", describe(output_padding),
           " must be below the stride or the dilation");
    const int64_t margin =
        (filter.taps[i] - 1) * filter.dilation[i] - std::exchange(filter.padding[i], 0);
    spread =
        spread_out(spread, 2 + i, std::exchange(filter.stride[i], 1), margin, margin + longer[i]);
  }
  const int64_t inputs = given.w.shape()[0] / groups;
  const int64_t outputs = given.w.shape()[1];
  const Tensor grouped = reshaped(given.w, with_axes({groups, inputs, outputs}, filter.taps));
  const Tensor weights = reshaped(flip(moveaxis(grouped, 1, 2), filter.tap_axes()),
                                  with_axes({groups * outputs, inputs}, filter.taps));
  return given.finish(Convolution(spread, weights, filter, groups).run());
}

Tensor max_pool(Input x, const Shape& size, const Window& window) {
  const Call call("max_pool", x.location());
  const Tensor& given = x.tensor();
  const Filter filter = pooling_filter(given, size, window);
  // One axis after another, each is short enough to unroll.
  Tensor result = filter.windows(given, ir::lowest(to_ir(given.dtype())));
  for (int i = 0; i < filter.rank(); ++i) result = max(result, {-1});
  return result;
}

Tensor avg_pool(Input x, const Shape& size, const Window& window) {
  const Call call("avg_pool", x.location());
  const Filter filter = pooling_filter(x.tensor(), size, window);
  const DType dtype = x.tensor().dtype();
  Tensor total = filter.windows(cast(x.tensor(), working_float(dtype)));
  for (int i = 0; i < filter.rank(); ++i) total = sum(total, -1);
  return cast(total / ir::product(filter.taps), as_float(dtype));
}

}  // namespace braze::nn
