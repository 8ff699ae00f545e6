// A quantile lies between two order statistics. A few of those in a long row are found by radix
// selection: each pass counts the next digit of the keys that match the digits found so far, and
// the counts give that digit of the answer. Nothing of the row's size is stored.
#include <bit>

#include "braze/braze.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/composite.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

namespace {

// A shorter row is sorted sooner than the passes are launched.
constexpr int64_t kLeastSelectedRow = 1 << 16;
// Each element is compared with the digits so far of so many ranks.
constexpr int64_t kMostSelectedRanks = 16;
// The counts of a pass should fit a block's shared memory.
constexpr int64_t kMostCounts = 8192;
constexpr int kLeastDigitBits = 8;
constexpr int kMostDigitBits = 11;

// The passes over a row look at its bits as they lie. Only the few digits that have been found are
// keys, which are unsigned integers in the order of the values.
class RadixSelection {
 public:
  explicit RadixSelection(const Tensor& rows)
      : dtype_(rows.dtype()),
        width_(8 * ir::byte_size(to_ir(dtype_))),
        stored_(from_ir(ir::unsigned_dtype(width_ / 8))),
        bits_(cast(bitcast(rows, stored_), width_ > 32 ? DType::u64 : DType::u32)) {}

  [[nodiscard]] Tensor find(const Tensor& ranks, int most_bits) const {
    const int64_t rows = bits_.shape()[0];
    Tensor remaining = broadcast(ranks, {rows, ranks.size()});
    Tensor keys = constant(0, bits_.dtype(), {rows, 1}, bits_.device());
    for (int shift = width_; shift > 0;) {
      const auto digit_bits = static_cast<int>(ir::ceil_div(shift, ir::ceil_div(shift, most_bits)));
      shift -= digit_bits;
      const Tensor through =
          cumulative_sum(cast(count_digits(keys, shift, digit_bits), DType::i64), 2);
      const Tensor is_below = through <= expand_dims(remaining, 2);
      remaining -= max(where(is_below, through, 0), {2});
      keys = keys | moved_up(cast(sum(is_below, 2), keys.dtype()), shift);
    }
    return bitcast(cast(bits_of(keys), stored_), dtype_);
  }

 private:
  static Tensor moved_up(const Tensor& x, int shift) { return x << constant_like(shift, x); }
  static Tensor digit_of(const Tensor& x, int shift, int digit_bits) {
    return cast((x >> constant_like(shift, x)) & bits_like((1U << digit_bits) - 1, x), DType::i32);
  }

  [[nodiscard]] Tensor bits_of(const Tensor& keys) const {
    if (dtype_ == stored_) return keys;
    const ir::Bits sign = ir::Bits{1} << (width_ - 1);
    Tensor flipped = keys ^ bits_like(sign, keys);
    if (!is_float(dtype_)) return flipped;
    return where(keys < bits_like(sign, keys), keys ^ bits_like(sign | (sign - 1), keys), flipped);
  }

  // For each of the keys [rows, ranks], how many elements start as it does and go on with each
  // digit. Keys that start alike share their counts, so that an element is counted once.
  [[nodiscard]] Tensor count_digits(const Tensor& keys, int shift, int digit_bits) const {
    const int64_t rows = keys.shape()[0];
    const int64_t ranks = keys.shape()[1];
    const int64_t digits = int64_t{1} << digit_bits;
    Tensor place = digit_of(bits_, shift, digit_bits);
    Tensor counts = constant_like(1, place);
    if (const int known = shift + digit_bits; known < width_) {
      const Tensor starts = bits_of(keys) >> constant_like(known, keys);
      const Tensor own = bits_ >> constant_like(known, bits_);
      Tensor first = constant_like(0, place);
      counts = constant(0, DType::boolean, place.shape(), place.device());
      for (int64_t rank = ranks; rank-- > 0;) {
        const Tensor matches = own == starts[{slice(), slice(rank, rank + 1)}];
        first = where(matches, constant_like(static_cast<double>(rank * digits), first), first);
        counts = counts || matches;
      }
      place += first;
    }
    const Tensor table = scatter(cast(counts, DType::u32), {none, place}, {rows, ranks * digits});
    const Tensor owners = argmax(expand_dims(keys, 2) == expand_dims(keys, 1), 2, keepdims);
    const Tensor next =
        expand_dims(keys, 2) | moved_up(cast(iota({digits}, keys.device()), keys.dtype()), shift);
    return gather(reshaped(table, {rows, ranks, digits}),
                  {none, owners, digit_of(bits_of(next), shift, digit_bits)});
  }

