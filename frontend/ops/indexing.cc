#include "braze/indexing.h"

#include <algorithm>

#include "braze/braze.h"
#include "braze/control.h"
#include "frontend/ops/advanced_indexing.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;
using ir::Op;

namespace {

// A C++ scalar is checked at once, and becomes a tensor of this rank.
Tensor index_tensor(Operand&& indices, const Tensor& x, int axis, int rank) {
  if (!is_scalar(indices)) return std::move(Access::tensor(indices));
  if (!is_integer(dtype_of(indices))) {
    fail("indices into ", describe(x), " must be integers, not ", describe(indices));
  }
  const auto index = static_cast<int64_t>(scalar_bits(indices, DType::i64));
  if (index < -x.shape()[axis] || index >= x.shape()[axis]) {
    fail("index ", index, " is out of range for axis ", axis, " of ", describe(x));
  }
  return scalar(index, DType::i64, make_shape(ir::Dims(rank, 1)), x.device());
}

// Broadcasts `points` with the index tensors. Where an axis has none, a point's own position is its
// index, so the points then have the table's rank.
ir::Dims points_of(const Tensor& x, const OptionalTensors& indices, const Shape& table,
                   Shape points) {
  if (indices.size() != table.size()) {
    fail("the shape ", describe(table), " needs an optional index for each axis, not ",
         indices.size());
  }
  for (const std::optional<Tensor>& index : indices) {
    if (index) include_index(x, *index, points);
  }
  ir::Dims result = dims(points);
  if (std::ranges::all_of(indices, &std::optional<Tensor>::has_value)) return result;
  if (result.size() > table.size()) {
    fail("with an axis that has no index, the shape ", describe(points),
         " cannot have more axes than ", describe(table));
  }
  result.insert(result.begin(), table.size() - result.size(), 1);
  return result;
}

// Records a gather from, or a scatter into, the first operand.
Tensor trace_indexed(Op op, Tensors operands, const OptionalTensors& indices, const Shape& points) {
  Tensor table = operands[0];
  ir::Dims attributes;
  for (int axis = 0; axis < table.ndim(); ++axis) {
    attributes.push_back(indices[axis] ? ir::kIndexed : axis);
    if (indices[axis]) {
      operands.push_back(broadcast(*indices[axis], points));
    } else if (points[axis] > table.shape()[axis]) {
      fail("axis ", axis, " has no index, and is longer in the shape ", describe(points),
           " than in ", describe(table));
    }
  }
  check_can_pick(table.shape(), points);
  if (op == Op::kGather) return trace(op, table.dtype(), points, operands, attributes);
  if (operands[1].size() == 0) return table;
  return trace(op, table.dtype(), table.shape(), operands, attributes);
}

// Scatters combine 32 or 64 bits at a time.
DType scatter_dtype(DType dtype) {
  if (ir::byte_size(to_ir(dtype)) >= 4) return dtype;
  return is_float(dtype) ? DType::f32 : DType::i32;
}

// No atomic multiplies. So the updates are sorted by their places, and a scan multiplies each run.
Tensor multiply_at(const Tensor& base, const OptionalTensors& indices, const Tensor& updates) {
  const Tensor places = reshape(
      trace_indexed(Op::kGather, {iota(base.shape(), base.device())}, indices, updates.shape()),
      {-1});
  if (places.size() == 0) return base;
  const Tensor order = argsort(places);
  const auto within_runs = [site = Call::site()](const Tensors& earlier, const Tensors& later) {
    const ResumedCall call(site);
    return Tensors{later[0],
                   where(earlier[0] == later[0], earlier[1], ones_like(later[1])) * later[1]};
  };
  const Tensor sorted = places[order];
  Tensor factors = constant(1, base.dtype(), {base.size()}, base.device());
  // Of a run's products, the last counts.
  factors.set(sorted, associative_scan(within_runs, {sorted, reshape(updates, {-1})[order]})[1]);
  return base * reshaped(factors, base.shape());
}

// Without an op, it multiplies.
Tensor combine(const char* name, std::optional<Op> op, const Input& input,
               const OptionalTensors& indices, Operand&& updates) {
  const Call call(name, input.location());
  const Tensor& base = input.tensor();
  const Shape own = is_scalar(updates) ? Shape() : Access::tensor(updates).shape();
  const Shape points = make_shape(points_of(base, indices, base.shape(), own));
  const Tensor values = assignable(std::move(updates), base, points);
  const DType wide = scatter_dtype(base.dtype());
  const Tensors operands = {cast(base, wide), broadcast(cast(values, wide), points)};
  return cast(op ? trace_indexed(*op, operands, indices, points)
                 : multiply_at(operands[0], indices, operands[1]),
              base.dtype());
}

}  // namespace

Tensor take(Input x, Operand indices, int axis) {
  const Call call("take", x.location());
  const Tensor& table = x.tensor();
  const int along = normalize_axis(axis, table);
  OptionalTensors by_axis(table.ndim());
  by_axis[along] = index_tensor(std::move(indices), table, along, 0);
  return AdvancedIndex(table, by_axis, along).read();
}

Tensor take_along_axis(Input x, Operand indices, int axis) {
  const Call call("take_along_axis", x.location());
  const Tensor& table = x.tensor();
  const int along = normalize_axis(axis, table);
  const Tensor index = index_tensor(std::move(indices), table, along, table.ndim());
  ir::Dims others = dims(table.shape());
  others[along] = 1;
  if (index.ndim() != table.ndim() || !broadcast_shapes(make_shape(others), index.shape())) {
    fail("the shapes must have one rank and broadcast off axis ", along, ": ", describe(table),
         " and ", describe(index));
  }
  OptionalTensors by_axis(table.ndim());
  by_axis[along] = index;
  return gather(table, by_axis);
}

Tensor gather(Input x, const OptionalTensors& indices) {
  const Call call("gather", x.location());
  const Tensor& table = x.tensor();
  ir::Dims points = points_of(table, indices, table.shape(), {});
  if (std::ranges::none_of(indices, &std::optional<Tensor>::has_value)) return table;
  ir::Dims source = dims(table.shape());
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (indices[axis]) continue;
    if (points[axis] == 1) points[axis] = source[axis];
    if (source[axis] == 1) source[axis] = points[axis];
  }
  return trace_indexed(Op::kGather, {broadcast(table, make_shape(source))}, indices,
                       make_shape(points));
}

Tensor scatter(Input x, const OptionalTensors& indices, const Shape& result) {
  const Call call("scatter", x.location());
  const Tensor& values = x.tensor();
  const DType dtype = values.dtype() == DType::boolean ? DType::i64 : values.dtype();
  return cast(
      scatter_add(constant(0, scatter_dtype(dtype), result, values.device()), indices, values),
      dtype);
}

Tensor scatter_add(Input base, const OptionalTensors& indices, Operand updates) {
  return combine("scatter_add", Op::kScatterAdd, base, indices, std::move(updates));
}

Tensor scatter_prod(Input base, const OptionalTensors& indices, Operand updates) {
  return combine("scatter_prod", std::nullopt, base, indices, std::move(updates));
}

Tensor scatter_max(Input base, const OptionalTensors& indices, Operand updates) {
  return combine("scatter_max", Op::kScatterMax, base, indices, std::move(updates));
}

Tensor scatter_min(Input base, const OptionalTensors& indices, Operand updates) {
  return combine("scatter_min", Op::kScatterMin, base, indices, std::move(updates));
}

}  // namespace braze
