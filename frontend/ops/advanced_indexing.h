// NumPy's indexing by integer tensors, for reading and for writing.
#pragma once

#include <optional>
#include <vector>

#include "frontend/trace/trace.h"

namespace braze::frontend {

using OptionalTensors = std::vector<std::optional<Tensor>>;

// The index tensors broadcast to one shape, the points. In what is picked, the points' axes stand
// at `position` among the table's axes that have no index.
class AdvancedIndex {
 public:
  // `indices` has an entry for each axis of the table.
  AdvancedIndex(Tensor table, const OptionalTensors& indices, int position);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] Tensor read() const;
  // The table with `value`, which has its dtype and broadcasts to shape(), in the picked places.
  [[nodiscard]] Tensor write(const Tensor& value) const;
  // The same, where no place is picked twice.
  [[nodiscard]] Tensor write_distinct(const Tensor& value) const;

 private:
  [[nodiscard]] Tensor apply(ir::Op op, const Shape& result, Tensors operands) const;
  [[nodiscard]] Tensor agree_on_duplicates(const Tensor& updates) const;

  Tensor table_;
  Tensors indices_;
  int position_;
  Shape points_;
  Shape shape_;
  ir::Dims attributes_;  // as for Op::kGather
};

// Checks that `index` holds integers and is on the table's device, and broadcasts `points` with it.
void include_index(const Tensor& table, const Tensor& index, Shape& points);
// No index is in range on an empty axis, and a kernel would have no element to read instead.
void check_can_pick(const Shape& table, const Shape& picked);

// Throws inside compile(), where `data` has no values that a result's shape could depend on.
void check_decides_shape(const Tensor& data);

// The row-major positions of the elements that are true. Evaluates their count.
Tensor true_positions(const Tensor& mask);

}  // namespace braze::frontend
