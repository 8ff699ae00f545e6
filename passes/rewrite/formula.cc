#include "passes/rewrite/formula.h"

#include <cstdlib>

#include "ir/attributes.h"

namespace braze::passes {

using ir::Dims;
using ir::Op;

Formula Formula::positions(const Dims& shape, ir::DType dtype) const {
  return make({Op::kIota, {ir::DType::kI64, shape}}).as(dtype);
}

Formula Formula::permuted(const Dims& axes) const {
  ir::Type result{dtype()};
  for (const int64_t axis : axes) result.shape.push_back(shape()[axis]);
  if (const ir::Node& node = out_->graph()[id_]; node.op == Op::kBroadcast) {
    const Formula source(*out_, node.operands[0]);
    Dims own = source.shape();
    own.insert(own.begin(), axes.size() - own.size(), 1);
    return source.reshaped(own).permuted(axes).broadcast(result.shape);
  }
  return make({Op::kPermute, result, {id_}, axes});
}

Formula Formula::resized(int axis, int64_t extent) const {
  ir::Type result = type();
  if (std::exchange(result.shape[axis], extent) >= extent)
    return make({Op::kSlice, result, {id_}, ir::leading_window(result.rank())});
  return make({Op::kPad, result, {id_, out_->constant(0, {dtype()})}, Dims(result.rank(), 0)});
}

Formula Formula::stepped(int axis, int64_t step) const {
  ir::Node slice{Op::kSlice, type(), {id_}};
  for (int each = 0; each < slice.type.rank(); ++each)
    ir::WindowAxis{.step = each == axis ? step : 1}.append_to(slice.attributes);
  slice.type.shape[axis] = ir::ceil_div(slice.type.shape[axis], std::abs(step));
  return make(slice);
}

// A slice has no fixed start, so this takes the positions up to the end backwards, and then again.
Formula Formula::window(int axis, int64_t begin, int64_t end) const {
  Formula value = *this;
  for (const int64_t count : {end, end - begin}) {
    ir::Node slice{Op::kSlice, type(), {value.id()}};
    slice.type.shape[axis] = count;
    for (int each = 0; each < slice.type.rank(); ++each)
      ir::WindowAxis{.step = each == axis ? -1 : 1}.append_to(slice.attributes);
    value = make(slice);
  }
  return value;
}

Formula Formula::part(int which) const {
  ir::Type result = type();
  result.shape.back() = 1;
  const Formula kept = make({Op::kPart, result, {id_}, {which}});
  result.shape.pop_back();
  return kept.reshaped(result.shape);
}

Formula Formula::operator[](const Formula& indices) const {
  return make({Op::kGather, {dtype(), indices.shape()}, {id_, indices.id_}, {ir::kIndexed}});
}

Formula Formula::apply(Op op, std::initializer_list<Formula> operands) {
  const Formula& last = *std::rbegin(operands);
  ir::Node node{op, {ir::is_comparison(op) ? ir::DType::kBool : last.dtype()}};
  Dims& shape = node.type.shape;
  for (const Formula& operand : operands) {
    const Dims own = operand.shape();
    if (own.size() > shape.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
    std::transform(own.rbegin(), own.rend(), shape.rbegin(), shape.rbegin(), std::ranges::max);
  }
  for (const Formula& operand : operands) node.operands.push_back(operand.broadcast(shape).id_);
  return last.make(node);
}

Formula ComplexFormula::pairs() const {
  ir::Type type = real.type();
  type.shape.push_back(1);
  ir::Node concat{Op::kConcat, type, {}, {type.rank() - 1}};
  for (const Formula& part : {real, imaginary})
    concat.operands.push_back(part.reshaped(type.shape).id());
  concat.type.shape.back() = 2;
  return real.make(concat);
}

}  // namespace braze::passes
