// The rules of nn::attention. Its forward call stays as it is, so it still fuses and keeps no
// scores. The rules compute the weights again, and keep hidden keys out even if they hold NaN.
#include "frontend/ops/attention.h"

#include <cmath>

#include "frontend/ops/products.h"
#include "frontend/trace/composite.h"
#include "frontend/transforms/forward.h"
#include "frontend/transforms/rules/families.h"
#include "ir/function.h"

namespace braze::frontend {
namespace {

// g @ v.T(), of which only the visible elements are used. So its rule leaves out what is not
// finite.
constexpr std::string_view kWeightCotangents = "attention_weight_cotangents";

const std::string& name_of(const Operation& call) {
  return ir::callee(*call.graph, call.node()).name;
}

bool is_causal(const Operation& call) {
  return name_of(call) == kCausalAttention || name_of(call) == ir::kCausalWeightsCall;
}

Tensor zero_unless(const Tensor& counts, const Tensor& x) {
  return is_null(counts) ? x : where(counts, x, constant_like(0, x));
}

// A result that is not finite has no derivative, whatever the cleared keys would give.
Tensor nan_unless_finite(const Tensor& y, const Tensor& t) {
  if (is_null(t)) return t;
  return t * where(isfinite(y), constant_like(1, y), constant_like(NAN, y));
}

Tensors attention_jvp(const Step& step, const Tensors& tangents) {
  const auto attend = [&](const Tensors& x) {
    return Tensors{differentiable_attention(x, is_causal(step.operation))};
  };
  const Recording recording = record_function(attend, step.x);
  return {nan_unless_finite(step.y[0], push_forward(recording, step.x, tangents).derivatives[0])};
}

// Matrices of one dtype, with a mask that only hides or adds.
bool is_ordinary(const Step& step) {
  const Tensor& y = step.y[0];
  for (const Tensor& x : {step.x[0], step.x[1], step.x[2]}) {
    if (x.ndim() < 2 || x.size() == 0 || x.dtype() != y.dtype()) return false;
  }
  if (step.x.size() == 4) return true;
  const Shape scores = with_axes(batch_shape(y), {step.x[0].shape()[-2], step.x[1].shape()[-2]});
  const DType wide = arithmetic_dtype(y.dtype());
  return step.x[4].ndim() > 0 && broadcast_shapes(step.x[4].shape(), scores) == scores &&
         promote(step.x[4].dtype(), wide) == wide;
}

Tensor spread(const Tensor& x, const Tensor& like) {
  return broadcast(x, with_axes(batch_shape(like), {x.shape()[-2], x.shape()[-1]}));
}

Tensor wide_product(const Tensor& a, const Tensor& b) {
  return matmul(a, b, arithmetic_dtype(a.dtype()));
}

Tensor weight_cotangents(const Tensor& g, const Tensor& values) {
  return composite(kWeightCotangents, {g, values}, {},
                   [](const Tensors& in) { return wide_product(in[0], in[1].T()); });
}

void attention_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Tensors& x = step.x;
  const Tensor& y = step.y[0];
  const bool causal = is_causal(step.operation);
  if (!is_ordinary(step) || sums.wants(x[3])) {
    const auto attend = [&](const Tensors& in) {
      return Tensors{differentiable_attention(in, causal)};
    };
    return add_cotangents_of(attend, x, {nan_unless_finite(y, cotangents[0])}, x, sums);
  }
  const bool has_mask = x.size() > 4;
  const bool hides = causal || (has_mask && x[4].dtype() == DType::boolean);
  const Tensor visible = visible_keys(x, causal);
  const Tensor weights = attention_weights(x, causal);
  const Tensor g =
      has_mask ? zero_unless(any(visible, -1, keepdims), cotangents[0]) : cotangents[0];
  // The sum over the keys of the weights times their cotangents, with no pass over the keys.
  const Tensor mean = sum(widened(g) * widened(y), -1, keepdims);
  const Tensor of_logits = weights * zero_unless(hides ? visible : Tensor(),
                                                 weight_cotangents(g, spread(x[2], y)) - mean);
  const Tensor terms = cast(of_logits, y.dtype());
  const auto add = [&](int i, const Tensor& term) {
    if (sums.wants(x[i])) sums.add(x[i], summed_to(cast(term, x[i].dtype()), x[i].shape()));
  };
  const auto cleared = [&](bool clears, int i) {
    return clears ? finite_part(spread(x[i], y)) : spread(x[i], y);
  };
  add(0, wide_product(terms, cleared(hides, 1)) * x[3]);
  add(1, wide_product(terms.T(), cleared(has_mask, 0)) * x[3]);
  add(2, matmul(cast(weights, y.dtype()).T(), g));
  if (has_mask) add(4, of_logits);
}

Tensors weights_jvp(const Step& step, const Tensors& tangents) {
  const auto logits = [](Tensors x) {
    for (const int i : {0, 1}) x[i] = finite_part(x[i]);
    return Tensors{attention_logits(x)};
  };
  const Tensor t = push_forward(record_function(logits, step.x), step.x, tangents).derivatives[0];
  if (is_null(t)) return {t};
  const Tensor& weights = step.y[0];
  const Tensor seen = zero_unless(visible_keys(step.x, is_causal(step.operation)), t);
  return {weights * (seen - sum(weights * seen, -1, keepdims))};
}

Tensors weight_cotangents_jvp(const Step& step, const Tensors& tangents) {
  const auto term = [](const Tensor& g, const Tensor& values) {
    return is_null(g) || is_null(values) ? Tensor() : weight_cotangents(g, values);
  };
  return {add_terms(term(tangents[0], finite_part(step.x[1])), term(step.x[0], tangents[1]))};
}

void weight_cotangents_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const auto product = [](const Tensors& in) {
    return Tensors{wide_product(in[0], finite_part(in[1]).T())};
  };
  add_cotangents_of(product, step.x, cotangents, step.x, sums);
}

