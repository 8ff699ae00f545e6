#include "tests/codegen/kernel_builder.h"

namespace braze::test {

using ir::Value;
using Kind = ir::Argument::Kind;

int KernelBuilder::argument(Kind kind, DType dtype, const std::string& name) {
  const auto number = static_cast<int>(kernel.arguments.size());
  kernel.arguments.push_back({name.empty() ? "a" + std::to_string(number) : name, kind, dtype});
  return number;
}

int KernelBuilder::input(DType dtype, const std::string& name) {
  return argument(Kind::kInput, dtype, name);
}

int KernelBuilder::output(DType dtype, const std::string& name) {
  return argument(Kind::kOutput, dtype, name);
}

Value KernelBuilder::scalar(DType dtype, const std::string& name) {
  return add(
      {.code = Code::kArgument, .dtype = dtype, .target = argument(Kind::kScalar, dtype, name)});
}

int KernelBuilder::shared(DType dtype, int64_t elements) {
  kernel.shared.push_back({"tile", dtype, elements});
  return static_cast<int>(kernel.shared.size()) - 1;
}

Value KernelBuilder::add(ir::Instruction instruction) {
  kernel.body.push_back(std::move(instruction));
  return static_cast<Value>(kernel.body.size()) - 1;
}

Value KernelBuilder::bits(ir::Bits bits, DType dtype) {
  return add({.code = Code::kConstant, .dtype = dtype, .immediate = static_cast<int64_t>(bits)});
}

Value KernelBuilder::integer(int64_t value, DType dtype) {
  return bits(ir::from_int(value, dtype), dtype);
}

Value KernelBuilder::position() {
  const Value number = block();
  const Value first = index(ir::Op::kMultiply, number, integer(kernel.threads));
  return index(ir::Op::kAdd, first, thread());
}

Value KernelBuilder::apply(Code code, const std::vector<Value>& operands, int64_t immediate) {
  return add({.code = code,
              .dtype = kernel.body[operands.back()].dtype,
              .immediate = immediate,
              .operands = {operands.begin(), operands.end()}});
}

Value KernelBuilder::compute(ir::Op op, const std::vector<Value>& operands) {
  const Value value = apply(Code::kCompute, operands);
  kernel.body[value].op = op;
  if (ir::is_comparison(op)) kernel.body[value].dtype = DType::kBool;
  return value;
}

Value KernelBuilder::index(ir::Op op, Value a, Value b) {
  const Value value = compute(op, {a, b});
  kernel.body[value].no_wrap = true;
  return value;
}

Value KernelBuilder::convert(Value value, DType to, ir::Op op) {
  return add({.code = Code::kCompute, .dtype = to, .op = op, .operands = {value}});
}

ir::Instruction KernelBuilder::access(Code code, const At& at) const {
  return {.code = code,
          .dtype = at.space == ir::Space::kShared ? kernel.shared[at.target].dtype
                                                  : kernel.arguments[at.target].dtype,
          .space = at.space,
          .target = at.target,
          .immediate = at.offset,
          .operands = {at.index, at.mask}};
}

Value KernelBuilder::load(const At& at, int width) {
  ir::Instruction instruction = access(Code::kLoad, at);
  instruction.width = width;
  return add(instruction);
}

void KernelBuilder::store(const At& at, const std::vector<Value>& values) {
  ir::Instruction instruction = access(Code::kStore, at);
  instruction.width = values.size();
  instruction.operands.insert(instruction.operands.end(), values.begin(), values.end());
  add(instruction);
}

Value KernelBuilder::atomic(ir::Op op, const At& at, Value value) {
  ir::Instruction instruction = access(Code::kAtomic, at);
  instruction.op = op;
  instruction.operands.push_back(value);
  return add(instruction);
}

}  // namespace braze::test
