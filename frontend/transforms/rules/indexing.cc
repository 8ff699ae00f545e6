// Gathers and scatters, which are each other's adjoints.
#include <algorithm>

#include "frontend/transforms/rules/families.h"
#include "ir/attributes.h"

namespace braze::frontend {
namespace {

using ir::Op;

// The place in a table of each point of a gather or a scatter.
struct Places {
  explicit Places(const Step& step)
      : sources(ir::axis_sources(step.operation.node())),
        table(step.x[0].shape()),
        points((step.operation.op() == Op::kGather ? step.y[0] : step.x[1]).shape()),
        indices(step.x.end() - ir::indexed_axis_count(step.operation.node()), step.x.end()) {}

  [[nodiscard]] Tensor read(const Tensor& from) const { return apply(Op::kGather, points, {from}); }
  [[nodiscard]] Tensor write(Op op, const Tensor& base, const Tensor& updates) const {
    return apply(op, table, {base, updates});
  }

  // Whether any two points differ along an axis that has no index, and so cannot meet.
  [[nodiscard]] bool are_distinct() const {
    for (int axis = 0; axis < std::ssize(points); ++axis) {
      if (points[axis] > 1 && std::ranges::count(sources, axis) == 0) return false;
    }
    return true;
  }

  // The indexed axis, if there is one, and each row along it has one point, in the rows' order.
  [[nodiscard]] std::optional<int> axis_of_choice() const {
    if (indices.size() != 1 || !are_distinct()) return std::nullopt;
    int64_t previous = -1;
    for (int axis = 0; axis < std::ssize(table); ++axis) {
      const int64_t source = sources[axis];
      if (source == ir::kIndexed) continue;
      if (source <= previous || points[source] != table[axis]) return std::nullopt;
      previous = source;
    }
    return static_cast<int>(std::ranges::find(sources, ir::kIndexed) - sources.begin());
  }

  // Cuts to length 1 the axes along which no index changes, such as those within a row.
  [[nodiscard]] Places without_shared_axes() const {
    Places fewer = *this;
    ir::Dims table_shape = dims(table);
    ir::Dims points_shape = dims(points);
    for (Tensor& index : fewer.indices) index = before_broadcast(index);
    for (size_t axis = 0; axis < sources.size(); ++axis) {
      const int64_t source = sources[axis];
      const auto is_constant = [&](const Tensor& index) {
        return with_rank(index.shape(), static_cast<int>(points.size()))[source] == 1;
      };
      if (source != ir::kIndexed && std::ranges::all_of(fewer.indices, is_constant))
        table_shape[axis] = points_shape[source] = 1;
    }
    fewer.table = make_shape(table_shape);
    fewer.points = make_shape(points_shape);
    for (Tensor& index : fewer.indices) index = broadcast(index, fewer.points);
    return fewer;
  }

  ir::Dims sources;
  Shape table;
  Shape points;
  Tensors indices;

 private:
  [[nodiscard]] Tensor apply(Op op, const Shape& shape, Tensors operands) const {
    operands.insert(operands.end(), indices.begin(), indices.end());
    return trace(op, operands[0].dtype(), shape, operands, sources);
  }
};

// The adjoint of a choice from each row, as elementwise work that fuses with what reads it.
Tensor one_hot(const Places& places, int axis, const Tensor& g) {
  ir::Dims rows = dims(places.table);
  ir::Dims along(rows.size(), 1);
  std::swap(rows[axis], along[axis]);
  const Tensor positions =
      cast(iota({along[axis]}, g.device()), along[axis] <= INT32_MAX ? DType::i32 : DType::i64);
  // Reading the positions wraps a negative index, and reports one that is out of range.
  const Tensor chosen = broadcast(take(positions, before_broadcast(places.indices[0])), g.shape());
  const Tensor value = reshaped(g, make_shape(rows));
  return where(reshaped(positions, make_shape(along)) == reshaped(chosen, make_shape(rows)), value,
               constant_like(0, value));
}

void gather_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Places places(step);
  const Tensor& table = step.x[0];
  const Tensor& g = cotangents[0];
  if (const std::optional<int> axis = places.axis_of_choice(); axis && sums.choose_dense(table))
    return sums.add(table, one_hot(places, *axis, g));
  const Tensor sum = sums.take(table);
  if (places.are_distinct()) {
    const Tensor base = widened(or_zeros(sum, table));
    sums.add(table, places.write(Op::kScatterSet, base,
                                 is_null(sum) ? widened(g) : places.read(base) + g));
  } else {
    sums.add(table, places.write(Op::kScatterAdd, widened(or_zeros(sum, table)), widened(g)));
  }
}

void scatter_add_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  sums.add(step.x[1], Places(step).read(cotangents[0]));
  sums.add(step.x[0], cotangents[0]);
}

