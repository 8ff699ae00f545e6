// Seeded chains of views, products and epilogues. Their values are small integers and halves, so
// every order of operations gives the reference's result.
#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using Extents = std::vector<int64_t>;

class RandomProducts : public DeviceTest {
 protected:
  int pick(int count) { return static_cast<int>(random_() % count); }

  Tensor stored(const Extents& shape) {
    const Tensor integers = input(shape, DType::i32, -3, 4);
    return asarray(integers.to_vector<float>(), shape, device());
  }

  // A tensor of this shape, seen through up to `depth` views.
  Tensor operand(Extents shape, int depth = 2) {
    if (depth == 0) return stored(shape);
    const int axis = pick(static_cast<int>(shape.size()));
    const Extents wanted = shape;
    switch (pick(7)) {
      case 0: {
        const int other = pick(static_cast<int>(shape.size()));
        std::vector<int> order(shape.size());
        std::iota(order.begin(), order.end(), 0);
        std::swap(order[axis], order[other]);
        std::swap(shape[axis], shape[other]);
        return permute_dims(operand(shape, depth - 1), order);
      }
      case 1: {
        const int64_t step = 1 + pick(2);
        const int64_t start = pick(5);
        shape[axis] = start + shape[axis] * step + 1;
        const Tensor first = moveaxis(operand(shape, depth - 1), axis, 0);
        return moveaxis(first[slice(start, shape[axis] - 1, step)], 0, axis);
      }
      case 2:
        shape[axis] = 1;
        return broadcast_to(operand(shape, depth - 1), wanted);
      case 3:
        std::ranges::rotate(shape, shape.begin() + axis);
        return reshape(operand(shape, depth - 1), wanted);
      case 4:
        shape.insert(shape.begin(), 3);
        return operand(shape, depth - 1)[pick(3)];
      case 5:
        return pick(3) == 0 ? flip(operand(shape, depth - 1), axis) : stored(shape);
      default:
        return stored(shape);
    }
  }

  Tensor follow(const Tensor& y) {
    const Extents shape(y.shape().begin(), y.shape().end());
    const double factor = std::array{2.0, -0.5, 1.0, 0.0}[pick(4)];
    switch (pick(9)) {
      case 0:
        return y * factor;
      case 1:
        return -y / 4;
      case 2:
        return y + operand({shape.back()});
      case 3:
        return operand(shape) * factor + y;
      case 4:
        return operand(shape) - y;
      case 5:
        return y - operand(shape) * factor;
      case 6:
        return maximum(y, factor);
      case 7:
        return reshape(y, {-1, shape[shape.size() - 1 - pick(2)]});
      default:
        return operand({shape.back()}) - y;
    }
  }

  Tensors program() {
    Extents a(pick(3));
    for (int64_t& extent : a) extent = 1 + pick(3);
    Extents b = pick(3) == 0 ? Extents() : a;
    const int64_t k = 16 + pick(3);
    a.insert(a.end(), {pick(6) == 0 ? 1 : 16 + pick(2), k});
    b.insert(b.end(), {k, 17 + pick(4)});
    // Products from the same seed are alike, so they can share a call.
    const uint64_t seed = random_();
    Tensors results(std::array{1, 1, 2, 4}[pick(4)]);
    for (Tensor& y : results) {
      random_.seed(seed);
      const Tensor left = operand(a);
      y = matmul(left, operand(b));
      for (int step = pick(5); step > 0; --step) y = follow(y);
    }
    if (pick(4) == 0) results = {results.front() + results.back()};
    return results;
  }

  std::mt19937_64 random_;
};
BRAZE_ON_EVERY_DEVICE(RandomProducts);

TEST_P(RandomProducts, MatchTheReference) {
  for (int seed = 0; seed < 40; ++seed) {
    random_.seed(seed);
    const Tensors results = program();
    ASSERT_THAT(results, MatchesReferenceInPlace()) << "seed " << seed;
  }
}

}  // namespace
}  // namespace braze::test
