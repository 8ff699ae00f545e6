#include "braze/creation.h"

#include <algorithm>
#include <cmath>

#include "absl/numeric/int128.h"
#include "braze/elementwise.h"
#include "braze/manipulation.h"
#include "braze/operators.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

namespace {

// Leaves out a step of 1 and a start of 0, so that the plainest range is the plainest graph.
template <class T>
Tensor progression(Tensor positions, T start, T step) {
  if (step != 1) positions *= step;
  if (start != 0) positions += start;
  return positions;
}

Tensor filled(const char* name, double value, const Input& x, std::optional<DType> dtype) {
  const Call call(name, x.location());
  const Tensor& like = x.tensor();
  return constant(value, dtype.value_or(like.dtype()), like.shape(), like.device());
}

// For each row, the column in which the diagonal crosses it.
Tensor diagonal_columns(int64_t rows, int64_t diagonal, Device device) {
  return progression<int64_t>(iota({rows, 1}, device),
                              std::clamp(diagonal, -ir::kMaxElements, ir::kMaxElements), 1);
}

Tensor triangle(const char* name, bool lower, const Input& input, int64_t diagonal) {
  const Call call(name, input.location());
  const Tensor& x = input.tensor();
  if (x.ndim() < 2) fail("needs at least two axes, not ", describe(x));
  const Tensor crossing = diagonal_columns(x.shape()[-2], diagonal, x.device());
  const Tensor column = iota({1, x.shape()[-1]}, x.device());
  return where(lower ? column <= crossing : crossing <= column, x, constant_like(0, x));
}

}  // namespace

void detail::add_extent(std::vector<int64_t>& extents, size_t depth, size_t length,
                        Location location) {
  const Call call("asarray", location);
  if (depth == extents.size()) extents.push_back(static_cast<int64_t>(length));
  if (extents[depth] == static_cast<int64_t>(length)) return;
  fail("the lists are ragged: along axis ", depth, ", one has the length ", extents[depth],
       " and another ", length);
}

Tensor zeros(const Shape& shape, DType dtype, Device device, Location location) {
  const Call call("zeros", location);
  return constant(0, dtype, shape, device);
}

Tensor ones(const Shape& shape, DType dtype, Device device, Location location) {
  const Call call("ones", location);
  return constant(1, dtype, shape, device);
}

Tensor full(const Shape& shape, Operand value, std::optional<DType> dtype, Device device) {
  const Call call("full", Access::location(value));
  const DType element_type = dtype.value_or(dtype_of(value));
  if (!is_scalar(value)) return broadcast_to(cast(Access::tensor(value), element_type), shape);
  const auto filled_with = [&](const Operand& number, DType type) {
    return scalar(scalar_bits(number, type), type, shape, device);
  };
  if (!is_complex(element_type) || !is_complex(dtype_of(value)))
    return filled_with(value, element_type);
  return complex(filled_with(scalar_value(value), part_dtype(element_type)),
                 filled_with(Access::imaginary(value), part_dtype(element_type)));
}

Tensor eye(int64_t n, DType dtype, Device device, Location location) {
  return eye(n, n, 0, dtype, device, location);
}

Tensor eye(Int rows, Int columns, DType dtype, Device device, Location location) {
  return eye(rows, columns, 0, dtype, device, location);
}

Tensor eye(Int rows, Int columns, Int diagonal, DType dtype, Device device, Location location) {
  const Call call("eye", location);
  check_shape({rows, columns});
  return cast(diagonal_columns(rows.value, diagonal.value, device) == iota({columns}, device),
              dtype);
}

Tensor empty(const Shape& shape, DType dtype, Device device, Location location) {
  const Call call("empty", location);
  return zeros(shape, dtype, device);
}

Tensor zeros_like(Input x, std::optional<DType> dtype) { return filled("zeros_like", 0, x, dtype); }
Tensor ones_like(Input x, std::optional<DType> dtype) { return filled("ones_like", 1, x, dtype); }
Tensor empty_like(Input x, std::optional<DType> dtype) { return filled("empty_like", 0, x, dtype); }

Tensor full_like(Input x, Operand value, std::optional<DType> dtype) {
  const Call call("full_like", x.location());
  const Tensor& like = x.tensor();
  if (!is_scalar(value)) check_same_device(like, Access::tensor(value));
  return full(like.shape(), std::move(value), dtype.value_or(like.dtype()), like.device());
}