// Of the updates that share a place, only the last counts.
Tensor is_last_in_its_place(const Places& places, Device device) {
  const DType dtype = ir::product(extents(places.points)) <= INT32_MAX ? DType::i32 : DType::i64;
  const Tensor order = cast(iota(places.points, device), dtype);
  const Tensor none_yet = constant(0, dtype, places.table, device);
  return places.read(places.write(Op::kScatterMax, none_yet, order)) == order;
}

void scatter_set_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Places places(step);
  const Tensor& g = cotangents[0];
  const Tensor zeros = constant_like(0, step.x[1]);
  if (sums.wants(step.x[1])) {
    const Tensor read = places.read(g);
    sums.add(step.x[1], places.are_distinct()
                            ? read
                            : where(is_last_in_its_place(places.without_shared_axes(), g.device()),
                                    read, zeros));
  }
  sums.add(step.x[0], places.write(Op::kScatterSet, g, zeros));
}

// The base and the updates that equal the extreme share its derivative.
Tensors scatter_extreme_jvp(const Step& step, const Tensors& tangents) {
  const Places places(step);
  const Tensor base_wins = step.x[0] == step.y[0];
  const Tensor update_wins = step.x[1] == places.read(step.y[0]);
  const auto total = [&](const Tensor& of_base, const Tensor& of_updates) {
    return places.write(Op::kScatterAdd, where(base_wins, of_base, constant_like(0, of_base)),
                        where(update_wins, of_updates, constant_like(0, of_updates)));
  };
  return {total(or_zeros(tangents[0], step.x[0]), or_zeros(tangents[1], step.x[1])) /
          total(constant_like(1, step.x[0]), constant_like(1, step.x[1]))};
}

Tensors batch_indexing(const Batch& batch) {
  ir::Dims sources = batch.operation.attributes();
  for (int64_t& source : sources) source += source == ir::kIndexed ? 0 : 1;
  Tensors operands = batch.all_mapped();
  if (batch.operation.op() == Op::kGather && !batch.is_mapped(0)) {
    operands[0] = batch.x[0];
  } else {
    sources.insert(sources.begin(), 0);
  }
  return batch.apply(std::move(operands), sources);
}

constexpr auto kIndexingRules = std::to_array<Rules>({
    {.op = Op::kGather, .jvp = linear_jvp, .vjp = gather_vjp, .batch = batch_indexing},
    {.op = Op::kScatterAdd, .jvp = linear_jvp, .vjp = scatter_add_vjp, .batch = batch_indexing},
    {.op = Op::kScatterSet, .jvp = linear_jvp, .vjp = scatter_set_vjp, .batch = batch_indexing},
    {.op = Op::kScatterMax, .jvp = scatter_extreme_jvp, .batch = batch_indexing},
    {.op = Op::kScatterMin, .jvp = scatter_extreme_jvp, .batch = batch_indexing},
});

}  // namespace

absl::Span<const Rules> indexing_rules() { return kIndexingRules; }

}  // namespace braze::frontend
