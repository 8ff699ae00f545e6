// The arithmetic of the reference interpreter, one element or one row at a time.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "absl/types/span.h"
#include "ir/op.h"
#include "tests/support/reference/reference.h"

namespace braze::test {

// The error of an element for which any value is right.
inline constexpr double kAnything = std::numeric_limits<double>::infinity();

// An elementwise operation whose operands, a condition aside, have the dtype `from`.
Element apply(ir::Op op, ir::DType from, ir::DType to, absl::Span<const Element> operands);

// A float result that lies within `error` of `value` before it is rounded to `dtype`.
Element rounded(long double value, long double error, ir::DType dtype);

// The sum or the product of the elements so far, taken in any order.
class Accumulator {
 public:
  // With `contracted`, the terms are products whose own rounding a device may skip.
  Accumulator(ir::Op op, ir::DType dtype, bool contracted = false);

  void add(const Element& element);
  void add_product(const Element& a, const Element& b);
  void add_real(long double term, long double error);
  [[nodiscard]] Element result() const;

 private:
  [[nodiscard]] Element sum() const;
  [[nodiscard]] Element product() const;

  ir::Op op_;  // kSum, kMean or kProd
  ir::DType dtype_;
  bool contracted_;
  int64_t count_ = 0;
  Element integer_;            // the result for integers; for floats, only `faulty` counts
  long double value_;          // floats from here on
  long double error_ = 0;      // of the terms: absolute in a sum, and relative in a product
  long double largest_;        // what the finite terms of some subset can reach, by magnitude
  long double smallest_ = 1;   // likewise towards zero, in a product
  bool whole_numbers_ = true;  // every term is an exact integer
};

// A reduction of one row, whose elements have the given dtype.
Element reduce(ir::Op op, ir::DType dtype, absl::Span<const Element> row, bool contracted);

std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key);

}  // namespace braze::test
