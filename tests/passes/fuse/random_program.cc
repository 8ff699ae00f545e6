#include "tests/passes/fuse/random_program.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "frontend/trace/trace.h"
#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using enum DType;
using frontend::is_float;
using Extents = std::vector<int64_t>;

Extents extents_of(const Tensor& x) { return {x.shape().begin(), x.shape().end()}; }

// x[:, ..., :, part], with `part` on the given axis.
template <class Use>
Tensor on_axis(int axis, const Index& part, const Use& use) {
  const Index all = slice();
  if (axis == 0) return use({part});
  if (axis == 1) return use({all, part});
  return axis == 2 ? use({all, all, part}) : use({all, all, all, part});
}

Tensor part_of(const Tensor& x, int axis, const Index& part) {
  return on_axis(axis, part, [&](std::initializer_list<Index> indices) { return x[indices]; });
}

// Each draw is a statement of its own, so that a seed means one program under every compiler.
class Builder {
 public:
  Builder(const Recipe& recipe, Device device)
      : recipe_(recipe), device_(device), random_(recipe.seed), generator_(recipe.seed) {}

  Tensors steps() {
    budget_ = one_of<int64_t>({60, 2000, 2000, 12000, 12000, 40000});
    const DType dtype = any_dtype();
    values_.push_back(input(any_shape(), dtype));
    for (const size_t count = 3 + below(kMaxProgramSteps - 2); values_.size() < count;) {
      const Tensor next = step(recent());
      if (next.size() > 3 * budget_ || next.ndim() > kMaxRank) continue;
      if (recipe_.stored.contains(static_cast<int>(values_.size()))) next.eval();
      values_.push_back(next);
    }
    return values_;
  }

  std::vector<int> outputs() {
    std::vector<int> chosen = {static_cast<int>(values_.size()) - 1};
    for (int64_t more = below(4); more > 0; --more) chosen.push_back(below(std::ssize(values_)));
    return chosen;
  }

