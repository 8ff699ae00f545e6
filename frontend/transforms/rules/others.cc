// Sources, users' CUDA code, calls and loops.
#include "braze/control.h"
#include "frontend/ops/products.h"
#include "frontend/transforms/batching.h"
#include "frontend/transforms/loops/loops.h"
#include "frontend/transforms/rules/families.h"
#include "ir/attributes.h"
#include "ir/library/loop.h"

namespace braze::frontend {
namespace {

using ir::Op;

// Philox4x32-10, as kRandomBits computes it, for a stream that differs between the examples.
Tensors batch_random_bits(const Batch& batch) {
  constexpr int kRounds = 10;
  constexpr std::array<ir::Bits, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
  constexpr std::array<ir::Bits, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};
  const auto low = [](const Tensor& x) { return cast(x, DType::u32); };
  const auto high = [&](const Tensor& x) { return low(x >> constant_like(32, x)); };
  const auto multiplied = [](const Tensor& x, ir::Bits factor) {
    const Tensor wide = cast(x, DType::u64);
    return wide * bits_like(factor, wide);
  };

  const ir::Type& type = batch.operation.node().type;
  const int64_t blocks = ir::ceil_div(type.size(), ir::kPhiloxWords);
  const Tensor block = cast(iota({blocks}, batch.operation.device), DType::u64);
  const Tensor seed = reshape(batch.x[0], {-1, 1});
  const Tensor stream = reshape(batch.x[1], {-1, 1});
  std::array key = {low(seed), high(seed)};
  Tensors words = {low(block), high(block), low(stream), high(stream)};
  for (int round = 0; round < kRounds; ++round) {
    const Tensor first = multiplied(words[0], kMultipliers[0]);
    const Tensor second = multiplied(words[2], kMultipliers[1]);
    words = {high(second) ^ words[1] ^ key[0], low(second), high(first) ^ words[3] ^ key[1],
             low(first)};
    for (size_t i = 0; i < key.size(); ++i) key[i] += bits_like(kKeySteps[i], key[i]);
  }
  const Tensor rows = reshape(stack(words, -1), {batch.size, -1});
  return {reshaped(rows[{slice(), slice(none, type.size())}], with_axes({batch.size}, type.shape))};
}

Tensors refuse_custom(const Step& step, const Tensors& /*tangents*/) {
  const Operation& operation = step.operation;
  fail("the CUDA code of ", operation.graph->sources[ir::source_number(operation.node())]->name,
       " has no derivative; give it one with custom_vjp, or pass its result to stop_gradient");
}

// A user's kernel knows only its own shapes, so it is launched for each example.
Tensors batch_custom_kernel(const Batch& batch) {
  Tensors sequences;
  for (size_t i = 0; i < batch.x.size(); ++i) {
    if (batch.is_mapped(i)) sequences.push_back(batch.x[i]);
  }
  const auto launch = [&, site = Call::site()](const Tensors& /*state*/, const Tensors& slices) {
    const ResumedCall call(site);
    Tensors operands = batch.x;
    auto next = slices.begin();
    for (size_t i = 0; i < operands.size(); ++i) {
      if (batch.is_mapped(i)) operands[i] = *next++;
    }
    return Scanned{.outputs = batch.operation.apply(std::move(operands))};
  };
  const ResumedCall call(Site{"vmap", Call::location(), Call::site().scope});
  return scan(launch, {}, sequences).outputs;
}

Tensors batch_inlined(const Batch& batch) {
  const Operation& call = batch.operation;
  return interpret_batch(ir::body_of(*call.graph, call.node()), batch.x, batch.size, call.device);
}

constexpr auto kOtherRules = std::to_array<Rules>({
    {.op = Op::kParameter, .derivative = Derivative::kZero},
    {.op = Op::kScalar, .derivative = Derivative::kZero},
    {.op = Op::kConstant, .derivative = Derivative::kZero},
    {.op = Op::kIota, .derivative = Derivative::kZero},
    {.op = Op::kUndefined, .derivative = Derivative::kZero},
    {.op = Op::kRandomBits, .derivative = Derivative::kZero, .batch = batch_random_bits},
    {.op = Op::kCustom, .jvp = refuse_custom, .batch = batch_leading_axes},
    {.op = Op::kCustomKernel, .jvp = refuse_custom, .batch = batch_custom_kernel},
    {.op = Op::kCall, .derivative = Derivative::kOfBody, .batch = batch_inlined},
    {.op = Op::kRepeat, .derivative = Derivative::kOfBody, .batch = batch_loop},
    {.op = Op::kWhile, .derivative = Derivative::kOfBody, .batch = batch_loop},
    {.op = Op::kResult, .derivative = Derivative::kOfBody},  // the interpreter resolves it
});

}  // namespace

absl::Span<const Rules> other_rules() { return kOtherRules; }

}  // namespace braze::frontend
