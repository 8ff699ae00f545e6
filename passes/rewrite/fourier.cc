// Every value here is [outer, n, inner], and is transformed along axis 1.
//
//   an even length of reals   one of half the length, whose elements k and n/2 - k then mix
//   a large prime factor      Bluestein's algorithm: a convolution, by two longer transforms
//   too long for a block      the four-step algorithm: n = a * b, with twiddle factors in between
//   an inverse                the forward transform, with the parts exchanged before and after
//
// All that lies between the kFourier nodes is ordinary elementwise work and views, so fusion joins
// it to them as it does the user's own.
#include "passes/rewrite/fourier.h"

#include <bit>
#include <cmath>

#include "ir/attributes.h"
#include "ir/fourier.h"
#include "passes/schedule/transforms.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::DType;
using ir::Op;
using Signal = ComplexFormula;

template <class Function>
Signal on_parts(const Signal& x, Function function) {
  return {function(x.real), function(x.imaginary)};
}

Signal reshaped(const Signal& x, const Dims& shape) {
  return on_parts(x, [&](const Formula& part) { return part.reshaped(shape); });
}
Signal resized(const Signal& x, int64_t length) {
  return on_parts(x, [&](const Formula& part) { return part.resized(1, length); });
}
Signal scaled(const Signal& x, double factor) {
  return on_parts(x, [&](const Formula& part) { return part * part.like(factor); });
}
Signal exchanged(const Signal& x) { return {x.imaginary, x.real}; }
Signal conjugate(const Signal& x) { return {x.real, -x.imaginary}; }
Signal mirrored(const Signal& x) {
  return conjugate(on_parts(x, [](const Formula& part) { return part.flipped(1); }));
}

