// The rows are cut into blocks, and a group has a tile for each block that it reaches into. One
// batched product multiplies every tile by the matrix of its group. The number of tiles is bounded
// by the shapes, so the offsets stay on the device.
#include "braze/braze.h"
#include "braze/transforms.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

namespace {

// Tensor cores read each tile's matrix in place. Elsewhere it is copied, so tiles are few.
int64_t rows_in_group_tile(const Tensor& x, const Tensor& w) {
  constexpr int64_t kTensorCoreRows = 128;
  constexpr int64_t kLargestStreamedRows = 32;
  const int64_t even_share = ir::ceil_div(x.shape()[0], w.shape()[0]);
  const DType dtype = promote(x.dtype(), w.dtype());
  const bool is_in_place =
      (dtype == DType::f16 || dtype == DType::bf16) && x.device() != Device::cpu();
  if (!is_in_place) return even_share;
  return even_share > kLargestStreamedRows ? kTensorCoreRows : ir::round_up(even_share, 8);
}

// One that is out of order or out of range becomes a bad index. throw_failure() words the error.
Tensor checked_offsets(const Tensor& given, int64_t rows) {
  const Tensor offsets = given.astype(DType::i64);
  const Tensor before = pad(offsets[slice(none, -1)], {{1, 0}});
  return take(arange(rows + 1, DType::i64, given.device()),
              where(offsets < before, rows + 1, offsets));
}

// A tile also holds rows of other groups, whose products nothing reads. In a gradient their zeros
// could meet a NaN.
Tensor multiply_tiles(const Tensor& tiles, const Tensor& matrices, const Tensor& is_own) {
  const auto backward = [&](const Tensors& in, const Tensors& /*values*/, const Tensors& g) {
    const auto own_rows = [&](const Tensor& rows) { return where(is_own, rows, zeros_like(rows)); };
    return Tensors{own_rows(matmul(g[0], in[1].T())), matmul(own_rows(in[0]).T(), g[0])};
  };
  const DType dtype = promote(tiles.dtype(), matrices.dtype());
  return custom_vjp([](const Tensors& in) { return Tensors{matmul(in[0], in[1])}; }, backward,
                    {cast(tiles, dtype), cast(matrices, dtype)})[0];
}

}  // namespace

Tensor grouped_matmul(Input x, Input w, Input offsets) {
  const Call call("grouped_matmul", x.location());
  const Tensor& left = x.tensor();
  const Tensor& right = w.tensor();
  if (left.ndim() != 2 || right.ndim() != 3 || left.shape()[1] != right.shape()[1])
    fail("needs [rows, k] and [groups, k, n], not ", describe(left), " and ", describe(right));
  const int64_t rows = left.shape()[0];
  const int64_t groups = right.shape()[0];
  const int64_t columns = right.shape()[2];
  if (offsets.tensor().shape() != Shape{groups + 1} || !is_integer(offsets.tensor().dtype()))
    fail(groups, " groups need ", groups + 1, " integer offsets, not ", describe(offsets.tensor()));
  if (rows == 0 || groups == 0 || columns == 0)
    return zeros({rows, columns}, promote(left.dtype(), right.dtype()), left.device());

  const auto count_to = [&](int64_t count) { return arange(count, DType::i64, left.device()); };
  const int64_t tile = rows_in_group_tile(left, right);
  const int64_t blocks = ir::ceil_div(rows, tile);
  const int64_t tiles = std::min(rows, blocks + groups - 1);
  const Tensor bounds = checked_offsets(offsets.tensor(), rows);
  const Tensor starts = bounds[slice(none, -1)];
  const Tensor ends = bounds[slice(1, none)];
  const Tensor first_blocks = floor_divide(starts, tile);
  const Tensor own_tiles =
      where(starts < ends, floor_divide(ends + (tile - 1), tile) - first_blocks, 0);
  const Tensor tile_ends = cumulative_sum(own_tiles, 0);
  const Tensor shifts =
      tile_ends - own_tiles - first_blocks;  // from a block to the group's tile of it

  const Tensor owners = minimum(searchsorted(tile_ends, count_to(tiles), Side::right), groups - 1);
  const Tensor sources = clip(count_to(tiles) - shifts[owners], 0, blocks - 1);
  const Tensor padded =
      reshape(pad(left, {{0, blocks * tile - rows}, {0, 0}}), {blocks, tile, left.shape()[1]});
  const auto of_tiles = [](const Tensor& values) { return reshape(values, {-1, 1, 1}); };
  const Tensor held = of_tiles(sources) * tile + expand_dims(count_to(tile), 1);
  const Tensor is_own = held >= of_tiles(starts[owners]) && held < of_tiles(ends[owners]) &&
                        of_tiles(count_to(tiles) < tile_ends[-1]);
  const Tensor products =
      reshape(multiply_tiles(padded[sources], right[owners], is_own), {-1, columns});

  const Tensor row = count_to(rows);
  const Tensor group = minimum(searchsorted(ends, row, Side::right), groups - 1);
  const Tensor found = products[clip(row + shifts[group] * tile, 0, tiles * tile - 1)];
  return where(expand_dims(row >= starts[0] && row < ends[-1], 1), found, zeros_like(found));
}

}  // namespace braze