Tensors batch_attention(const Batch& batch) {
  const Operation& call = batch.operation;
  Tensors operands;
  for (size_t i = 0; i < batch.x.size(); ++i) {
    // With vectors for q, k or v, the new axis would read as rows.
    if (i < 3 && call.operand_type(i).rank() < 2) return find_rules(ir::Op::kCall)->batch(batch);
    operands.push_back(batch.aligned(i, call.node().type.rank()));
  }
  const std::string& name = name_of(call);
  if (name == kWeightCotangents) return {weight_cotangents(operands[0], operands[1])};
  const bool gives_weights = name == ir::kWeightsCall || name == ir::kCausalWeightsCall;
  return {(gives_weights ? attention_weights : attention_call)(operands, is_causal(call))};
}

constexpr Rules attention_rules(JvpRule jvp, VjpRule vjp) {
  return {ir::Op::kCall, Derivative::kByRule, jvp, vjp, batch_attention};
}

}  // namespace

const Rules* find_attention_rules(const ir::Graph& graph, const ir::Node& call) {
  static constexpr Rules kOfResult = attention_rules(attention_jvp, attention_vjp);
  static constexpr Rules kOfWeights = attention_rules(weights_jvp, nullptr);
  static constexpr Rules kOfCotangents =
      attention_rules(weight_cotangents_jvp, weight_cotangents_vjp);
  const std::string& name = ir::callee(graph, call).name;
  const size_t count = call.operands.size();
  const auto is = [&](std::string_view plain, std::string_view causal) {
    return (name == plain && count == 5) || ((name == plain || name == causal) && count == 4);
  };
  if (call.has_several_results()) return nullptr;
  if (is(kAttention, kCausalAttention)) return &kOfResult;
  if (is(ir::kWeightsCall, ir::kCausalWeightsCall)) return &kOfWeights;
  return name == kWeightCotangents && count == 2 ? &kOfCotangents : nullptr;
}

}  // namespace braze::frontend
