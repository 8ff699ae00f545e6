#include "braze/operators.h"

#include "braze/elementwise.h"
#include "frontend/ops/comparisons.h"
#include "frontend/ops/selection.h"
#include "frontend/trace/node.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;
using ir::Op;

namespace {

// The float in which integers meet a float. A difference or a remainder can lose all the digits
// that f32 keeps of a wide integer, and f16 has no room for one.
DType holding_integers(DType dtype, Op op, const Operand& a, const Operand& b) {
  for (const Operand* operand : {&a, &b}) {
    if (is_scalar(*operand) || !is_integer(dtype_of(*operand))) continue;
    const bool cancels =
        op == Op::kAdd || op == Op::kSubtract || op == Op::kRemainder || op == Op::kFloorDivide;
    if (cancels) return promote(dtype, exact_float(dtype_of(*operand)));
    if (op == Op::kMultiply || op == Op::kDivide) return arithmetic_dtype(dtype);
  }
  return dtype;
}

// The operand whose type the result has, if the other needs no promotion and no broadcast. That is
// nearly always so, and the general rules take a quarter of the time of tracing.
const Node* common_float(Op op, Operand& a, Operand& b) {
  if (op != Op::kAdd && op != Op::kSubtract && op != Op::kMultiply && op != Op::kDivide)
    return nullptr;
  const bool has_scalar = is_scalar(a) || is_scalar(b);
  const Node* node = Access::pointer(Access::tensor(is_scalar(a) ? b : a));
  const Node* other = has_scalar ? node : Access::pointer(Access::tensor(b));
  if (node == nullptr || other == nullptr || is_deferred(Access::tensor(a)) ||
      is_deferred(Access::tensor(b)) || !is_float(node->dtype) ||
      Access::scalar_dtype(is_scalar(a) ? a : b) == DType::c128)
    return nullptr;
  const bool fits = has_scalar ? holding_scalars(node->dtype, a, b) == node->dtype
                               : node->dtype == other->dtype && node->device == other->device &&
                                     node->shape == other->shape;
  return fits ? node : nullptr;
}

// Bools add as `or` and multiply as `and`, and are shifted and divided as i8.
Tensor arithmetic(const char* name, Op op, Operand& a, Operand& b) {
  const Call call(name, Access::location(a));
  if (const Selector select = unselect(a, b)) return select(arithmetic(name, op, a, b));
  if (const Node* like = common_float(op, a, b)) {
    const auto value = [like](Operand& x) {
      if (!is_scalar(x)) return std::move(Access::tensor(x));
      return record(Op::kScalar, like->dtype, like->shape, like->device, {},
                    {static_cast<int64_t>(scalar_bits(x, like->dtype))});
    };
    std::array operands = {value(a), value(b)};
    return record(op, like->dtype, like->shape, like->device, absl::MakeSpan(operands));
  }
  DType dtype = common_dtype(a, b);
  if (op == Op::kDivide) dtype = as_float(dtype);
  if (dtype == DType::boolean) {
    if (op == Op::kAdd) op = Op::kOr;
    if (op == Op::kMultiply) op = Op::kAnd;
    if (op != Op::kSubtract && !ir::takes(op, ir::DType::kBool)) dtype = DType::i8;
  }
  const DType wide = is_float(dtype) ? holding_integers(dtype, op, a, b) : dtype;
  if (wide != dtype) return cast(binary(op, wide, std::move(a), std::move(b)), dtype);
  return binary(op, dtype, std::move(a), std::move(b));
}

Tensor comparison(const char* name, Op op, Operand& a, Operand& b) {
  const Call call(name, Access::location(a));
  if (const Selector select = unselect(a, b)) return select(comparison(name, op, a, b));
  return compare(op, std::move(a), std::move(b));
}

// a > b is b < a, but a mistake still names the operands in the caller's order.
Tensor compare_reversed(const char* name, Op op, Operand& a, Operand& b) {
  const Call call(name, Access::location(a));
  if (const Selector select = unselect(a, b)) return select(compare_reversed(name, op, a, b));
  common_layout({&a, &b});
  return compare(op, std::move(b), std::move(a));
}

Tensor logical(const char* name, Op op, Operand& a, Operand& b) {
  const Call call(name, Access::location(a));
  if (const Selector select = unselect(a, b)) return select(logical(name, op, a, b));
  return binary(op, DType::boolean, std::move(a), std::move(b));
}

Tensor& only_tensor(Operand& x) {
  common_layout({&x});
  return Access::tensor(x);
}

Tensor prefix(const char* name, Op op, Operand& x) {
  const Call call(name, Access::location(x));
  if (const Selector select = unselect(x)) return select(prefix(name, op, x));
  const DType dtype = dtype_of(x);
  return unary(op, dtype, std::move(only_tensor(x)));
}

Tensor& assign(const char* name, Op op, Tensor& x, const Operand& y) {
  const Call call(name, Access::location(y));
  Operand left = x;
  Operand right = y;
  if (const Selector select = is_deferred(x) ? unselect(left, right) : Selector())
    return x = select(assign(name, op, Access::tensor(left), right));
  Tensor result = arithmetic(name, op, left, right);
  if (result.shape() != x.shape()) {
    fail("cannot grow ", describe(x), " by broadcasting it with ", describe(y));
  }
  const auto are_both = [&](bool (*holds)(DType)) {
    return holds(x.dtype()) && holds(result.dtype());
  };
  if (result.dtype() != x.dtype() && !are_both(is_float) && !are_both(is_integer) &&
      !are_both(is_complex)) {
    fail("cannot write the ", describe(result.dtype()), " result of ", describe(x), " and ",
         describe(y), " into the first");
  }
  return x = cast(std::move(result), x.dtype());
}

}  // namespace

