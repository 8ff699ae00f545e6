// What is computed from LU factors.
#include "frontend/ops/lu.h"

#include "braze/braze.h"
#include "braze/control.h"
#include "frontend/ops/products.h"
#include "frontend/ops/right_sides.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

Tensor frontend::unit_lower(const Tensor& factors) {
  return where(eye(factors.shape()[-1], DType::boolean, factors.device()), 1, tril(factors));
}

// Each row of the result follows the exchanges backwards, to the row that it comes from.
Tensor frontend::exchange_rows(const Tensor& matrices, const Tensor& pivots) {
  const int64_t n = pivots.shape()[-1];
  if (matrices.size() == 0 || pivots.size() == 0) return matrices;
  const auto undo = [&, site = Call::site()](const Tensor& step, const Tensors& state) {
    const ResumedCall call(site);
    const Tensor row = n - 1 - step;
    const Tensor other = cast(dynamic_slice(pivots, row, 1, -1), DType::i64);
    return Tensors{where(state[0] == row, other, where(state[0] == other, row, state[0]))};
  };
  const Tensor start = broadcast(iota({n}, pivots.device()), pivots.shape());
  const Tensors both =
      broadcast_arrays({matrices, expand_dims(fori_loop(0, n, undo, {start})[0], -1)});
  return take_along_axis(both[0], both[1], -2);
}

Tensor frontend::signed_pivots(const linalg::Lu& lu) {
  const Tensor on_diagonal = linalg::diagonal(lu.factors);
  const Tensor stays = lu.pivots == iota({lu.pivots.shape()[-1]}, lu.pivots.device());
  return where(stays, on_diagonal, -on_diagonal);
}

Tensor linalg::lu_solve(const Lu& lu, Input b) {
  const Call call("lu_solve", b.location());
  const Tensor& factors = lu.factors;
  if (factors.ndim() < 2 || factors.shape()[-2] != factors.shape()[-1] ||
      !is_integer(lu.pivots.dtype()) ||
      lu.pivots.shape() != with_axes(batch_shape(factors), {factors.shape()[-1]})) {
    fail("these are not factors and their pivots: ", describe(factors), " and ",
         describe(lu.pivots));
  }
  return solve_for_sides(factors, b.tensor(), [&](const Tensor& wide, const Tensor& sides) {
    const Tensor half =
        solve_triangular(unit_lower(wide), exchange_rows(sides, lu.pivots), Triangle::lower);
    return solve_triangular(wide, half, Triangle::upper);
  });
}

linalg::Slogdet linalg::slogdet(Input a) {
  const Call call("slogdet", a.location());
  const DType dtype = as_float(a.tensor().dtype());
  const Tensor pivots = signed_pivots(lu_factor(cast(a.tensor(), arithmetic_dtype(dtype))));
  return {cast(prod(sign(pivots), -1) + 0, dtype),
          cast(sum(log(abs(pivots)), -1), part_dtype(dtype))};
}

}  // namespace braze
