// Writes new nodes as formulas, for the passes that expand one operation into many.
//
//   const Formula x(out, id);
//   return (x * x.like(2) + x.flipped(0)).id();
#pragma once

#include "passes/route/match.h"

namespace braze::passes {

// A node of the new graph. Elementwise operations broadcast their operands as NumPy's do.
class Formula {
 public:
  Formula(Replacement& out, ir::NodeId id) : out_(&out), id_(id) {}

  [[nodiscard]] ir::NodeId id() const { return id_; }
  [[nodiscard]] ir::Type type() const { return out_->type(id_); }
  [[nodiscard]] ir::Dims shape() const { return type().shape; }
  [[nodiscard]] ir::DType dtype() const { return type().dtype; }

  // These take only the graph from this formula.
  [[nodiscard]] Formula make(const ir::Node& node) const { return {*out_, out_->add(node)}; }
  [[nodiscard]] Formula positions(const ir::Dims& shape, ir::DType dtype) const;

  [[nodiscard]] Formula like(double value) const { return {*out_, out_->constant(value, type())}; }
  [[nodiscard]] Formula as(ir::DType dtype) const { return {*out_, out_->cast(id_, dtype)}; }
  [[nodiscard]] Formula reshaped(const ir::Dims& to) const {
    return {*out_, out_->reshape(id_, to)};
  }
  [[nodiscard]] Formula broadcast(const ir::Dims& to) const {
    return {*out_, out_->broadcast(id_, to)};
  }
  // A broadcast stays one, as the patterns of biases and of softmax expect.
  [[nodiscard]] Formula permuted(const ir::Dims& axes) const;
  // Cut, or padded with zeros, at the end of the axis.
  [[nodiscard]] Formula resized(int axis, int64_t extent) const;
  // Every `step`th element. A negative step starts at the end.
  [[nodiscard]] Formula stepped(int axis, int64_t step) const;
  [[nodiscard]] Formula flipped(int axis) const { return stepped(axis, -1); }
  // The positions from `begin` up to `end`.
  [[nodiscard]] Formula window(int axis, int64_t begin, int64_t end) const;
  // Without a last axis of two.
  [[nodiscard]] Formula part(int which) const;
  // Of a vector.
  [[nodiscard]] Formula operator[](const Formula& indices) const;

  static Formula apply(ir::Op op, std::initializer_list<Formula> operands);

  friend Formula operator-(const Formula& a) { return apply(ir::Op::kNegate, {a}); }
  friend Formula operator+(const Formula& a, const Formula& b) {
    return apply(ir::Op::kAdd, {a, b});
  }
  friend Formula operator-(const Formula& a, const Formula& b) {
    return apply(ir::Op::kSubtract, {a, b});
  }
  friend Formula operator*(const Formula& a, const Formula& b) {
    return apply(ir::Op::kMultiply, {a, b});
  }
  friend Formula operator<(const Formula& a, const Formula& b) {
    return apply(ir::Op::kLess, {a, b});
  }
  friend Formula operator<=(const Formula& a, const Formula& b) {
    return apply(ir::Op::kLessEqual, {a, b});
  }
  friend Formula operator&(const Formula& a, const Formula& b) {
    return apply(ir::Op::kAnd, {a, b});
  }
  friend Formula select(const Formula& condition, const Formula& a, const Formula& b) {
    return apply(ir::Op::kSelect, {condition, a, b});
  }

 private:
  Replacement* out_;
  ir::NodeId id_;
};

// The parts of complex numbers, which have one type.
struct ComplexFormula {
  Formula real;
  Formula imaginary;

  static ComplexFormula of_pairs(const Formula& pairs) { return {pairs.part(0), pairs.part(1)}; }
  // With a further last axis.
  [[nodiscard]] Formula pairs() const;
};

}  // namespace braze::passes