Tensor operator+(Operand a, Operand b) { return arithmetic("add", Op::kAdd, a, b); }
Tensor operator-(Operand a, Operand b) { return arithmetic("subtract", Op::kSubtract, a, b); }
Tensor operator*(Operand a, Operand b) { return arithmetic("multiply", Op::kMultiply, a, b); }
Tensor operator/(Operand a, Operand b) { return arithmetic("divide", Op::kDivide, a, b); }
Tensor operator%(Operand a, Operand b) { return arithmetic("remainder", Op::kRemainder, a, b); }
Tensor operator&(Operand a, Operand b) { return arithmetic("bitwise_and", Op::kAnd, a, b); }
Tensor operator|(Operand a, Operand b) { return arithmetic("bitwise_or", Op::kOr, a, b); }
Tensor operator^(Operand a, Operand b) { return arithmetic("bitwise_xor", Op::kXor, a, b); }
Tensor operator<<(Operand a, Operand b) {
  return arithmetic("bitwise_left_shift", Op::kShiftLeft, a, b);
}
Tensor operator>>(Operand a, Operand b) {
  return arithmetic("bitwise_right_shift", Op::kShiftRight, a, b);
}
Tensor remainder(Operand a, Operand b) { return arithmetic("remainder", Op::kRemainder, a, b); }
Tensor floor_divide(Operand a, Operand b) {
  return arithmetic("floor_divide", Op::kFloorDivide, a, b);
}
Tensor maximum(Operand a, Operand b) { return arithmetic("maximum", Op::kMaximum, a, b); }
Tensor minimum(Operand a, Operand b) { return arithmetic("minimum", Op::kMinimum, a, b); }

Tensor operator==(Operand a, Operand b) { return comparison("equal", Op::kEqual, a, b); }
Tensor operator!=(Operand a, Operand b) { return comparison("not_equal", Op::kNotEqual, a, b); }
Tensor operator<(Operand a, Operand b) { return comparison("less", Op::kLess, a, b); }
Tensor operator<=(Operand a, Operand b) { return comparison("less_equal", Op::kLessEqual, a, b); }
Tensor operator>(Operand a, Operand b) { return compare_reversed("greater", Op::kLess, a, b); }
Tensor operator>=(Operand a, Operand b) {
  return compare_reversed("greater_equal", Op::kLessEqual, a, b);
}

