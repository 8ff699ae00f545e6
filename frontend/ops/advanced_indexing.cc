#include "frontend/ops/advanced_indexing.h"

#include <algorithm>

#include "braze/elementwise.h"
#include "braze/indexing.h"
#include "braze/operators.h"
#include "braze/reductions.h"
#include "frontend/trace/node.h"

namespace braze::frontend {

using ir::Op;

void include_index(const Tensor& table, const Tensor& index, Shape& points) {
  check_same_device(table, index);
  if (!is_integer(index.dtype())) {
    fail("indices into ", describe(table), " must be integers, not ", describe(index));
  }
  std::optional<Shape> shape = broadcast_shapes(points, index.shape());
  if (!shape) {
    fail("the index ", describe(index), " does not broadcast with the shape ", describe(points),
         ", in indexing ", describe(table));
  }
  points = *std::move(shape);
}

void check_can_pick(const Shape& table, const Shape& picked) {
  check_shape(picked);
  if (ir::product(extents(table)) == 0 && ir::product(extents(picked)) > 0) {
    fail("every index is out of range for the empty shape ", describe(table));
  }
}

AdvancedIndex::AdvancedIndex(Tensor table, const OptionalTensors& indices, int position)
    : table_(std::move(table)), position_(position) {
  for (const std::optional<Tensor>& index : indices) {
    if (!index) continue;
    include_index(table_, *index, points_);
    indices_.push_back(*index);
  }
  ir::Dims shape;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (indices[axis]) {
      attributes_.push_back(ir::kIndexed);
      continue;
    }
    const int64_t among_kept = std::ssize(shape);
    attributes_.push_back(among_kept + (among_kept < position ? 0 : std::ssize(points_)));
    shape.push_back(table_.shape()[axis]);
  }
  shape.insert(shape.begin() + position, points_.begin(), points_.end());
  shape_ = make_shape(shape);
  check_can_pick(table_.shape(), shape_);
}

Tensor AdvancedIndex::apply(Op op, const Shape& result, Tensors operands) const {
  const size_t trailing = shape_.size() - points_.size() - position_;
  for (const Tensor& index : indices_) {
    ir::Dims aligned = dims(index.shape());
    aligned.insert(aligned.end(), trailing, 1);
    operands.push_back(broadcast(reshaped(index, make_shape(aligned)), shape_));
  }
  return trace(op, table_.dtype(), result, operands, attributes_);
}

Tensor AdvancedIndex::read() const { return apply(Op::kGather, shape_, {table_}); }

Tensor AdvancedIndex::write_distinct(const Tensor& value) const {
  if (ir::product(extents(shape_)) == 0) return table_;
  return apply(Op::kScatterSet, table_.shape(), {table_, broadcast(value, shape_)});
}

Tensor AdvancedIndex::write(const Tensor& value) const {
  if (ir::product(extents(shape_)) == 0) return table_;
  ir::Dims aligned = dims(value.shape());
  aligned.insert(aligned.begin(), shape_.size() - aligned.size(), 1);
  const bool varies = ir::product(Extents(aligned).subspan(position_, points_.size())) > 1;
  return write_distinct(varies ? agree_on_duplicates(broadcast(value, shape_)) : value);
}

// Gives each point the update of the last point that has the same place.
Tensor AdvancedIndex::agree_on_duplicates(const Tensor& updates) const {
  ir::Dims places;
  for (size_t axis = 0; axis < attributes_.size(); ++axis) {
    if (attributes_[axis] == ir::kIndexed) places.push_back(table_.shape()[axis]);
  }
  const int64_t count = ir::product(extents(points_));
  const DType dtype = count <= INT32_MAX ? DType::i32 : DType::i64;
  const Device device = table_.device();
  const OptionalTensors indices(indices_.begin(), indices_.end());
  const AdvancedIndex numbering(constant(0, dtype, make_shape(places), device), indices, 0);
  const Tensor last_points = numbering.apply(
      Op::kScatterMax, make_shape(places), {numbering.table_, cast(iota(points_, device), dtype)});

  ir::Dims by_point = dims(shape_);
  auto* const first = by_point.begin() + position_;
  by_point.insert(by_point.erase(first, first + points_.size()), count);
  return take(reshaped(updates, make_shape(by_point)),
              AdvancedIndex(last_points, indices, 0).read(), position_);
}

void check_decides_shape(const Tensor& data) {
  if (!node_of(data).is_tracer()) return;
  fail(
      "the shape of the result depends on the data, which is unknown inside compile(), "
      "grad(), vmap() and the body of a loop; use operations of a fixed shape, such as where, sort "
      "or scatter");
}

Tensor true_positions(const Tensor& mask) {
  check_decides_shape(mask);
  const Tensor flat = reshaped(mask, {mask.size()});
  const auto count = sum(flat).item<int64_t>();
  const Device device = mask.device();
  if (count == 0) return constant(0, DType::i64, {0}, device);
  // Each true element has a place from 1 on, and the others all write 0 to place 0.
  const Tensor positions = iota(flat.shape(), device);
  const Tensor zero = constant_like(0, positions);
  const Tensor placed =
      trace(Op::kScatterSet, DType::i64, {count + 1},
            {constant(0, DType::i64, {count + 1}, device), where(flat, positions, zero),
             where(flat, cumulative_sum(flat), zero)},
            {ir::kIndexed});
  return placed[slice(1, none)];
}

}  // namespace braze::frontend
