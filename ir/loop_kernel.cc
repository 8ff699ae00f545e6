#include "ir/loop_kernel.h"
#include <array>

namespace braze::ir {

Coordinates Share::element(IndexPool& pool, const Dims& shape, Index row, int64_t number) const {
  const Coordinates at = {pool.literal(number / inner),
                          rows == 1 ? IndexPool::kZero : pool.divide(row, lanes),
                          pool.literal(number % inner)};
  return reshape(pool, at, {outer, rows, inner}, shape);
}

Coordinates Share::element(IndexPool& pool, const Dims& shape, Index row, Index number) const {
  const Coordinates at = {pool.divide(number, inner), rows == 1 ? IndexPool::kZero : row,
                          pool.modulo(number, inner)};
  return reshape(pool, at, {outer, rows, inner}, shape);
}

Share::Split Share::split(IndexPool& pool, const Dims& shape, const Coordinates& at) const {
  std::array<Coordinates, 2> places;
  std::array<Dims, 2> shapes;
  int64_t before = 1;
  for (size_t axis = 0; axis < shape.size(); before *= shape[axis++]) {
    const size_t part = before >= outer && before < outer * rows ? 0 : 1;
    places[part].push_back(at[axis]);
    shapes[part].push_back(shape[axis]);
  }
  return {flatten(pool, places[0], shapes[0]), flatten(pool, places[1], shapes[1])};
}

std::optional<int64_t> Share::number_of(IndexPool& pool, const Dims& shape, Index row,
                                        const Coordinates& at) const {
  const Index position = flatten(pool, at, shape);
  const Sum rest = pool[rows == 1 ? position : pool.add(position, pool.divide(row, lanes), -inner)];
  if (rest.terms.empty()) {
    const int64_t within = rest.constant() % (rows * inner);
    const int64_t before = rest.constant() / (rows * inner);
    if (rest.constant() < 0 || within >= inner || before >= outer) return std::nullopt;
    return before * inner + within;
  }
  // The digits of a position do not always join again.
  for (int64_t number = 0; number < count(); ++number) {
    if (flatten(pool, element(pool, shape, row, number), shape) == position) return number;
  }
  return std::nullopt;
}

std::optional<Share::Held> Share::held_in_warp(IndexPool& pool, const Dims& shape, Index row,
                                               const Coordinates& at) const {
  if (lanes > 1 || rows % kWarpLanes != 0) return std::nullopt;
  const Share whole{outer, rows / kWarpLanes, inner * kWarpLanes, kWarpLanes};
  const std::optional<int64_t> number = whole.number_of(pool, shape, row, at);
  if (!number) return std::nullopt;
  return Held{static_cast<int>(*number % whole.inner / inner),
              *number / whole.inner * inner + *number % inner};
}

bool lanes_share_reduction(IndexPool& pool, Index element, int64_t length, Index lane, int lanes) {
  return lanes > 1 && length % lanes == 0 && pool.stride(element, lane) == 0;
}

int64_t LoopKernel::cached_elements() const {
  int64_t size = 1;
  int64_t padding = 0;
  for (auto axis = tile.rbegin(); axis != tile.rend(); ++axis) {
    padding += axis->radius * size;
    size *= axis->extent();
  }
  return 2 * (size + 2 * round_up(padding, tile.back().threads));
}

// Rolls nest as deeply as indices may, which is a few levels.
std::optional<Shift> shift_between(IndexPool& pool, Index origin, Index position, int64_t extent) {
  if (const Sum rest = pool[pool.add(position, origin, -1)]; rest.terms.empty()) {
    return Shift{rest.constant()};
  }
  const Sum sum = pool[position];
  if (sum.terms.size() != 1 || sum.terms[0].coefficient != 1) return std::nullopt;
  const Atom atom = pool.atom(sum.terms[0].atom);
  if (atom.kind != Atom::Kind::kDigit || atom.divisor != 1 || atom.modulus != extent) {
    return std::nullopt;
  }
  const std::optional<Shift> inner = shift_between(pool, origin, atom.inner, extent);
  if (!inner) return std::nullopt;
  const int64_t forward = floor_mod(inner->distance + sum.constant(), extent);
  return Shift{2 * forward > extent ? forward - extent : forward, true};
}

}  // namespace braze::ir
