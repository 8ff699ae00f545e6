#include "frontend/ops/comparisons.h"

#include <cmath>

#include <limits>
#include "braze/operators.h"

namespace braze::frontend {
namespace {

using ir::Op;

// No dtype holds both u64 and a signed integer, and f64 would round them.
Tensor compare_mixed_signs(Op op, const Tensor& a, const Tensor& b) {
  const bool a_is_signed = a.dtype() != DType::u64;
  const Tensor& with_sign = a_is_signed ? a : b;
  const Tensor as_unsigned = binary(op, DType::u64, a, b);
  const Tensor negative = with_sign < constant_like(0, with_sign);
  const bool true_if_negative = op == Op::kNotEqual || (op != Op::kEqual && a_is_signed);
  return true_if_negative ? as_unsigned || negative : as_unsigned && !negative;
}

// x86's long double holds every i64, u64 and double.
long double exact_value(ir::Bits bits, DType dtype) {
  static_assert(std::numeric_limits<long double>::digits >= 64);
  if (is_float(dtype)) return ir::to_double(bits, to_ir(dtype));
  if (dtype == DType::u64) return bits;
  return ir::to_int(bits, to_ir(dtype));
}

// x < 2.5 is x < 3, and x <= 2.5 is x <= 2. Where the scalar decides alone, the result still reads
// x, so that it keeps x's faults.
Tensor compare_integers(Op op, const Tensor& given, const Operand& number, bool number_is_first) {
  const Tensor x = given.dtype() == DType::boolean ? cast(given, DType::u8) : given;
  const DType dtype = x.dtype();
  const long double value = exact_value(Access::bits(number), *Access::scalar_dtype(number));
  const long double whole =
      (op == Op::kLess) != number_is_first ? std::ceil(value) : std::floor(value);
  const bool is_equality = op == Op::kEqual || op == Op::kNotEqual;
  const bool is_low = whole < exact_value(ir::lowest(to_ir(dtype)), dtype);
  const bool is_high = whole > exact_value(ir::highest(to_ir(dtype)), dtype);
  if (is_low || is_high || std::isnan(value) || (is_equality && whole != value)) {
    const bool holds = is_equality ? op == Op::kNotEqual : number_is_first ? is_low : is_high;
    return binary(holds ? Op::kEqual : Op::kNotEqual, dtype, x, x);
  }
  Operand bound =
      whole < 0 ? Operand(static_cast<int64_t>(whole)) : Operand(static_cast<uint64_t>(whole));
  return number_is_first ? binary(op, dtype, std::move(bound), x)
                         : binary(op, dtype, x, std::move(bound));
}

}  // namespace

DType compared_dtype(DType floats, const Operand& scalar) {
  const double value = scalar_value(scalar);
  const double rounded = ir::to_double(scalar_bits(scalar, floats), to_ir(floats));
  if (is_integer(dtype_of(scalar)) && rounded != value) return DType::f64;
  const ir::DType type = to_ir(floats);
  const bool saturates = std::abs(value) > ir::to_double(ir::highest(type), type);
  const bool is_lost =
      saturates || (rounded == 0) != (value == 0) || std::isinf(rounded) != std::isinf(value);
  return is_lost ? holding_scalars(floats, scalar, scalar) : floats;
}

Tensor compare(Op op, Operand a, Operand b) {
  DType dtype = common_dtype(a, b);
  if (is_scalar(a) != is_scalar(b) && !is_complex(dtype)) {
    const Operand& number = is_scalar(a) ? a : b;
    const Tensor& tensor = Access::tensor(is_scalar(a) ? b : a);
    if (is_float(tensor.dtype())) {
      dtype = compared_dtype(dtype, number);
    } else if (dtype != DType::boolean) {
      return compare_integers(op, tensor, number, is_scalar(a));
    }
  } else if (is_float(dtype) && (is_integer(dtype_of(a)) || is_integer(dtype_of(b)))) {
    if (is_integer(dtype_of(a)) && is_integer(dtype_of(b)))
      return compare_mixed_signs(op, Access::tensor(a), Access::tensor(b));
    dtype = promote(exact_float(dtype_of(a)), exact_float(dtype_of(b)));
  }
  return binary(op, dtype, std::move(a), std::move(b));
}

}  // namespace braze::frontend