 private:
  static constexpr int kMaxRank = 4;

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool one_in(int64_t n) { return below(n) == 0; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  int axis_of(const Tensor& x) { return one_in(3) ? x.ndim() - 1 : below(x.ndim()); }
  DType any_dtype() {
    return one_in(3) ? kRealDTypes[below(std::ssize(kRealDTypes))]
                     : one_of({f32, f32, f32, i32, bf16});
  }

  std::vector<int> permutation(int size) {
    std::vector<int> order(size);
    std::iota(order.begin(), order.end(), 0);
    for (int i = size - 1; i > 0; --i) std::swap(order[i], order[below(i + 1)]);
    return order;
  }

  // Small, or a power of two, or next to one.
  int64_t any_extent(int64_t most) {
    if (one_in(150)) return 0;
    if (one_in(3)) return std::min(most, one_of<int64_t>({1, 2, 3, 3, 4, 5, 7, 8, 12, 13, 24}));
    const int64_t power = std::bit_floor(static_cast<uint64_t>(most)) >> one_of({0, 0, 1, 2, 3, 5});
    return std::max<int64_t>(1, power + one_of<int64_t>({0, 0, 0, -1, 1, power / 4}));
  }

  Extents any_shape() {
    const int rank = one_of({1, 2, 2, 2, 2, 3, 3, 4});
    Extents shape(rank);
    int64_t left = budget_;
    int axes_left = rank;
    for (const int axis : permutation(rank)) {
      const bool takes_the_rest = --axes_left == 0 || one_in(4);
      shape[axis] = any_extent(takes_the_rest ? left : static_cast<int64_t>(std::sqrt(left)));
      left = std::max<int64_t>(1, left / std::max<int64_t>(1, shape[axis]));
    }
    return shape;
  }

  // Whole numbers add up exactly, which leaves a wrong sum no room to hide.
  Tensor input(const Extents& shape, DType dtype) {
    constexpr double kInf = std::numeric_limits<double>::infinity();
    const bool whole = !is_float(dtype) || one_in(2);
    const bool spoiled = is_float(dtype) && one_in(12);
    std::vector<uint64_t> elements(ir::product(shape));
    for (uint64_t& element : elements) {
      const int64_t number = dtype == boolean ? below(2) : below(17) - 8;
      const double fraction = static_cast<double>(random_() >> 11) * 0x1p-51 - 2;
      element = whole ? ir::from_int(number, frontend::to_ir(dtype))
                      : ir::from_double(fraction, frontend::to_ir(dtype));
      if (spoiled && one_in(1 + std::ssize(elements) / 3)) {
        element =
            ir::from_double(one_of({kInf, -kInf, std::nan(""), -0.0}), frontend::to_ir(dtype));
      }
    }
    return from_bits(elements, shape, dtype, device_);
  }

  Tensor indices(const Extents& shape, int64_t extent) {
    const DType dtype = one_of({i64, i64, i32, u32});
    std::vector<uint64_t> elements(ir::product(shape));
    for (uint64_t& element : elements) {
      const int64_t index = dtype == u32 ? below(extent) : below(2 * extent) - extent;
      element = ir::from_int(index, frontend::to_ir(dtype));
    }
    return from_bits(elements, shape, dtype, device_);
  }

  Tensor recent() {
    const int64_t count = std::ssize(values_);
    return values_[count - 1 - (one_in(4) ? below(count) : std::min(below(4) / 3, count - 1))];
  }

  // A new value of this shape, reached in one of the ways that a kernel can reach one.
  Tensor fresh(Extents shape, DType dtype) {
    const int64_t choice = below(12);
    if (choice == 0)
      return reshape(arange(ir::product(shape), i64, device_) % 7, shape).astype(dtype);
    if (choice == 1) return generator_.integers(0, 9, shape, i32, device_).astype(dtype);
    if (choice == 2 && is_float(dtype)) return generator_.uniform(shape, dtype, device_);
    if (choice == 3 && shape.size() >= 2) {
      std::swap(shape.end()[-1], shape.end()[-2]);
      return input(shape, dtype).T();
    }
    if (choice == 4 && !shape.empty()) {
      const int64_t start = one_of({1, 2, 4, 8});
      shape.back() += start;
      return input(shape, dtype)[{ellipsis, slice(start, none)}];
    }
    return input(shape, dtype);
  }

  // A value of x's dtype that broadcasts with it or, if `within`, to it.
  Tensor partner(const Tensor& x, bool within = false) {
    for (int attempt = 0; attempt < 2; ++attempt) {
      const Tensor other = values_[below(std::ssize(values_))];
      const std::optional<Shape> both = frontend::broadcast_shapes(x.shape(), other.shape());
      if (both && (!within || *both == x.shape())) return other.astype(x.dtype());
    }
    Extents shape = extents_of(x);
    if (one_in(2)) {
      for (int64_t& extent : shape) extent = one_in(2) ? 1 : extent;
      if (!shape.empty() && shape[0] == 1) shape.erase(shape.begin());
    }
    return fresh(shape, x.dtype());
  }

  static Tensor number(const Tensor& x) { return x.dtype() == boolean ? x.astype(i32) : x; }
  static Tensor real(const Tensor& x) { return is_float(x.dtype()) ? x : x.astype(f32); }

  Tensor step(const Tensor& x) {
    const Vocabulary vocabulary = recipe_.vocabulary;
    const bool views = vocabulary == Vocabulary::kViews || vocabulary == Vocabulary::kEverything;
    const bool reductions = vocabulary >= Vocabulary::kReductions;
    const int64_t choice = below(10);
    if (x.ndim() == 0 && one_in(2)) return binary(fresh(any_shape(), x.dtype()), x);
    if (x.ndim() > 0 && views && choice < 4) return one_in(2) ? rearrange(x) : assemble(x);
    if (x.ndim() > 0 && reductions && choice >= 7) return reduce(x);
    return one_in(3) ? unary(x) : binary(x, partner(x));
  }

  Tensor unary(const Tensor& x) {
    using Function = Tensor (*)(Input);
    switch (below(8)) {
      case 0:
      case 1:
        return x.astype(any_dtype());
      case 2:
        return one_of<Function>({abs, sign, floor, ceil, trunc, round})(number(x));
      case 3:
        return one_of<Function>({sqrt, rsqrt, log, log1p, log2, log10, acosh})(abs(real(x)) + 1);
      case 4:
        return one_of<Function>({exp, expm1, sin, cos, tan, atan, sinh, cosh, tanh, asinh, erf})(x);
      case 5:
        return one_of<Function>({asin, acos, atanh})(real(x) / 9);
      case 6:
        return is_float(x.dtype()) ? -x : ~x;
      default: {
        const int64_t factor = below(4);
        return number(x) * factor + below(3);
      }
    }
  }

  Tensor binary(const Tensor& a, const Tensor& b) {
    using Function = Tensor (*)(Operand, Operand);
    const Function add = braze::operator+;
    const Function subtract = braze::operator-;
    switch (below(12)) {
      case 0:
        return one_of<Function>({braze::operator<, braze::operator>=, braze::operator==})(a, b);
      case 1:
        return where(a < partner(a, true), a, b);
      case 2:
        return one_of<Function>({maximum, minimum})(a, b);
      case 3:
        if (is_float(a.dtype())) return one_of<Function>({atan2, hypot, copysign, pow})(abs(a), b);
        return one_of<Function>({braze::operator&, braze::operator^, braze::operator>>,
                                 braze::operator<<, pow})(number(a), number(b));
      case 4:
        return one_of<Function>({floor_divide, remainder, braze::operator/})(number(a),
                                                                             abs(number(b)) + 1);
      default:
        return one_of<Function>({add, subtract, braze::operator*})(number(a), number(b));
    }
  }

  Slice any_slice(int64_t extent) {
    const int64_t start =
        one_in(2) ? one_of({0, 1, 2, 4, 8}) % (extent + 1) : below(extent / 2 + 1);
    const int64_t stop = extent - (one_in(2) ? 0 : below(extent / 3 + 1));
    const int64_t step = one_of({1, 1, 1, 1, 2, 3, -1, -2});
    return step > 0 ? slice(start, stop, step) : slice(stop, start - extent - 1, step);
  }

  Tensor any_reshape(const Tensor& x) {
    if (x.size() == 0 || one_in(5)) return reshape(x, {x.size()});
    Extents shape = extents_of(x);
    const int from = axis_of(x);
    const int64_t factor = one_in(2) ? shape[from] : std::gcd(shape[from], one_of({2, 4, 15, 96}));
    shape[from] /= factor;
    const int64_t to = below(x.ndim());
    if (one_in(2)) {
      shape[to] *= factor;
    } else {
      shape.insert(shape.begin() + to, factor);
    }
    std::erase(shape, 1);
    return reshape(x, shape);
  }

  Tensor rearrange(const Tensor& x) {
    const int axis = axis_of(x);
    const int64_t extent = x.shape()[axis];
    switch (below(9)) {
      case 0:
        return any_reshape(x);
      case 1:
      case 2:
        return permute_dims(x, permutation(x.ndim()));
      case 3:
      case 4:
        return part_of(x, axis, any_slice(extent));
      case 5:
        return roll(x, below(2 * extent + 1) - extent, axis);
      case 6:
        return extent > 0 ? part_of(x, axis, below(extent)) : x;
      case 7:
        return binary(part_of(x, axis, slice(1, none)), part_of(x, axis, slice(none, -1)));
      default: {
        Tensor column = part_of(x, axis, newaxis);
        Extents shape = extents_of(column);
        shape[axis] = one_of({2, 3, 16, 33});
        if (ir::product(shape) > 3 * budget_) return column;
        return one_in(3) ? broadcast_to(column, shape) : binary(column, fresh(shape, x.dtype()));
      }
    }
  }

  Tensor assemble(const Tensor& x) {
    const int axis = axis_of(x);
    const int64_t extent = x.shape()[axis];
    Extents shape = extents_of(x);
    shape[axis] = any_extent(extent + 2);
    const auto set = [&](const Index& part) {
      const Tensor old = part_of(x, axis, part);
      const Tensor value = one_in(2) ? partner(old, true) : maximum(old, partner(old, true));
      return on_axis(axis, part, [&](std::initializer_list<Index> indices) {
        Tensor changed = x;
        return changed.set(indices, value);
      });
    };
    switch (below(extent > 0 ? 9 : 5)) {
      case 0: {
        std::vector<std::pair<int64_t, int64_t>> widths(x.ndim());
        widths[axis] = {below(5), below(3)};
        widths[axis_of(x)].second += 1;
        return pad(x, widths, one_in(2));
      }
      case 1:
        return concat({x, fresh(shape, x.dtype()), unary(x).astype(x.dtype())}, axis);
      case 2:
        return stack({broadcast_to(partner(x, true), x.shape()), x}, axis + below(2));
      case 3:
      case 4:
        return set(any_slice(extent));
      case 5:
        return take(x, indices({shape[axis]}, extent), axis);
      case 6:
        return take_along_axis(x, indices(shape, extent), axis);
      case 7:
        return set(indices({shape[axis]}, extent));
      default: {
        if (shape[axis] == 0) return x;
        std::vector<std::optional<Tensor>> places(x.ndim());
        places[axis] = indices(extents_of(x), shape[axis]);
        const bool exact = recipe_.vocabulary == Vocabulary::kViews;
        return scatter(exact ? x.astype(i32) : number(x), places, shape);
      }
    }
  }

  Tensor reduce(const Tensor& x) {
    const int axis = axis_of(x);
    std::vector<int> axes = {axis};
    for (int other = 0; other < x.ndim(); ++other) {
      if (other != axis && one_in(4)) axes.push_back(other);
    }
    const KeepDims keep = one_in(3) ? KeepDims::no : keepdims;
    using Function = Tensor (*)(Input, const Axes&, KeepDims);
    if (x.size() == 0) return one_of<Function>({sum, prod, mean, all})(x, axes, keep);
    switch (below(12)) {
      case 0:
        return one_in(2) ? argmax(x, axis, keep) : argmin(x, axis, keep);
      case 1:
        return one_in(4) ? cumulative_prod(x, axis) : cumulative_sum(x, axis);
      case 2: {
        const Tensor e = exp(real(x) - max(real(x), axes, keepdims));
        return one_in(3) ? log(sum(e, axes, keep)) : e / sum(e, axes, keepdims);
      }
      case 3: {
        const Tensor centred = real(x) - mean(real(x), axes, keepdims);
        return centred * rsqrt(mean(centred * centred, axes, keepdims) + 0.125);
      }
      case 4:
        return one_in(2) ? var(x, axes, keep) : stddev(x, axes, keep, 1);
      case 5:
      case 6:
      case 7:
        return binary(x, one_of<Function>({sum, max, min})(x, axes, keepdims).astype(x.dtype()));
      default:
        return one_of<Function>({sum, sum, sum, mean, max, min, prod, any})(x, axes, keep);
    }
  }

  const Recipe& recipe_;
  Device device_;
  std::mt19937_64 random_;
  Generator generator_;
  int64_t budget_ = 0;  // about how many elements a value has
  Tensors values_;
};

}  // namespace

Tensors random_program(Recipe& recipe, Device device) {
  Builder builder(recipe, device);
  const Tensors steps = builder.steps();
  if (recipe.outputs.empty()) recipe.outputs = builder.outputs();
  Tensors outputs;
  for (const int step : recipe.outputs) outputs.push_back(steps.at(step));
  return outputs;
}

}  // namespace braze::test
