#include "codegen/kernels/writer.h"

#include "codegen/lower/cleanup.h"

namespace braze::codegen {

Expr Expr::apply(Op op, Expr other) const {
  if (is_signed_integer(dtype())) {
    if (op == Op::kAdd) return {*b_, b_->offset(value_, other.value_)};
    if (op == Op::kSubtract) return {*b_, b_->difference(value_, other.value_)};
    if (op == Op::kMultiply) return {*b_, b_->scale(value_, other.value_)};
  }
  return {*b_, b_->compute(op, value_, other.value_)};
}

Expr Expr::apply(Code code, std::initializer_list<Expr> others) const {
  absl::InlinedVector<Value, 4> operands = {value_};
  for (const Expr& other : others) operands.push_back(other.value_);
  return {*b_, b_->compute(code, std::move(operands))};
}

Expr Array::access(Code code, Expr index, Expr mask, Expr value) const {
  ir::Instruction instruction{.code = code,
                              .dtype = dtype_,
                              .space = space_,
                              .target = target_,
                              .operands = {index.value(), mask.value()}};
  // Accesses that differ by a constant then share the register of their address.
  if (const ir::Instruction& sum = (*b_)[index.value()];
      sum.no_wrap && sum.op == Op::kAdd && (*b_)[sum.operands[1]].code == Code::kConstant) {
    instruction.operands[0] = sum.operands[0];
    instruction.immediate = ir::to_int((*b_)[sum.operands[1]].immediate, sum.dtype);
  }
  if (code != Code::kLoad) instruction.operands.push_back(value.as(dtype_).value());
  return {*b_, b_->effect(std::move(instruction))};
}

ir::Kernel KernelWriter::finish(std::string name, int64_t threads, int64_t min_blocks_per_sm) && {
  Builder::Draft draft = std::move(b_).finish();
  clean_up(draft, kMaxEarlyBytes);
  draft.kernel.name = std::move(name);
  draft.kernel.threads = static_cast<int>(threads);
  draft.kernel.min_blocks_per_sm = static_cast<int>(min_blocks_per_sm);
  return std::move(draft.kernel);
}

}  // namespace braze::codegen
