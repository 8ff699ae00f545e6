// Builds kernel IR. A pure instruction is made once, in the outermost loop that has its operands.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "ir/kernel.h"
#include "ir/plan.h"

namespace braze::codegen {

using ir::Code;
using ir::DType;
using ir::kNoValue;
using ir::Op;
using ir::Value;

class Builder {
 public:
  Builder() : regions_(1) {}

  [[nodiscard]] DType dtype(Value value) const { return body_[value].dtype; }
  [[nodiscard]] const ir::Instruction& operator[](Value value) const { return body_[value]; }
  // False once the region that holds it has ended.
  [[nodiscard]] bool is_usable(Value value) const;
  Value named(Value value, std::string_view name);

  // Arguments with equal names, dtypes and bindings are one.
  int argument(std::string_view name, ir::Argument::Kind kind, DType dtype, ir::Binding binding);
  Value scalar(std::string_view name, DType dtype, ir::Binding binding);
  // A number that comes from shapes, and so stays out of the kernel's text.
  Value size(std::string_view name, DType dtype, int64_t value);
  int shared_array(std::string_view name, DType dtype, int64_t elements);

  // The `immediate` of a kCustom instruction that calls this.
  int64_t source(const ir::SourceHandle& source) {
    return ir::number_in(draft_.kernel.sources, source);
  }

  Value bits(DType dtype, ir::Bits bits);
  Value integer(DType dtype, int64_t value) { return bits(dtype, ir::from_int(value, dtype)); }
  Value number(DType dtype, double value) { return bits(dtype, ir::from_double(value, dtype)); }
  Value thread() { return pure({.code = Code::kThread}); }
  Value block() { return pure({.code = Code::kBlock}); }
  Value is_first_of_grid() {
    return compute(Op::kEqual, compute(Op::kOr, block(), thread()), integer(DType::kI32, 0));
  }

  // These take only what kernel IR has. arithmetic.h has the rest of the graph's operations.
  Value compute(Op op, Value a);
  Value compute(Op op, Value a, Value b);
  Value compute(Code code, absl::InlinedVector<Value, 4> operands);
  Value cast(Value value, DType to);  // expands those of 8-bit floats: see float8.h
  Value bitcast(Value value, DType to);
  // A condition of kNoValue is true.
  Value select(Value condition, Value if_true, Value if_false);
  Value both(Value a, Value b);

  // The same number, in a form whose value no compiler can work out. One that knew a maths
  // function's operand would evaluate it and round in its own way, so fusion would change results.
  Value opaque(Value value);

  // Index arithmetic, which does not overflow.
  Value offset(Value a, Value b);
  Value offset_by(Value a, int64_t b) { return offset(a, integer(dtype(a), b)); }
  Value difference(Value a, Value b);
  Value scale(Value a, Value b);
  Value scale_by(Value a, int64_t b) { return scale(a, integer(dtype(a), b)); }

  Value pure(ir::Instruction instruction);
  // Stays where it is.
  Value effect(ir::Instruction instruction);

  Value variable(Value initial);
  Value read(Value variable);
  void write(Value variable, Value value);
  Value shuffle(Code code, Value value, int lane);
  void barrier() { effect({.code = Code::kBarrier}); }
  void fence() { effect({.code = Code::kFence}); }

  void for_range(Value begin, Value end, Value step, absl::FunctionRef<void(Value)> body);
  // Nothing is hoisted out of the body, which few threads may enter.
  void if_then(Value condition, absl::FunctionRef<void()> body);
  // See Code::kRole.
  void role(Value condition, int registers, absl::FunctionRef<void()> body);
  // Repeats the body until the condition that it returns holds.
  void repeat_until(absl::FunctionRef<Value()> body);
  // A loop that computes, where the one above waits for another block.
  void repeat_while(absl::FunctionRef<Value()> condition, absl::FunctionRef<void()> body);

  // The instructions in the order they were made, and the order in which they run.
  struct Draft {
    ir::Kernel kernel;
    std::vector<Value> order;
    std::vector<ir::Binding> bindings;
  };
  Draft finish() &&;

 private:
  struct Region {
    Value opener = kNoValue;
    size_t floor = 0;  // the outermost region that pure instructions may rise to
    std::vector<Value> order;
  };
  struct Home {
    size_t depth;
    Value opener;
  };
  struct InstructionHash {
    size_t operator()(const ir::Instruction& instruction) const;
  };

  Value append(ir::Instruction instruction, size_t depth);
  Value open(ir::Instruction instruction);
  void close();
  Value index_arithmetic(Op op, Value a, Value b);
  [[nodiscard]] bool is_constant(Value value, ir::Bits bits) const;
  [[nodiscard]] bool is_opaque(const ir::Instruction& instruction) const;

  std::vector<ir::Instruction> body_;
  std::vector<Home> homes_;
  std::vector<bool> opaque_;
  absl::flat_hash_set<Value> widened_float8_;
  std::vector<Region> regions_;
  absl::flat_hash_map<ir::Instruction, Value, InstructionHash> known_;
  absl::flat_hash_map<std::tuple<std::string, DType, ir::Binding::Kind, int64_t>, int> arguments_;
  Draft draft_;
};

}  // namespace braze::codegen
