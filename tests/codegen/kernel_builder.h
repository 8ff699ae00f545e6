// Builds kernels by hand.
#pragma once

#include <string>
#include <vector>

#include "ir/kernel.h"

namespace braze::test {

struct KernelBuilder {
  using Code = ir::Code;
  using DType = ir::DType;
  using Value = ir::Value;

  // An element of a buffer or a shared array.
  struct At {
    int target;
    Value index;
    Value mask = ir::kNoValue;
    int64_t offset = 0;
    ir::Space space = ir::Space::kGlobal;
  };

  explicit KernelBuilder(int threads) : kernel{.name = "test", .threads = threads} {}

  int input(DType dtype, const std::string& name = "");
  int output(DType dtype, const std::string& name = "");
  Value scalar(DType dtype, const std::string& name = "");
  int shared(DType dtype, int64_t elements);

  Value add(ir::Instruction instruction);
  Value bits(ir::Bits bits, DType dtype);
  Value integer(int64_t value, DType dtype = DType::kI32);
  Value thread() { return add({.code = Code::kThread}); }
  Value block() { return add({.code = Code::kBlock}); }
  Value position();  // of the thread in the launch

  // An instruction whose type is that of its last operand.
  Value apply(Code code, const std::vector<Value>& operands, int64_t immediate = 0);
  Value compute(ir::Op op, const std::vector<Value>& operands);
  Value index(ir::Op op, Value a, Value b);  // cannot wrap
  Value convert(Value value, DType to, ir::Op op = ir::Op::kCast);

  Value load(const At& at, int width = 1);
  void store(const At& at, const std::vector<Value>& values);
  Value atomic(ir::Op op, const At& at, Value value);
  void end() { add({.code = Code::kEnd}); }

  ir::Kernel kernel;

 private:
  int argument(ir::Argument::Kind kind, DType dtype, const std::string& name);
  [[nodiscard]] ir::Instruction access(Code code, const At& at) const;
};

}  // namespace braze::test
