#include "braze/sorting.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "braze/elementwise.h"
#include "braze/indexing.h"
#include "braze/manipulation.h"
#include "braze/operators.h"
#include "braze/reductions.h"
#include "braze/searching.h"
#include "frontend/ops/advanced_indexing.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;
using ir::Op;

namespace {

// From this many elements for each one wanted, topk looks at the maxima of groups first.
constexpr int64_t kLeastElementsPerWanted = 64;

Tensor sort_last_axis(Op op, const Tensor& x, SortOrder order) {
  return trace(op, op == Op::kSort ? x.dtype() : DType::i64, x.shape(), {x},
               {order == SortOrder::descending ? 1 : 0});
}

Tensor sort_along(Op op, const Tensor& x, int axis, SortOrder order) {
  const int along = normalize_axis(axis, x);
  return moveaxis(sort_last_axis(op, moveaxis(x, along, -1), order), -1, along);
}

// Integers or bools that are in the order in which sort puts the elements.
Tensor integer_keys(const Tensor& x) {
  if (!is_float(x.dtype())) return x;
  const DType dtype = signed_dtype_like(x.dtype());
  const auto highest = static_cast<int64_t>(ir::highest(to_ir(dtype)));
  const Tensor bits = bitcast(x, dtype);
  return where(isnan(x), highest, where(bits < 0, -(bits & highest), bits));
}

Tensor first_positions(const Tensor& x, int64_t k, SortOrder order) {
  return sort_last_axis(Op::kArgSort, x, order)[{ellipsis, slice(none, k)}];
}

// The k largest of a row lie in the k groups with the largest maxima, so only those are sorted.
// Groups are runs of the row and keep their order, which leaves ties to the earlier element.
Tensor largest_positions(const Tensor& keys, int64_t k) {
  const int64_t length = keys.shape()[-1];
  const int64_t rows = keys.size() / length;
  const auto group = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::sqrt(static_cast<double>(length) / k))));
  const int64_t groups = ir::ceil_div(length, group);
  const Tensor lowest = scalar(ir::lowest(to_ir(keys.dtype())), keys.dtype(), {}, keys.device());
  const Tensor flat = reshaped(keys, {rows, length});
  const Tensor grouped =
      reshaped(pad(flat, {{0, 0}, {0, groups * group - length}}, lowest), {rows, groups, group});
  const Tensor chosen = sort(first_positions(max(grouped, {-1}), k, SortOrder::descending));
  const Tensor candidates = take_along_axis(grouped, chosen[{ellipsis, newaxis}], 1);
  const Tensor best =
      first_positions(reshaped(candidates, {rows, k * group}), k, SortOrder::descending);
  ir::Dims shape = dims(keys.shape());
  shape.back() = k;
  return reshaped(take_along_axis(chosen, floor_divide(best, group)) * group + best % group,
                  make_shape(shape));
}

// The runs of equal elements in a sorted vector.
struct Runs {
  explicit Runs(const Tensor& sorted) : is_start(constant_like(1, cast(sorted, DType::boolean))) {
    if (sorted.size() > 1) {
      is_start = pad(sorted[slice(1, none)] != sorted[slice(none, -1)], {{1, 0}}, true);
    }
    check_decides_shape(sorted);
    sorted.eval();
    starts = true_positions(is_start);
    values = take(sorted, starts);
  }

  [[nodiscard]] Tensor counts() const { return diff(pad(starts, {{0, 1}}, is_start.size())); }

  Tensor is_start;
  Tensor starts;
  Tensor values;
};

Tensor flattened(const Tensor& x) { return reshaped(x, {x.size()}); }

}  // namespace

Tensor sort(Input x, int axis, SortOrder order) {
  const Call call("sort", x.location());
  return sort_along(Op::kSort, x.tensor(), axis, order);
}

Tensor argsort(Input x, int axis, SortOrder order) {
  const Call call("argsort", x.location());
  return sort_along(Op::kArgSort, x.tensor(), axis, order);
}

TopK topk(Input x, Int k, int axis, SortOrder order) {
  const Call call("topk", x.location());
  const int along = normalize_axis(axis, x.tensor());
  const int64_t length = x.tensor().shape()[along];
  if (k.value < 0 || k.value > length) {
    fail("cannot take ", k.value, " elements along axis ", along, " of ", describe(x.tensor()));
  }
  const Tensor rows = moveaxis(x, along, -1);
  Tensor positions;
  if (k.value > 0 && rows.size() > 0 && length >= kLeastElementsPerWanted * k.value) {
    const Tensor keys = integer_keys(rows);
    positions = largest_positions(order == SortOrder::descending ? keys : ~keys, k.value);
  } else {
    positions = first_positions(rows, k.value, order);
  }
  const Tensor indices = moveaxis(positions, -1, along);
  return {take_along_axis(x, indices, along), indices};
}

Tensor unique_values(Input x) {
  const Call call("unique_values", x.location());
  return Runs(sort(flattened(x.tensor()))).values;
}

UniqueCounts unique_counts(Input x) {
  const Call call("unique_counts", x.location());
  const Runs runs(sort(flattened(x.tensor())));
  return {runs.values, runs.counts()};
}

UniqueAll unique_all(Input x) {
  const Call call("unique_all", x.location());
  const Tensor flat = flattened(x.tensor());
  check_decides_shape(flat);
  const Tensor order = argsort(flat).eval();
  const Runs runs(take(flat, order));
  const Tensor inverse =
      trace(Op::kScatterSet, DType::i64, flat.shape(),
            {constant_like(0, order), cumulative_sum(runs.is_start) - 1, order}, {ir::kIndexed});
  return {runs.values, take(order, runs.starts), reshaped(inverse, x.tensor().shape()),
          runs.counts()};
}

UniqueInverse unique_inverse(Input x) {
  const Call call("unique_inverse", x.location());
  UniqueAll all = unique_all(x);
  return {std::move(all.values), std::move(all.inverse_indices)};
}

Tensor isin(Operand x, Operand set) {
  const Call call("isin", Access::location(x));
  if (is_scalar(set)) return x == set;
  if (is_scalar(x)) return any(x == set);
  const Tensor& elements = Access::tensor(x);
  check_same_device(elements, Access::tensor(set));
  const Tensor table = sort(flattened(Access::tensor(set)));
  if (table.size() == 0) return constant(0, DType::boolean, elements.shape(), elements.device());
  return take(table, minimum(searchsorted(table, elements), table.size() - 1)) == elements;
}

}  // namespace braze
