#include "codegen/lower/butterflies.h"

#include <cmath>
#include <numbers>

namespace braze::codegen {
namespace {

using Complexes = std::vector<Complex>;

Complex each(Builder& b, Op op, Complex x, Complex y) {
  return {b.compute(op, x.real, y.real), b.compute(op, x.imaginary, y.imaginary)};
}

Complex times_minus_i(Builder& b, Complex x) {
  return {x.imaginary, b.compute(Op::kNegate, x.real)};
}

// x * factor + sum, where the sum may be missing.
Complex scaled(Builder& b, Complex x, double factor, Complex sum = {kNoValue, kNoValue}) {
  const Value number = b.number(b.dtype(x.real), factor);
  const auto part = [&](Value value, Value to) {
    return to == kNoValue ? b.compute(Op::kMultiply, value, number)
                          : b.compute(Code::kFma, {value, number, to});
  };
  return {part(x.real, sum.real), part(x.imaginary, sum.imaginary)};
}

// The cosine and the sine of k / n turns.
std::pair<double, double> turned(size_t k, size_t n) {
  const long double angle = 2 * std::numbers::pi_v<long double> * (k % n) / n;
  return {std::cos(angle), std::sin(angle)};
}

// x * exp(-2 pi i k / n)
Complex rotated(Builder& b, Complex x, size_t k, size_t n) {
  if (4 * k % n == 0) {
    for (size_t quarter = 0; quarter < 4 * k / n; ++quarter) x = times_minus_i(b, x);
    return x;
  }
  const auto [cosine, sine] = turned(k, n);
  return scaled(b, times_minus_i(b, x), sine, scaled(b, x, cosine));
}

// Elements k and n - k share their products.
Complexes of_odd_prime(Builder& b, const Complexes& x) {
  const size_t n = x.size();
  Complexes y(n, x[0]);
  for (size_t k = 1; 2 * k < n; ++k) {
    y[0] = each(b, Op::kAdd, y[0], each(b, Op::kAdd, x[k], x[n - k]));
    Complex even = x[0];
    Complex odd{kNoValue, kNoValue};
    for (size_t j = 1; 2 * j < n; ++j) {
      const auto [cosine, sine] = turned(j * k, n);
      even = scaled(b, each(b, Op::kAdd, x[j], x[n - j]), cosine, even);
      odd = scaled(b, each(b, Op::kSubtract, x[j], x[n - j]), sine, odd);
    }
    y[k] = each(b, Op::kAdd, even, times_minus_i(b, odd));
    y[n - k] = each(b, Op::kSubtract, even, times_minus_i(b, odd));
  }
  return y;
}

// Taylor's series from the term of this power on, over that power of x.
Value series(Builder& b, Value square, int first_power) {
  const DType dtype = b.dtype(square);
  // Up to an eighth of a turn, the next term is below a tenth of an ulp.
  const int last_power = (dtype == DType::kF64 ? 17 : 10);
  Value sum = kNoValue;
  for (int power = last_power - (last_power - first_power) % 2; power >= first_power; power -= 2) {
    const Value term = b.number(dtype, (power / 2 % 2 == 0 ? 1 : -1) / std::tgamma(power + 1));
    sum = sum == kNoValue ? term : b.compute(Code::kFma, {sum, square, term});
  }
  return sum;
}

}  // namespace

Complex multiply(Builder& b, Complex x, Complex y) {
  const Value both_imaginary = b.compute(Op::kMultiply, x.imaginary, y.imaginary);
  return {
      b.compute(Code::kFma, {x.real, y.real, b.compute(Op::kNegate, both_imaginary)}),
      b.compute(Code::kFma, {x.real, y.imaginary, b.compute(Op::kMultiply, x.imaginary, y.real)})};
}

Complex root_of_unity(Builder& b, Value k, Value n) {
  const DType dtype = b.dtype(k);
  const auto over_n = [&](double number) {
    return b[n].code == Code::kConstant
               ? b.number(dtype, number / ir::to_double(b[n].immediate, dtype))
               : b.compute(Op::kDivide, b.number(dtype, number), n);
  };
  const Value quarters = b.compute(Op::kRound, b.compute(Op::kMultiply, k, over_n(4)));
  const Value rest =
      b.compute(Code::kFma, {quarters, b.compute(Op::kMultiply, n, b.number(dtype, -0.25)), k});
  const Value angle = b.compute(Op::kMultiply, rest, over_n(2 * std::numbers::pi));
  const Value square = b.compute(Op::kMultiply, angle, angle);
  const Value cosine = series(b, square, 0);
  const Value sine =
      b.compute(Code::kFma, {series(b, square, 3), b.compute(Op::kMultiply, square, angle), angle});
  const auto has_bit = [&](int ahead, int bit) {
    const Value count = b.offset_by(b.cast(quarters, DType::kI32), ahead);
    return b.compute(Op::kNotEqual, b.compute(Op::kAnd, count, b.integer(DType::kI32, bit)),
                     b.integer(DType::kI32, 0));
  };
  const auto part = [&](int ahead, Value if_odd, Value if_even) {
    const Value size = b.select(has_bit(0, 1), if_odd, if_even);
    return b.select(has_bit(ahead, 2), b.compute(Op::kNegate, size), size);
  };
  return {part(1, sine, cosine), part(0, cosine, sine)};
}

Complexes butterfly(Builder& b, const Complexes& x) {
  const size_t n = x.size();
  if (n == 2) return {each(b, Op::kAdd, x[0], x[1]), each(b, Op::kSubtract, x[0], x[1])};
  size_t columns = n > 4 && n % 4 == 0 ? 4 : 2;
  while (n % columns != 0) ++columns;
  if (columns == n) return of_odd_prime(b, x);
  const size_t rows = n / columns;
  std::vector<Complexes> turned_rows(rows);
  for (size_t column = 0; column < columns; ++column) {
    Complexes own;
    for (size_t row = 0; row < rows; ++row) own.push_back(x[row * columns + column]);
    own = butterfly(b, own);
    for (size_t row = 0; row < rows; ++row)
      turned_rows[row].push_back(rotated(b, own[row], row * column, n));
  }
  Complexes y(n);
  for (size_t row = 0; row < rows; ++row) {
    const Complexes own = butterfly(b, turned_rows[row]);
    for (size_t column = 0; column < columns; ++column) y[column * rows + row] = own[column];
  }
  return y;
}

}  // namespace braze::codegen