Tensor arange(Int stop, DType dtype, Device device, Location location) {
  return arange(Int(0), stop, Int(1), dtype, device, location);
}

Tensor arange(Int start, Int stop, DType dtype, Device device, Location location) {
  return arange(start, stop, Int(1), dtype, device, location);
}

Tensor arange(Int start, Int stop, Int step, DType dtype, Device device, Location location) {
  return detail::arange_of_integers(start, stop, step, dtype, device, location);
}

Tensor detail::arange_of_integers(WideInt start, WideInt stop, WideInt step, DType dtype,
                                  Device device, Location location) {
  const Call call("arange", location);
  const auto value_of = [](WideInt number) {
    return number.is_unsigned ? absl::int128(number.bits)
                              : absl::int128(static_cast<int64_t>(number.bits));
  };
  const absl::int128 first = value_of(start);
  const absl::int128 stride = value_of(step);
  if (stride == 0) fail("the step cannot be 0");
  const absl::int128 steps = (value_of(stop) - first + stride - (stride > 0 ? 1 : -1)) / stride;
  const auto count = static_cast<int64_t>(std::clamp<absl::int128>(steps, 0, INT64_MAX));
  Tensor positions = iota({count}, device);
  const auto [low, high] = std::minmax({first, count > 0 ? first + (steps - 1) * stride : first});
  if (count > 0) {
    for (const absl::int128 end : {low, high}) {
      scalar_bits(
          end < 0 ? Operand(static_cast<int64_t>(end)) : Operand(static_cast<uint64_t>(end)),
          dtype);
    }
  }
  if (low < 0 && high > INT64_MAX) {
    return cast(progression(cast(positions, DType::f64), static_cast<double>(first),
                            static_cast<double>(stride)),
                dtype);
  }
  // The arithmetic wraps, so it gives the bits of a u64 too.
  const Tensor values = progression(std::move(positions), static_cast<int64_t>(start.bits),
                                    static_cast<int64_t>(step.bits));
  return cast(high > INT64_MAX ? cast(values, DType::u64) : values, dtype);
}

Tensor detail::arange(double start, double stop, double step, DType dtype, Device device,
                      Location location) {
  const Call call("arange", location);
  if (step == 0) fail("the step cannot be 0");
  const double count = std::ceil((stop - start) / step);
  if (!std::isfinite(start) || !std::isfinite(step) || !(count <= ir::kMaxElements)) {
    fail("the range from ", start, " to ", stop, " by ", step,
         " is not finite, or is above the limit of 2^48 elements");
  }
  const Tensor positions = iota({static_cast<int64_t>(std::max(count, 0.0))}, device);
  return cast(progression(cast(positions, DType::f64), start, step), dtype);
}

Tensor linspace(double start, double stop, Int count, DType dtype, Device device,
                Location location) {
  return linspace(start, stop, count, Endpoint::yes, dtype, device, location);
}

Tensor linspace(double start, double stop, Int count, Endpoint endpoint, DType dtype, Device device,
                Location location) {
  const Call call("linspace", location);
  const Tensor positions = iota({count}, device);
  const int64_t intervals = std::max<int64_t>(count.value - (endpoint == Endpoint::yes ? 1 : 0), 1);
  const double step = (stop - start) / static_cast<double>(intervals);
  const Tensor values =
      where(positions == intervals, stop, cast(positions, DType::f64) * step + start);
  return cast(is_integer(dtype) ? floor(values) : values, dtype);
}

Tensors meshgrid(const Tensors& vectors, GridOrder order, Location location) {
  const Call call("meshgrid", location);
  Tensors aligned;
  for (size_t i = 0; i < vectors.size(); ++i) {
    if (vectors[i].ndim() != 1) fail("needs vectors, not ", describe(vectors[i]));
    const bool swaps = order == GridOrder::xy && i < 2 && vectors.size() > 1;
    ir::Dims shape(vectors.size(), 1);
    shape[swaps ? 1 - i : i] = vectors[i].size();
    aligned.push_back(reshaped(vectors[i], make_shape(shape)));
  }
  return broadcast_arrays(aligned);
}

Tensor tril(Input x, int64_t diagonal) { return triangle("tril", /*lower=*/true, x, diagonal); }
Tensor triu(Input x, int64_t diagonal) { return triangle("triu", /*lower=*/false, x, diagonal); }

}  // namespace braze
