#include "codegen/lower/builder.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "codegen/lower/float8.h"

namespace braze::codegen {

size_t Builder::InstructionHash::operator()(const ir::Instruction& instruction) const {
  return absl::HashOf(instruction.code, instruction.dtype, instruction.op, instruction.target,
                      instruction.immediate, instruction.operands);
}

bool Builder::is_usable(Value value) const {
  const Home& home = homes_[value];
  return home.depth < regions_.size() && regions_[home.depth].opener == home.opener;
}

Value Builder::named(Value value, std::string_view name) {
  draft_.kernel.names.emplace_back(value, name);
  return value;
}

int Builder::argument(std::string_view name, ir::Argument::Kind kind, DType dtype,
                      ir::Binding binding) {
  const auto [entry, added] = arguments_.try_emplace(
      {std::string(name), dtype, binding.kind, binding.value}, std::ssize(draft_.bindings));
  if (added) {
    draft_.kernel.arguments.push_back({std::string(name), kind, dtype});
    draft_.bindings.push_back(binding);
  }
  return entry->second;
}

Value Builder::scalar(std::string_view name, DType dtype, ir::Binding binding) {
  return pure({.code = Code::kArgument,
               .dtype = dtype,
               .target = argument(name, ir::Argument::Kind::kScalar, dtype, binding)});
}

Value Builder::size(std::string_view name, DType dtype, int64_t value) {
  return scalar(name, dtype, {.value = static_cast<int64_t>(ir::from_int(value, dtype))});
}

int Builder::shared_array(std::string_view name, DType dtype, int64_t elements) {
  draft_.kernel.shared.push_back({std::string(name), dtype, elements});
  return static_cast<int>(draft_.kernel.shared.size()) - 1;
}

Value Builder::bits(DType dtype, ir::Bits bits) {
  return pure({.code = Code::kConstant, .dtype = dtype, .immediate = static_cast<int64_t>(bits)});
}

bool Builder::is_constant(Value value, ir::Bits bits) const {
  return body_[value].code == Code::kConstant &&
         body_[value].immediate == static_cast<int64_t>(bits);
}

Value Builder::compute(Op op, Value a) {
  return pure({.code = Code::kCompute, .dtype = dtype(a), .op = op, .operands = {a}});
}

Value Builder::compute(Op op, Value a, Value b) {
  if (!is_float(dtype(a)) && is_constant(b, 0) &&
      (op == Op::kAdd || op == Op::kXor || op == Op::kShiftRight)) {
    return a;
  }
  const DType result = is_comparison(op) ? DType::kBool : dtype(a);
  return pure({.code = Code::kCompute, .dtype = result, .op = op, .operands = {a, b}});
}

Value Builder::compute(Code code, absl::InlinedVector<Value, 4> operands) {
  const DType result = dtype(operands[0]);
  return pure({.code = code, .dtype = result, .operands = std::move(operands)});
}

Value Builder::cast(Value value, DType to) {
  if (dtype(value) == to) return value;
  if (body_[value].code == Code::kConstant) {
    return bits(to, ir::convert(body_[value].immediate, dtype(value), to));
  }
  if (is_float8(to)) return f32_to_float8(*this, cast(value, DType::kF32), to);
  if (is_float8(dtype(value))) {
    const Value wide = float8_to_f32(*this, value);
    widened_float8_.insert(wide);
    return cast(wide, to);
  }
  // Both half types hold every 8-bit float, so a product's weights need not pass through one.
  if (const ir::Instruction& source = body_[value];
      is_half(source.dtype) && source.code == Code::kCompute && source.op == Op::kCast &&
      widened_float8_.contains(source.operands[0])) {
    return cast(source.operands[0], to);
  }
  return pure({.code = Code::kCompute, .dtype = to, .op = Op::kCast, .operands = {value}});
}

Value Builder::bitcast(Value value, DType to) {
  if (dtype(value) == to) return value;
  return pure({.code = Code::kCompute, .dtype = to, .op = Op::kBitcast, .operands = {value}});
}

Value Builder::select(Value condition, Value if_true, Value if_false) {
  if (condition == kNoValue || if_true == if_false) return if_true;
  return pure({.code = Code::kCompute,
               .dtype = dtype(if_true),
               .op = Op::kSelect,
               .operands = {condition, if_true, if_false}});
}

Value Builder::both(Value a, Value b) {
  if (a == kNoValue || a == b) return b;
  return b == kNoValue ? a : compute(Op::kAnd, a, b);
}

// Whether it surely depends on a launch's data. Such a float may be NaN, so even x * 0 is unknown.
// Nothing that is computed from integers counts, since they have many identities.
bool Builder::is_opaque(const ir::Instruction& instruction) const {
  if (instruction.dtype == DType::kBool) return false;
  const Code code = instruction.code;
  if (code == Code::kArgument || code == Code::kLoad || code == Code::kLane) return true;
  if (code != Code::kCompute || !is_float(instruction.dtype)) return false;
  const auto operand = [&](size_t number) -> bool { return opaque_[instruction.operands[number]]; };
  const Op op = instruction.op;
  if (op == Op::kAdd || op == Op::kSubtract || op == Op::kMultiply || op == Op::kDivide) {
    return operand(0) || operand(1);
  }
  if (op == Op::kMaximum || op == Op::kMinimum) return operand(0) && operand(1);
  if (op == Op::kSelect) return operand(1) && operand(2);
  if (op == Op::kCast) return operand(0) && is_float(dtype(instruction.operands[0]));
  return op != Op::kCustom && operand(0);
}

Value Builder::opaque(Value value) {
  if (opaque_[value]) return value;
  if (is_float(dtype(value))) return compute(Op::kMultiply, value, size("one", dtype(value), 1));
  return compute(Op::kXor, value, size("zero", dtype(value), 0));
}

Value Builder::index_arithmetic(Op op, Value a, Value b) {
  return pure(
      {.code = Code::kCompute, .dtype = dtype(a), .op = op, .no_wrap = true, .operands = {a, b}});
}

Value Builder::offset(Value a, Value b) {
  if (is_constant(a, 0)) return b;
  return is_constant(b, 0) ? a : index_arithmetic(Op::kAdd, a, b);
}

Value Builder::difference(Value a, Value b) {
  return is_constant(b, 0) ? a : index_arithmetic(Op::kSubtract, a, b);
}

Value Builder::scale(Value a, Value b) {
  return is_constant(a, 0) || is_constant(b, 1) ? a : index_arithmetic(Op::kMultiply, a, b);
}

Value Builder::append(ir::Instruction instruction, size_t depth) {
  const auto value = static_cast<Value>(body_.size());
  opaque_.push_back(is_opaque(instruction));
  body_.push_back(std::move(instruction));
  homes_.push_back({depth, regions_[depth].opener});
  regions_[depth].order.push_back(value);
  return value;
}

Value Builder::pure(ir::Instruction instruction) {
  const auto [entry, added] = known_.try_emplace(instruction, kNoValue);
  if (added || !is_usable(entry->second)) {
    size_t depth = instruction.operands.empty() ? 0 : regions_.back().floor;
    for (const Value operand : instruction.operands) {
      if (operand != kNoValue) depth = std::max(depth, homes_[operand].depth);
    }
    entry->second = append(std::move(instruction), depth);
  }
  return entry->second;
}

Value Builder::effect(ir::Instruction instruction) {
  return append(std::move(instruction), regions_.size() - 1);
}

Value Builder::variable(Value initial) {
  return effect({.code = Code::kVariable, .dtype = dtype(initial), .operands = {initial}});
}

Value Builder::read(Value variable) {
  return effect({.code = Code::kRead, .dtype = dtype(variable), .operands = {variable}});
}

void Builder::write(Value variable, Value value) {
  effect({.code = Code::kWrite, .dtype = dtype(variable), .operands = {variable, value}});
}

Value Builder::shuffle(Code code, Value value, int lane) {
  if (const DType type = dtype(value); is_narrow_float(type))
    return bitcast(shuffle(code, bitcast(value, ir::unsigned_dtype(byte_size(type))), lane), type);
  return effect({.code = code, .dtype = dtype(value), .immediate = lane, .operands = {value}});
}

Value Builder::open(ir::Instruction instruction) {
  const bool is_branch = instruction.code == Code::kIf || instruction.code == Code::kRole;
  const size_t floor = is_branch ? regions_.size() : regions_.back().floor;
  regions_.push_back({.opener = static_cast<Value>(body_.size()), .floor = floor});
  return effect(std::move(instruction));
}

void Builder::close() {
  effect({.code = Code::kEnd});
  const std::vector<Value> inner = std::move(regions_.back().order);
  regions_.pop_back();
  regions_.back().order.insert(regions_.back().order.end(), inner.begin(), inner.end());
}

void Builder::for_range(Value begin, Value end, Value step, absl::FunctionRef<void(Value)> body) {
  body(open({.code = Code::kFor, .dtype = dtype(begin), .operands = {begin, end, step}}));
  close();
}

void Builder::if_then(Value condition, absl::FunctionRef<void()> body) {
  if (condition == kNoValue) return body();
  open({.code = Code::kIf, .operands = {condition}});
  body();
  close();
}

void Builder::role(Value condition, int registers, absl::FunctionRef<void()> body) {
  open({.code = Code::kRole, .immediate = registers, .operands = {condition}});
  body();
  close();
}

void Builder::repeat_until(absl::FunctionRef<Value()> body) {
  open({.code = Code::kLoop});
  const Value done = body();
  effect({.code = Code::kBreakIf, .operands = {done}});
  close();
}

void Builder::repeat_while(absl::FunctionRef<Value()> condition, absl::FunctionRef<void()> body) {
  open({.code = Code::kLoop});
  effect({.code = Code::kBreakIf, .immediate = 1, .operands = {compute(Op::kNot, condition())}});
  body();
  close();
}

Builder::Draft Builder::finish() && {
  draft_.kernel.body = std::move(body_);
  draft_.order = std::move(regions_[0].order);
  return std::move(draft_);
}

}  // namespace braze::codegen