Signal operator*(const Signal& a, const Signal& b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

// A float that holds every whole number up to `n`.
DType counting_type(const Signal& x, int64_t n) {
  return n <= (1 << 24) ? x.real.dtype() : DType::kF64;
}

// exp(2 pi i k / n), in the dtype of `like`.
Signal roots(const Formula& k, int64_t n, const Signal& like) {
  const Formula turns = k.as(counting_type(like, n));
  const auto part = [&](Op op) {
    return Formula::apply(op, {turns, turns.like(static_cast<double>(n))}).as(like.real.dtype());
  };
  return {part(Op::kCosTurns), part(Op::kSinTurns)};
}

// Adds factors * i * (a - b) to a + b, which is the step between a real transform and its half.
Signal mixed(const Signal& a, const Signal& b, const Signal& factors) {
  const Signal odd = Signal{b.imaginary - a.imaginary, a.real - b.real} * factors;
  return {a.real + b.real + odd.real, a.imaginary + b.imaginary + odd.imaginary};
}

int64_t divisor_up_to(int64_t n, double limit) {
  int64_t divisor = std::llround(limit);
  while (n % divisor != 0) --divisor;
  return divisor;
}

int64_t convolution_length(int64_t least) {
  const auto with_factor = [least](int64_t odd) {
    return odd * static_cast<int64_t>(std::bit_ceil<uint64_t>(ir::ceil_div(least, odd)));
  };
  return std::min({with_factor(1), with_factor(3), with_factor(5), with_factor(7), with_factor(9)});
}

class FftExpansion {
 public:
  explicit FftExpansion(const ir::Target& target) : target_(target) {}

  [[nodiscard]] Signal forward(const Signal& x) const {
    const Dims shape = x.real.shape();
    const ir::FourierShape size{shape[0], shape[1], shape[2]};
    if (size.length == 1) return x;
    if (!ir::is_smooth(size.length)) return by_convolution(x, size.length, size.length);
    if (!suits_one_block(size, x.real.dtype(), target_)) return in_two_steps(x, size);
    return Signal::of_pairs(x.real.make({Op::kFourier,
                                         {x.real.dtype(), {size.outer, size.length, size.inner, 2}},
                                         {x.real.id(), x.imaginary.id()}}));
  }

  [[nodiscard]] Signal inverse(const Signal& x) const { return exchanged(forward(exchanged(x))); }

  [[nodiscard]] Signal of_reals(const Formula& x) const {
    const Dims shape = x.shape();
    const int64_t half = shape[1] / 2;
    if (shape[1] % 2 == 1) return partial({x, x.like(0)}, shape[1], half + 1);
    const Signal packed =
        forward(Signal::of_pairs(x.reshaped({shape[0], half, 2, shape[2]}).permuted({0, 1, 3, 2})));
    // The first element follows the last. In memory, positions that do not wrap keep the loads
    // wide.
    const int64_t longest = ir::is_smooth(half) ? half : convolution_length(2 * half - 1);
    const bool is_stored = !suits_one_block({shape[0], longest, shape[2]}, x.dtype(), target_);
    const Signal wrapped = on_parts(packed, [&](const Formula& part) {
      if (is_stored) {
        return x.make({Op::kConcat,
                       {x.dtype(), {shape[0], half + 1, shape[2]}},
                       {part.id(), part.resized(1, 1).id()},
                       {1}});
      }
      const Formula twice =
          part.reshaped({shape[0], 1, half, shape[2]}).broadcast({shape[0], 2, half, shape[2]});
      return twice.reshaped(shape).resized(1, half + 1);
    });
    const Signal factors = roots(x.positions({half + 1, 1}, DType::kI64), shape[1], packed);
    return scaled(mixed(wrapped, mirrored(wrapped), {-factors.real, factors.imaginary}), 0.5);
  }

  [[nodiscard]] Formula to_reals(const Signal& given, int64_t n) const {
    const Dims shape = given.real.shape();
    const Formula k = given.real.positions({shape[1], 1}, DType::kI64);
    const Formula is_inside = (k.like(0) < k) & (k + k < k.like(static_cast<double>(n)));
    const Signal x{given.real, select(is_inside, given.imaginary, given.imaginary.like(0))};
    if (n % 2 == 1) {
      // The other half of the spectrum adds the same real part.
      const Formula weights = is_inside.as(x.real.dtype()) + x.real.like(1);
      return partial(conjugate({x.real * weights, x.imaginary * weights}), n, n).real;
    }
    const Signal packed =
        mixed(resized(x, n / 2), resized(mirrored(x), n / 2), roots(k.resized(0, n / 2), n, x));
    return inverse(packed).pairs().permuted({0, 1, 3, 2}).reshaped({shape[0], n, shape[2]});
  }

 private:
  // The first `results` elements of the transform of x, with zeros after it up to the length n.
  [[nodiscard]] Signal partial(const Signal& x, int64_t n, int64_t results) const {
    if (ir::is_smooth(n)) return resized(forward(resized(x, n)), results);
    return by_convolution(x, n, results);
  }

  // With j k = (j^2 + k^2 - (k - j)^2) / 2, the sum over j is a convolution with a chirp. It has to
  // hold only the differences k - j that occur.
  [[nodiscard]] Signal by_convolution(const Signal& x, int64_t n, int64_t results) const {
    const int64_t terms = x.real.shape()[1];
    const int64_t length = convolution_length(terms + results - 1);
    const auto chirp = [&](const Formula& j) {
      return roots(Formula::apply(Op::kRemainder, {j * j, j.like(static_cast<double>(2 * n))}),
                   2 * n, x);
    };
    const Formula j = x.real.positions({1, length, 1}, DType::kU64);
    const auto number = [&](int64_t value) { return j.like(static_cast<double>(value)); };
    const Formula is_ahead = j < number(results);
    const Formula distance = select(is_ahead, j, number(length) - j);
    const Signal filter = forward(on_parts(chirp(distance), [&](const Formula& part) {
      return select(distance < select(is_ahead, number(results), number(terms)),
                    part * part.like(1 / static_cast<double>(length)), part.like(0));
    }));
    const auto window = [&](int64_t count) { return conjugate(chirp(j.resized(1, count))); };
    return resized(inverse(forward(resized(x * window(terms), length)) * filter), results) *
           window(results);
  }

  [[nodiscard]] Signal in_two_steps(const Signal& x, const ir::FourierShape& size) const {
    const auto [outer, n, inner] = size;
    int64_t first = divisor_up_to(n, std::sqrt(n));
    if (!suits_one_block({outer, n / first, first * inner}, x.real.dtype(), target_))
      first = divisor_up_to(n, std::max<double>(std::cbrt(n), std::min(first, ir::kLargestRadix)));
    const int64_t second = n / first;
    const Signal columns = reshaped(forward(reshaped(x, {outer, first, second * inner})),
                                    {outer, first, second, inner});
    const DType counter = counting_type(x, n);
    const Formula k =
        x.real.positions({first, 1, 1}, counter) * x.real.positions({second, 1}, counter);
    const Signal rows = on_parts(columns * conjugate(roots(k, n, x)), [&](const Formula& part) {
      return part.permuted({0, 2, 1, 3}).reshaped({size.outer, second, first * size.inner});
    });
    return reshaped(forward(rows), {outer, n, inner});
  }

  const ir::Target& target_;
};

}  // namespace

ComplexFormula expand_fft(const ComplexFormula& x, const ir::Node& fft, const ir::Target& target) {
  const Dims shape = x.real.shape();
  const auto axis = static_cast<size_t>(ir::axis_of(fft));
  const Signal signal =
      reshaped(x, {ir::product(absl::MakeConstSpan(shape).first(axis)), shape[axis],
                   ir::product(absl::MakeConstSpan(shape).subspan(axis + 1))});
  const FftExpansion expansion(target);
  switch (ir::fft_kind(fft)) {
    case ir::FftKind::kForward:
      return reshaped(expansion.forward(signal), fft.type.shape);
    case ir::FftKind::kInverse:
      return reshaped(expansion.inverse(signal), fft.type.shape);
    case ir::FftKind::kOfReals:
      return reshaped(expansion.of_reals(signal.real), fft.type.shape);
    case ir::FftKind::kToReals: {
      const Formula reals = expansion.to_reals(signal, fft.type.shape[axis]);
      return reshaped({reals, reals}, fft.type.shape);
    }
  }
  support::unreachable();
}

}  // namespace braze::passes
