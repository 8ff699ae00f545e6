// With many rows, a thread for each walks the whole axis. With few, the axis is cut into chunks
// that are scanned side by side. Their totals are scanned in turn, and each joins the chunk after
// it.
#include <algorithm>

#include "braze/control.h"
#include "braze/elementwise.h"
#include "braze/manipulation.h"
#include "braze/operators.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/effects.h"
#include "frontend/trace/loop_body.h"
#include "frontend/transforms/wrappers.h"

namespace braze {

using namespace frontend;

namespace {

// About what fills a GPU. It depends on no device, since a saved program belongs to none.
constexpr int64_t kRowsInParallel = 1 << 15;
// Shorter chunks would only add levels.
constexpr int64_t kLeastChunk = 64;

using Combine = std::function<Tensors(const Tensors&, const Tensors&)>;

class AssociativeScan {
 public:
  AssociativeScan(const Combine& combine, int axis) : combine_(combine), axis_(axis) {}

  [[nodiscard]] Tensors of(const Tensors& sequences) const {
    const int64_t length = extent(sequences[0]);
    int64_t size = 1;
    for (const Tensor& sequence : sequences) size = std::max(size, sequence.size());
    const int64_t chunk = chunk_length(length, size / length);
    const int64_t chunks = ir::ceil_div(length, chunk);
    const Tensors scanned = scan_chunks(each(sequences, [&](const Tensor& x) {
      return split(padded(x, chunks * chunk), chunks, chunk);
    }));
    const auto part = [&](const Slice& range) {
      return each(scanned,
                  [&](const Tensor& x) { return merged(along_axis(x, chunk_axis(x), range)); });
    };
    if (chunks == 1) return part(slice());

    const Tensors totals = of(each(scanned, [&](const Tensor& x) {
      return along_axis(along_axis(x, chunk_axis(x) + 1, -1), chunk_axis(x), slice(none, -1));
    }));
    const Tensors before = each(totals, [&](const Tensor& x) {
      const Tensor column = split(x, chunks - 1, 1);
      ir::Dims shape = dims(column.shape());
      shape[chunk_axis(column) + 1] = chunk;
      return merged(broadcast(column, make_shape(shape)));
    });
    Tensors results = part(slice(0, 1));
    const Tensors rest = combined(before, part(slice(1, none)));
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] =
          along_axis(concat({results[i], rest[i]}, axis_), own_axis(rest[i]), slice(0, length));
    }
    return results;
  }

 private:
  template <class Function>
  static Tensors each(const Tensors& tensors, Function function) {
    Tensors results;
    std::ranges::transform(tensors, std::back_inserter(results), function);
    return results;
  }

  // One that divides the axis saves padding it.
  static int64_t chunk_length(int64_t length, int64_t rows) {
    const int64_t wanted = std::max(
        kLeastChunk,
        ir::ceil_div(length, std::max<int64_t>(kRowsInParallel / std::max<int64_t>(rows, 1), 1)));
    if (2 * wanted >= length) return length;
    for (int64_t chunk = wanted; chunk < 2 * wanted; ++chunk) {
      if (length % chunk == 0) return chunk;
    }
    return wanted;
  }

  [[nodiscard]] int own_axis(const Tensor& x) const { return normalize_axis(axis_, x); }
  [[nodiscard]] int64_t extent(const Tensor& x) const { return x.shape()[own_axis(x)]; }
  // Of a tensor that has been split. The positions within a chunk follow it.
  [[nodiscard]] int chunk_axis(const Tensor& x) const {
    return axis_ < 0 ? axis_ + x.ndim() - 1 : axis_;
  }

  // With copies of real elements, on which `combine` works as it does on any.
  [[nodiscard]] Tensor padded(const Tensor& x, int64_t length) const {
    if (length == extent(x)) return x;
    return concat({x, along_axis(x, own_axis(x), slice(extent(x) - length, none))}, axis_);
  }

  [[nodiscard]] Tensor split(const Tensor& x, int64_t chunks, int64_t chunk) const {
    ir::Dims shape = dims(x.shape());
    shape[own_axis(x)] = chunk;
    shape.insert(shape.begin() + own_axis(x), chunks);
    return reshaped(x, make_shape(shape));
  }

  [[nodiscard]] Tensor merged(const Tensor& x) const {
    ir::Dims shape = dims(x.shape());
    shape[chunk_axis(x) + 1] *= shape[chunk_axis(x)];
    shape.erase(shape.begin() + chunk_axis(x));
    return reshaped(x, make_shape(shape));
  }

  [[nodiscard]] Tensors combined(const Tensors& earlier, const Tensors& later) const {
    Tensors result = call_user(combine_, earlier, later);
    check_returned(result, later, "the operation", "it was given");
    return result;
  }

  // The operation need not have an identity, so the first step passes its slices on.
  [[nodiscard]] Tensors scan_chunks(const Tensors& chunked) const {
    const Device device = chunked[0].device();
    Tensors state =
        each(chunked, [&](const Tensor& x) { return along_axis(x, chunk_axis(x) + 1, 0); });
    state.push_back(constant(1, DType::boolean, {}, device));
    const auto step = [&, site = Call::site()](const Tensors& last, const Tensors& slices) {
      const Call call(site.name, site.location);
      const auto after_first = [&](const Tensor& x) {
        return stop_gradient_unless(x, !last.back());
      };
      Tensors values =
          combined(each({last.begin(), last.end() - 1}, after_first), each(slices, after_first));
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = where(last.back(), slices[i], values[i]);
      Scanned next{values, values};
      next.state.push_back(constant(0, DType::boolean, {}, device));
      return next;
    };
    return scan(step, state, chunked, axis_ < 0 ? axis_ : axis_ + 1).outputs;
  }

  const Combine& combine_;
  int axis_;
};

}  // namespace

Tensors associative_scan(const Combine& combine, const Tensors& sequences, int axis,
                         Location location) {
  const Call call("associative_scan", location);
  const Attendance attendance(Attendance::When::kIfTraced);
  if (!combine) fail("a function is empty");
  return common_length(sequences, axis) <= 1 ? sequences
                                             : AssociativeScan(combine, axis).of(sequences);
}

}  // namespace braze
