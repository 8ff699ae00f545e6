#include "braze/creation.h"

#include <algorithm>
#include <cmath>

#include "absl/numeric/int128.h"
#include "braze/manipulation.h"
#include "braze/operators.h"
#include "frontend/operands.h"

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

}  // namespace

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
  return scalar(scalar_bits(value, element_type), element_type, shape, device);
}

Tensor eye(int64_t n, DType dtype, Device device, Location location) {
  const Call call("eye", location);
  check_shape({n, n});
  return cast(iota({n, 1}, device) == iota({1, n}, device), dtype);
}

Tensor arange(Int stop, DType dtype, Device device, Location location) {
  return arange(Int(0), stop, Int(1), dtype, device, location);
}

Tensor arange(Int start, Int stop, DType dtype, Device device, Location location) {
  return arange(start, stop, Int(1), dtype, device, location);
}

Tensor arange(Int start, Int stop, Int step, DType dtype, Device device, Location location) {
  const Call call("arange", location);
  if (step.value == 0) fail("the step cannot be 0");
  const absl::int128 distance = absl::int128(stop.value) - start.value;
  const absl::int128 steps = (distance + step.value - (step.value > 0 ? 1 : -1)) / step.value;
  const auto count = static_cast<int64_t>(std::clamp<absl::int128>(steps, 0, INT64_MAX));
  Tensor positions = iota({count}, device);
  if (count > 0) {
    scalar_bits(start.value, dtype);
    scalar_bits(static_cast<int64_t>(start.value + (steps - 1) * step.value), dtype);
  }
  return cast(progression(std::move(positions), start.value, step.value), dtype);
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

}  // namespace braze