Tensor operator&&(Operand a, Operand b) { return logical("logical_and", Op::kAnd, a, b); }
Tensor operator||(Operand a, Operand b) { return logical("logical_or", Op::kOr, a, b); }
Tensor operator!(Operand x) {
  const Call call("logical_not", Access::location(x));
  if (const Selector select = unselect(x)) return select(!x);
  return unary(Op::kNot, DType::boolean, std::move(only_tensor(x)));
}

Tensor operator-(Operand x) { return prefix("negative", Op::kNegate, x); }
Tensor operator~(Operand x) { return prefix("bitwise_invert", Op::kNot, x); }
Tensor operator+(Operand x) {
  const Call call("positive", Access::location(x));
  if (is_deferred(Access::tensor(x))) return Access::tensor(x);
  return std::move(only_tensor(x));
}

Tensor& operator+=(Tensor& x, Operand y) { return assign("+=", Op::kAdd, x, y); }
Tensor& operator-=(Tensor& x, Operand y) { return assign("-=", Op::kSubtract, x, y); }
Tensor& operator*=(Tensor& x, Operand y) { return assign("*=", Op::kMultiply, x, y); }
Tensor& operator/=(Tensor& x, Operand y) { return assign("/=", Op::kDivide, x, y); }
Tensor& operator%=(Tensor& x, Operand y) { return assign("%=", Op::kRemainder, x, y); }
Tensor& operator&=(Tensor& x, Operand y) { return assign("&=", Op::kAnd, x, y); }
Tensor& operator|=(Tensor& x, Operand y) { return assign("|=", Op::kOr, x, y); }
Tensor& operator^=(Tensor& x, Operand y) { return assign("^=", Op::kXor, x, y); }
Tensor& operator<<=(Tensor& x, Operand y) { return assign("<<=", Op::kShiftLeft, x, y); }
Tensor& operator>>=(Tensor& x, Operand y) { return assign(">>=", Op::kShiftRight, x, y); }

Tensor add(Operand a, Operand b) { return std::move(a) + std::move(b); }
Tensor subtract(Operand a, Operand b) { return std::move(a) - std::move(b); }
Tensor multiply(Operand a, Operand b) { return std::move(a) * std::move(b); }
Tensor divide(Operand a, Operand b) { return std::move(a) / std::move(b); }
Tensor equal(Operand a, Operand b) { return std::move(a) == std::move(b); }
Tensor not_equal(Operand a, Operand b) { return std::move(a) != std::move(b); }
Tensor less(Operand a, Operand b) { return std::move(a) < std::move(b); }
Tensor less_equal(Operand a, Operand b) { return std::move(a) <= std::move(b); }
Tensor greater(Operand a, Operand b) { return std::move(a) > std::move(b); }
Tensor greater_equal(Operand a, Operand b) { return std::move(a) >= std::move(b); }
Tensor logical_and(Operand a, Operand b) { return std::move(a) && std::move(b); }
Tensor logical_or(Operand a, Operand b) { return std::move(a) || std::move(b); }
Tensor bitwise_and(Operand a, Operand b) { return std::move(a) & std::move(b); }
Tensor bitwise_or(Operand a, Operand b) { return std::move(a) | std::move(b); }
Tensor bitwise_xor(Operand a, Operand b) { return std::move(a) ^ std::move(b); }
Tensor bitwise_left_shift(Operand a, Operand b) { return std::move(a) << std::move(b); }
Tensor bitwise_right_shift(Operand a, Operand b) { return std::move(a) >> std::move(b); }
Tensor logical_xor(Operand a, Operand b) { return logical("logical_xor", Op::kXor, a, b); }
Tensor negative(Input x) { return -x; }
Tensor positive(Input x) { return +x; }
Tensor logical_not(Input x) { return !x; }
Tensor bitwise_invert(Input x) { return ~x; }

}  // namespace braze
