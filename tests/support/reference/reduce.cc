#include <algorithm>
#include <cmath>

#include "tests/support/reference/arithmetic.h"

namespace braze::test {
namespace {

using ir::DType;
using ir::Op;
using Real = long double;

constexpr Real kRealNaN = std::numeric_limits<Real>::quiet_NaN();

// The largest relative error of one rounding.
Real roundoff(DType dtype) { return Real{1} / (uint64_t{2} << ir::info(dtype).fraction_bits); }

// Of the type that sums and products of `dtype` are kept in.
struct Limits {
  Real roundoff;
  Real largest;
  Real smallest_normal;
};
Limits accumulator_limits(DType dtype) {
  if (dtype == DType::kF64) return {roundoff(dtype), 0x1p1023, 0x1p-1022};
  return {roundoff(DType::kF32), 0x1p127, 0x1p-126};
}

// How many roundings' worth of error a sum of `count` terms may have. This is the worst case for
// short sums. For long ones the worst case would hide real faults, so it grows as random errors do.
Real roundings_in_sum(int64_t count) {
  const auto terms = static_cast<Real>(count);
  return std::min(terms + 4, 256 + 2 * std::sqrt(terms));
}

Real value_of(const Element& element, DType dtype) { return ir::to_double(element.bits, dtype); }

bool any_faulty(absl::Span<const Element> row) {
  return std::ranges::any_of(row, &Element::faulty);
}

Element find_extreme(Op op, DType dtype, absl::Span<const Element> row) {
  Element result = row[0];
  double error = 0;
  for (const Element& element : row) {
    result = apply(op, dtype, dtype, {Element{result.bits}, Element{element.bits}});
    error = std::max(error, element.error);
  }
  if (std::isfinite(value_of(result, dtype)) || error == kAnything) result.error = error;
  result.faulty = any_faulty(row);
  return result;
}

Element find_position(Op op, DType dtype, absl::Span<const Element> row) {
  if (row.size() == 1) return {};
  const auto is_nan = [&](const Element& x) { return std::isnan(value_of(x, dtype)); };
  const auto beats = [&](const Element& a, const Element& b) {
    const Element low{op == Op::kArgMax ? b.bits : a.bits};
    const Element high{op == Op::kArgMax ? a.bits : b.bits};
    return !is_nan(b) &&
           (is_nan(a) || apply(Op::kLess, dtype, DType::kBool, {low, high}).bits != 0);
  };
  size_t best = 0;
  for (size_t i = 1; i < row.size(); ++i) {
    if (beats(row[i], row[best])) best = i;
  }
  Element result{best, 0, any_faulty(row)};
  for (size_t i = 0; i < row.size(); ++i) {
    const double slack = row[i].error + row[best].error;
    const Real gap = std::fabs(value_of(row[i], dtype) - value_of(row[best], dtype));
    if (i != best && slack > 0 && (slack == kAnything || gap <= slack)) result.error = kAnything;
  }
  return result;
}

Element sum_exp(DType dtype, absl::Span<const Element> row) {
  Accumulator sum(Op::kSum, dtype);
  if (row.empty()) return sum.result();
  const Element top = find_extreme(Op::kMaximum, dtype, row);
  const Real unit = accumulator_limits(dtype).roundoff;
  for (const Element& element : row) {
    const Real distance = value_of(element, dtype) - value_of(top, dtype);
    const Real term = std::exp(distance);
    const Real slack = element.error + top.error + (16 - distance) * unit;
    sum.add_real(term, term > 0 ? term * std::expm1(slack) : 0);
  }
  Element result = sum.result();
  if (top.error == kAnything) result.error = kAnything;
  result.faulty = top.faulty;
  return result;
}

Element deviation(Op op, DType dtype, absl::Span<const Element> row) {
  const DType wide = ir::arithmetic_type(dtype);
  Accumulator average(Op::kMean, wide);
  for (const Element& element : row) average.add_real(value_of(element, dtype), element.error);
  const Element mean = average.result();
  Accumulator sum(op, dtype);
  for (const Element& element : row) {
    const Real distance = std::fabs(value_of(element, dtype) - value_of(mean, wide));
    const Real slack = element.error + mean.error + 2 * distance * roundoff(wide);
    sum.add_real(distance * distance, std::isfinite(distance) ? slack * (2 * distance + slack) : 0);
  }
  Element result = sum.result();
  if (mean.error == kAnything) result.error = kAnything;
  result.faulty = any_faulty(row);
  return result;
}

}  // namespace

Accumulator::Accumulator(Op op, DType dtype, bool contracted)
    : op_(op),
      dtype_(dtype),
      contracted_(contracted),
      integer_{op == Op::kProd ? 1U : 0U},
      value_(op == Op::kProd ? 1 : 0),
      largest_(value_) {}

void Accumulator::add(const Element& element) {
  if (!ir::is_float(dtype_)) {
    integer_ =
        apply(op_ == Op::kProd ? Op::kMultiply : Op::kAdd, dtype_, dtype_, {integer_, element});
    return;
  }
  integer_.faulty |= element.faulty;
  const Real term = value_of(element, dtype_);
  const bool unrounded = contracted_ && op_ != Op::kProd && std::isfinite(term);
  add_real(term, element.error + (unrounded ? std::fabs(term) * roundoff(dtype_) : 0));
}

void Accumulator::add_product(const Element& a, const Element& b) {
  if (!ir::is_float(dtype_)) return add(apply(Op::kMultiply, dtype_, dtype_, {a, b}));
  integer_.faulty |= a.faulty || b.faulty;
  const Real x = value_of(a, dtype_);
  const Real y = value_of(b, dtype_);
  const bool exact = a.error == 0 && b.error == 0;
  const Real error = a.error * std::fabs(y) + b.error * std::fabs(x) + a.error * b.error;
  add_real(x * y, exact ? 0 : error);
}

void Accumulator::add_real(Real term, Real error) {
  ++count_;
  const Real magnitude = std::fabs(term);
  if (op_ == Op::kProd) {
    value_ *= term;
    if (error > 0)
      error_ = error < magnitude ? error_ + (1 + error_) * error / magnitude : kRealNaN;
    if (std::isfinite(term) && term != 0) (magnitude > 1 ? largest_ : smallest_) *= magnitude;
    return;
  }
  value_ += term;
  error_ += error;
  if (std::isfinite(term)) largest_ += magnitude;
  whole_numbers_ = whole_numbers_ && error == 0 && term == static_cast<float>(term) &&
                   static_cast<float>(term) == std::floor(static_cast<float>(term));
}

Element Accumulator::result() const {
  if (!ir::is_float(dtype_)) return integer_;
  Element result = op_ == Op::kProd ? product() : sum();
  result.faulty = integer_.faulty;
  return result;
}

Element Accumulator::sum() const {
  const Limits limits = accumulator_limits(dtype_);
  const Real divisor = op_ == Op::kMean ? static_cast<Real>(count_) : 1;
  const Real value = value_ / divisor;
  if (!std::isfinite(error_)) return rounded(value, kAnything, dtype_);
  if (std::isnan(value) || count_ == 0) return rounded(value, 0, dtype_);
  if (largest_ + error_ > limits.largest) return rounded(value, kAnything, dtype_);
  if (std::isinf(value)) return rounded(value, 0, dtype_);

  // Integers add up exactly in any order, while every partial sum is one that the type can hold.
  const bool exact = whole_numbers_ && largest_ * limits.roundoff <= 1;
  Real error = error_;
  if (!exact) {
    error +=
        roundings_in_sum(count_) * limits.roundoff * (largest_ + error_ + limits.smallest_normal);
  }
  error /= divisor;
  if (op_ == Op::kMean) error += 3 * limits.roundoff * (std::fabs(value) + limits.smallest_normal);
  Element result = rounded(value, error, dtype_);
  // The sign of a zero depends on where the sum starts.
  if (value == 0) result.error = std::max(result.error, std::numeric_limits<double>::denorm_min());
  return result;
}

Element Accumulator::product() const {
  const Limits limits = accumulator_limits(dtype_);
  if (std::isnan(value_) && !std::isnan(error_)) return rounded(value_, 0, dtype_);
  const Real relative = error_ + (1 + error_) * std::expm1(count_ * limits.roundoff);
  const bool in_range = largest_ * (1 + relative) < limits.largest &&
                        smallest_ * (1 - relative) > limits.smallest_normal;
  if (!in_range) return rounded(value_, kAnything, dtype_);
  return rounded(value_, std::isinf(value_) ? 0 : std::fabs(value_) * relative, dtype_);
}

Element reduce(Op op, DType dtype, absl::Span<const Element> row, bool contracted) {
  switch (op) {
    case Op::kMax:
      return find_extreme(Op::kMaximum, dtype, row);
    case Op::kMin:
      return find_extreme(Op::kMinimum, dtype, row);
    case Op::kArgMax:
    case Op::kArgMin:
      return find_position(op, dtype, row);
    case Op::kSumExp:
      return sum_exp(dtype, row);
    case Op::kSumDeviation:
      return deviation(Op::kSum, dtype, row);
    case Op::kMeanDeviation:
      return deviation(Op::kMean, dtype, row);
    default: {
      Accumulator accumulator(op, dtype, contracted);
      for (const Element& element : row) accumulator.add(element);
      return accumulator.result();
    }
  }
}

}  // namespace braze::test
