#include "tests/codegen/twins.h"

#include <cmath>
#include <random>

#include "ir/attributes.h"
#include "ir/kernel_verify.h"

namespace braze::test {
namespace {

using ir::Bits;
using ir::DType;
using ir::Op;

Elements awkward_values(DType dtype) {
  Elements values = {ir::lowest(dtype), ir::highest(dtype), 1};
  if (ir::is_float(dtype)) {
    values.push_back(ir::highest(dtype) - 1);
    for (const double x :
         {0.0,  -0.0,  1.0,    -1.0,  0.5,     -2.5,   3.0,     -3.0,        1.5,    0.3,
          -0.9, 127.5, -129.0, 256.0, 65520.0, 0x1p31, -0x1p31, 0x1p32,      0x1p63, 0x1p64,
          88.6, -89.2, -100.0, 709.5, -710.2,  1e-20,  3e38,    std::nan("")}) {
      values.push_back(ir::from_double(x, dtype));
    }
  } else {
    for (const int64_t x : {0, -1, 2, -2, 3, 7, -7, 127, 128, 255, 16777217}) {
      values.push_back(ir::from_int(x, dtype));
    }
  }
  std::mt19937_64 random(1);
  while (values.size() < kSampleCount) values.push_back(ir::convert(random(), DType::kU64, dtype));
  return values;
}

}  // namespace

std::vector<Elements> awkward_pairs(DType dtype) {
  const Elements values = awkward_values(dtype);
  std::vector<Elements> pairs(2);
  for (int64_t i = 0; i < kPairCount; ++i) {
    pairs[0].push_back(values[i % kSampleCount]);
    pairs[1].push_back(values[i / kSampleCount]);
  }
  return pairs;
}

Elements random_elements(DType dtype, int64_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  Elements values(count);
  for (Bits& value : values) {
    const double moderate = std::ldexp(std::uniform_real_distribution(-1.0, 1.0)(random),
                                       static_cast<int>(random() % 9) - 1);
    value = random() % 2 == 0 ? ir::from_double(moderate, dtype)
                              : random() >> (64 - 8 * ir::byte_size(dtype));
  }
  return values;
}

Array array_of(DType dtype, const Elements& elements) {
  return {{dtype, {std::ssize(elements)}}, elements};
}

std::vector<Op> maths_functions() {
  std::vector<Op> ops;
  for (const ir::OpInfo& info : ir::kOps) {
    if (ir::is_approximate(info.op)) ops.push_back(info.op);
  }
  return ops;
}

Twins::Twins(DType dtype, int threads, std::vector<Elements> operands)
    : builder(threads), arguments(std::move(operands)), position_(builder.position()) {
  for (const Elements& operand : arguments) {
    parameters_.push_back(array_of(dtype, operand));
    const ir::NodeId node = graph_.add(
        {.op = Op::kParameter,
         .type = parameters_.back().type,
         .attributes = ir::ParameterInfo{.number = graph_.size(), .alignment = 1}.attributes()});
    inputs.push_back({builder.load({builder.input(dtype), position_}), node});
  }
}

Twins::Pair Twins::unstored(Op op, DType result, const std::vector<Pair>& operands) {
  ir::Instruction instruction{.code = ir::Code::kCompute, .dtype = result, .op = op};
  ir::Node node{.op = op, .type = {result, parameters_[0].type.shape}};
  for (const Pair& operand : operands) {
    instruction.operands.push_back(operand.value);
    node.operands.push_back(operand.node);
  }
  return {builder.add(instruction), graph_.add(node)};
}

std::optional<Twins::Pair> Twins::apply(Op op, DType result, const std::vector<Pair>& operands) {
  const Pair pair = unstored(op, result, operands);
  if (!ir::verify(builder.kernel).ok()) {
    builder.kernel.body.pop_back();
    graph_.nodes.pop_back();
    return std::nullopt;
  }
  builder.store({builder.output(result), position_}, {pair.value});
  arguments.emplace_back(arguments[0].size());
  graph_.outputs.push_back(pair.node);
  return pair;
}

Twins::Pair Twins::constant(Bits bits, DType dtype) {
  return {builder.bits(bits, dtype), graph_.add({.op = Op::kConstant,
                                                 .type = {dtype, parameters_[0].type.shape},
                                                 .attributes = {static_cast<int64_t>(bits)}})};
}

Array Twins::result(size_t output, const std::vector<Elements>& among) const {
  return array_of(graph_[graph_.outputs[output]].type.dtype, among[parameters_.size() + output]);
}

std::string Twins::describe(size_t output) const {
  const ir::Node& node = graph_[graph_.outputs[output]];
  return (::testing::Message() << "output " << output << ", " << ir::name(node.op) << " of "
                               << ir::to_string(parameters_[0].type) << " giving "
                               << ir::name(node.type.dtype))
      .GetString();
}

void Twins::expect_agreement() const {
  const std::vector<Expected> expected = interpret(graph_, parameters_);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(differences(result(i, arguments), expected[i]), "") << describe(i);
  }
}

void Twins::expect_same_bits(const std::vector<Elements>& other_arguments) const {
  for (size_t i = 0; i < graph_.outputs.size(); ++i) {
    EXPECT_EQ(differences(result(i, arguments), result(i, other_arguments)), "") << describe(i);
  }
}

void apply_every_operation(Twins& twins, DType dtype) {
  const Twins::Pair a = twins.inputs[0];
  const Twins::Pair b = twins.inputs[1];
  for (const DType to : every_dtype()) {
    twins.apply(Op::kCast, to, {a});
    twins.apply(Op::kBitcast, to, {a});
  }
  for (const ir::OpInfo& info : ir::kOps) {
    const Op op = info.op;
    if (kind(op) != ir::OpKind::kElementwise || op == Op::kCast || op == Op::kBitcast ||
        op == Op::kSelect || op == Op::kCustom ||
        as_elementwise(op) == ir::ElementwiseOp::kOfParts ||
        as_elementwise(op) == ir::ElementwiseOp::kTurns)
      continue;
    std::vector<Twins::Pair> operands = {a, b};
    operands.resize(ir::info(op).arity);
    if ((op == Op::kShiftLeft || op == Op::kShiftRight) && ir::is_integer(dtype)) {
      const Twins::Pair longest = twins.constant(8 * ir::byte_size(dtype) - 1, dtype);
      operands[1] = *twins.apply(Op::kAnd, dtype, {b, longest});
    }
    twins.apply(op, ir::is_comparison(op) ? DType::kBool : dtype, operands);
  }
  const Twins::Pair number = ir::is_half(dtype)     ? *twins.apply(Op::kCast, DType::kF32, {b})
                             : ir::is_float8(dtype) ? *twins.apply(Op::kBitcast, DType::kU8, {b})
                                                    : b;
  const Twins::Pair condition = *twins.apply(Op::kCast, DType::kBool, {number});
  for (const Bits constant : {ir::lowest(dtype), Bits{1}, ir::from_double(-1 / 3.0, dtype)}) {
    twins.apply(Op::kSelect, dtype, {condition, a, twins.constant(constant, dtype)});
  }
}

}  // namespace braze::test
