// Writes a whole GPU kernel in kernel IR, with C++ operators. C++ loops unroll, and the writer's
// own become loops of the kernel:
//
//   KernelWriter w;
//   const Array out = w.output("out", DType::kF32);
//   const Expr count = w.scalar("count", DType::kI32);
//   const Expr i = w.block() * 256 + w.thread();
//   out.store(i, w.number(DType::kF32, 1), i < count);
//   ir::Kernel fill = std::move(w).finish("fill", 256);
#pragma once

#include <string>

#include "codegen/lower/builder.h"

namespace braze::codegen {

// A value of the kernel. Signed arithmetic is index arithmetic, which must not overflow.
class Expr {
 public:
  Expr() = default;  // as a mask: true
  Expr(Builder& builder, Value value) : b_(&builder), value_(value) {}

  [[nodiscard]] Value value() const { return value_; }
  [[nodiscard]] DType dtype() const { return b_->dtype(value_); }
  [[nodiscard]] Expr as(DType to) const { return {*b_, b_->cast(value_, to)}; }
  [[nodiscard]] Expr bits_as(DType to) const { return {*b_, b_->bitcast(value_, to)}; }
  [[nodiscard]] Expr named(std::string_view name) const { return {*b_, b_->named(value_, name)}; }
  // A constant of this one's dtype.
  [[nodiscard]] Expr like(int64_t number) const { return {*b_, b_->integer(dtype(), number)}; }

  [[nodiscard]] Expr apply(Op op) const { return {*b_, b_->compute(op, value_)}; }
  [[nodiscard]] Expr apply(Op op, Expr other) const;
  [[nodiscard]] Expr apply(Code code, std::initializer_list<Expr> others = {}) const;
  // The value of another lane, as `code` and `lane` say.
  [[nodiscard]] Expr exchange(Code code, int lane) const {
    return {*b_, b_->shuffle(code, value_, lane)};
  }
  // This is the condition.
  [[nodiscard]] Expr select(Expr if_true, Expr if_false) const {
    return {*b_, b_->select(value_, if_true.value_, if_false.value_)};
  }

 private:
  Builder* b_ = nullptr;
  Value value_ = kNoValue;
};

// NOLINTBEGIN(bugprone-macro-parentheses): an operator's name.
#define BRAZE_EXPR_OPERATOR(symbol, result)                      \
  inline Expr operator symbol(Expr a, Expr b) { return result; } \
  inline Expr operator symbol(Expr a, int64_t b) { return a symbol a.like(b); }
// NOLINTEND(bugprone-macro-parentheses)
BRAZE_EXPR_OPERATOR(+, a.apply(Op::kAdd, b))
BRAZE_EXPR_OPERATOR(-, a.apply(Op::kSubtract, b))
BRAZE_EXPR_OPERATOR(*, a.apply(Op::kMultiply, b))
BRAZE_EXPR_OPERATOR(/,
                    is_float(a.dtype()) ? a.apply(Op::kDivide, b) : a.apply(Code::kQuotient, {b}))
BRAZE_EXPR_OPERATOR(%, a.apply(Code::kModulo, {b}))
BRAZE_EXPR_OPERATOR(&, a.apply(Op::kAnd, b))
BRAZE_EXPR_OPERATOR(|, a.apply(Op::kOr, b))
BRAZE_EXPR_OPERATOR(^, a.apply(Op::kXor, b))
BRAZE_EXPR_OPERATOR(<<, a.apply(Op::kShiftLeft, b))
BRAZE_EXPR_OPERATOR(>>, a.apply(Op::kShiftRight, b))
BRAZE_EXPR_OPERATOR(==, a.apply(Op::kEqual, b))
BRAZE_EXPR_OPERATOR(!=, a.apply(Op::kNotEqual, b))
BRAZE_EXPR_OPERATOR(<, a.apply(Op::kLess, b))
BRAZE_EXPR_OPERATOR(>, b.apply(Op::kLess, a))
BRAZE_EXPR_OPERATOR(>=, b.apply(Op::kLessEqual, a))
#undef BRAZE_EXPR_OPERATOR

// A buffer argument or a shared array.
class Array {
 public:
  Array(Builder& builder, int target, DType dtype, ir::Space space)
      : b_(&builder), target_(target), dtype_(dtype), space_(space) {}

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Expr load(Expr index, Expr mask = {}) const {
    return access(Code::kLoad, index, mask, {});
  }
  void store(Expr index, Expr value, Expr mask = {}) const {
    access(Code::kStore, index, mask, value);
  }
  void add_atomically(Expr index, Expr value, Expr mask) const {
    access(Code::kAtomic, index, mask, value);
  }

 private:
  Expr access(Code code, Expr index, Expr mask,
              Expr value) const;  // NOLINT(modernize-use-nodiscard)

  Builder* b_;
  int target_;
  DType dtype_;
  ir::Space space_;
};

// A value that a loop or a branch changes.
class Variable {
 public:
  Variable(Builder& builder, Expr initial)
      : b_(&builder), variable_(builder.variable(initial.value())) {}

  [[nodiscard]] Expr get() const { return {*b_, b_->read(variable_)}; }
  void set(Expr value) const { b_->write(variable_, value.value()); }

 private:
  Builder* b_;
  Value variable_;
};

class KernelWriter {
 public:
  // The kernel takes its arguments in the order of these calls. Their names differ.
  Expr scalar(std::string_view name, DType dtype) { return {b_, b_.scalar(name, dtype, {})}; }
  Array input(std::string_view name, DType dtype) {
    return buffer(name, ir::Argument::Kind::kInput, dtype);
  }
  Array output(std::string_view name, DType dtype, ir::Space space = ir::Space::kGlobal) {
    return buffer(name, ir::Argument::Kind::kOutput, dtype, space);
  }
  // With no elements, a view of the launch's dynamic shared memory.
  Array shared(std::string_view name, DType dtype, int64_t elements) {
    return {b_, b_.shared_array(name, dtype, elements), dtype, ir::Space::kShared};
  }

  Expr thread() { return {b_, b_.thread()}; }
  Expr block() { return {b_, b_.block()}; }
  Expr part() { return {b_, b_.pure({.code = Code::kPart})}; }
  Expr integer(DType dtype, int64_t value) { return {b_, b_.integer(dtype, value)}; }
  Expr number(DType dtype, double value) { return {b_, b_.number(dtype, value)}; }
  Variable variable(Expr initial) { return {b_, initial}; }

  void barrier() { b_.barrier(); }
  void warp_barrier() { b_.effect({.code = Code::kWarpBarrier}); }
  void if_then(Expr condition, absl::FunctionRef<void()> body) {
    b_.if_then(condition.value(), body);
  }
  void for_range(Expr begin, Expr end, int64_t step, absl::FunctionRef<void(Expr)> body) {
    b_.for_range(begin.value(), end.value(), begin.like(step).value(),
                 [&](Value counter) { body({b_, counter}); });
  }

  ir::Kernel finish(std::string name, int64_t threads, int64_t min_blocks_per_sm = 0) &&;

 private:
  Array buffer(std::string_view name, ir::Argument::Kind kind, DType dtype,
               ir::Space space = ir::Space::kGlobal) {
    return {b_, b_.argument(name, kind, dtype, {}), dtype, space};
  }

  Builder b_;
};

inline ir::Binding literal_binding(int64_t value) { return {ir::Binding::Kind::kLiteral, value}; }
inline ir::Binding buffer_binding(ir::NodeId id) { return {ir::Binding::Kind::kBuffer, id}; }

}  // namespace braze::codegen