  DType dtype_;
  int width_;
  DType stored_;
  Tensor bits_;
};

// The elements at these places of each sorted row: [rows, n] and [ranks] give [rows, ranks].
Tensor order_statistics(const Tensor& rows, const Tensor& ranks) {
  const int64_t length = rows.shape()[1];
  const int64_t digits = kMostCounts / std::max<int64_t>(rows.shape()[0] * ranks.size(), 1);
  if (length < kLeastSelectedRow || length > UINT32_MAX || ranks.size() > kMostSelectedRanks ||
      digits < 1 << kLeastDigitBits || rows.size() * ranks.size() == 0) {
    return take(sort(rows), ranks, 1);
  }
  const int bits = std::min<int>(kMostDigitBits, std::bit_width<uint64_t>(digits) - 1);
  return composite("order_statistics", {rows, ranks}, {},
                   [&](const Tensors& in) { return RadixSelection(in[0]).find(in[1], bits); });
}

// As an f64 tensor. One that is out of range becomes a bad index, which throw_failure() words.
Tensor checked_fractions(Operand&& q, const Tensor& x) {
  if (is_scalar(q)) {
    if (const double value = scalar_value(q); !(value >= 0) || value > 1)
      fail("a quantile is from 0 to 1, unlike ", describe(q));
    return conform(std::move(q), DType::f64, {{}, x.device()});
  }
  check_same_device(x, Access::tensor(q));
  const Tensor given = cast(Access::tensor(q), DType::f64);
  const Tensor is_valid = given >= 0 && given <= 1;
  return where(is_valid, given, 0) +
         take(constant(0, DType::f64, {1}, x.device()), cast(!is_valid, DType::i32));
}

// Exact at both ends, and right beside an infinity.
Tensor between(const Tensor& low, const Tensor& high, const Tensor& share) {
  const Tensor gap = high - low;
  const Tensor is_plain = isfinite(gap);
  const Tensor step = where(is_plain, gap, 0);
  const Tensor line = where(share < 0.5, low + step * share, high - step * (1 - share));
  const Tensor mixed = where(is_plain, 0, low) * (1 - share) + where(is_plain, 0, high) * share;
  return where(is_plain || share == 0, line, mixed);
}

Tensor quantiles_of(const Tensor& x, const Tensor& q, const Axes& axes, KeepDims keep) {
  const ir::Dims reduced = normalize_axes(axes, x);
  ir::Dims order;
  ir::Dims shape = dims(q.shape());
  int64_t count = 1;
  int64_t length = 1;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const bool stays = std::ranges::count(reduced, axis) == 0;
    (stays ? count : length) *= x.shape()[axis];
    if (stays) order.push_back(axis);
    if (stays || keep == keepdims) shape.push_back(stays ? x.shape()[axis] : 1);
  }
  const DType result = as_float(x.dtype());
  if (x.size() == 0) return constant(NAN, result, make_shape(shape), x.device());
  order.insert(order.end(), reduced.begin(), reduced.end());
  const Tensor rows = reshaped(
      permuted(x.dtype() == DType::boolean ? cast(x, DType::u8) : x, order), {count, length});

  const Tensor places = reshaped(q, {q.size()}) * (length - 1);
  const Tensor below = cast(places, DType::i64);
  const DType dtype = working_float(x.dtype());
  Tensors ranks = {below, minimum(below + 1, length - 1)};
  // NaN is the largest, so a sort finds it without another pass over the rows.
  const bool finds_nan = is_float(x.dtype()) && length < kLeastSelectedRow;
  if (finds_nan) ranks.push_back(full({1}, length - 1, DType::i64, x.device()));
  const Tensor found = cast(order_statistics(rows, concat(ranks)), dtype);
  const Tensor values =
      between(along_axis(found, 1, slice(none, q.size())),
              along_axis(found, 1, slice(q.size(), 2 * q.size())), cast(places - below, dtype));
  const Tensor witnesses = finds_nan ? along_axis(found, 1, slice(-1, none)) : rows;
  const Tensor spoilt =
      is_float(x.dtype()) ? where(any(isnan(witnesses), 1, keepdims), NAN, values) : values;
  return reshaped(cast(spoilt, result).T(), make_shape(shape));
}

}  // namespace

Tensor median(Input x, const Axes& axes, KeepDims keep) {
  const Call call("median", x.location());
  return quantiles_of(x.tensor(), constant(0.5, DType::f64, {}, x.tensor().device()), axes, keep);
}

Tensor quantile(Input x, Operand q, const Axes& axes, KeepDims keep) {
  const Call call("quantile", x.location());
  return quantiles_of(x.tensor(), checked_fractions(std::move(q), x.tensor()), axes, keep);
}

}  // namespace braze
