// Complex numbers, Fourier transforms and sums of segments. A complex cotangent holds the
// derivatives by the real and by the imaginary part, so a vjp is the conjugate transpose of its
// jvp.
#include "frontend/complex/functions.h"
#include "frontend/ops/fft.h"
#include "frontend/ops/products.h"
#include "frontend/ops/segments.h"
#include "frontend/transforms/rules/families.h"
#include "ir/attributes.h"
#include "ir/function.h"

namespace braze::frontend {
namespace {

using ir::FftKind;
using ir::Op;

void complex_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  sums.add(step.x[0], real(cotangents[0]));
  sums.add(step.x[1], imag(cotangents[0]));
}

void part_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const auto [g, zero] = Parts::of(cotangents[0]);
  sums.add(step.x[0], step.operation.op() == Op::kReal ? from_parts(g, zero) : from_parts(zero, g));
}

std::optional<Op> holomorphic_op(const ir::Graph& graph, const ir::Node& call) {
  const std::string_view name = ir::callee(graph, call).name;
  if (!name.starts_with(kComplexPrefix) || call.has_several_results()) return std::nullopt;
  const std::optional<Op> op = ir::parse_op(name.substr(kComplexPrefix.size()));
  const bool fits = op && find_complex_function(*op) != nullptr &&
                    ir::info(*op).arity == std::ssize(call.operands) && is_complex(call.type.dtype);
  return fits ? op : std::nullopt;
}

// The formulas for real numbers hold, but for the one that avoids an overflow with hypot.
Tensor holomorphic_partial(const Step& step, int i, const Tensor& t) {
  const Op op = *holomorphic_op(*step.operation.graph, step.operation.node());
  return op == Op::kAsinh ? t / cosh(step.y[0]) : find_rules(op)->partial(step, i, t);
}

void holomorphic_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  for (int i = 0; i < std::ssize(step.x); ++i) {
    if (sums.wants(step.x[i]))
      sums.add(step.x[i], conj(holomorphic_partial(step, i, conj(cotangents[0]))));
  }
}

// How many elements of the whole spectrum each one of a real signal's half stands for.
Tensor multiplicities(const Tensor& half, int axis, int64_t n) {
  ir::Dims shape(half.ndim() - axis, 1);
  shape[0] = half.shape()[axis];
  const Tensor k = iota(make_shape(shape), half.device());
  return cast(k > 0 && k + k < n, part_dtype(half.dtype())) + 1;
}

void fft_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const auto axis = static_cast<int>(ir::axis_of(step.operation.node()));
  const Tensor& x = step.x[0];
  const Tensor& g = cotangents[0];
  const int64_t n = std::max(x.shape()[axis], g.shape()[axis]);
  switch (ir::fft_kind(step.operation.node())) {
    case FftKind::kForward:
      return sums.add(x, trace_fft(g, FftKind::kInverse, axis, n));
    case FftKind::kInverse:
      return sums.add(x, trace_fft(g, FftKind::kForward, axis, n));
    case FftKind::kOfReals:
      return sums.add(x, trace_fft(g / multiplicities(g, axis, n), FftKind::kToReals, axis, n));
    case FftKind::kToReals:
      return sums.add(x, trace_fft(g, FftKind::kOfReals, axis, n) * multiplicities(x, axis, n));
  }
}

Tensors batch_fft(const Batch& batch) {
  ir::Dims attributes = batch.operation.attributes();
  ++attributes[0];
  return batch.apply(batch.x, attributes);
}

// Terms before the first segment, and after the last, get the zeros around the cotangent.
void segment_sum_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Tensor padded = pad(cotangents[0], {{1, 1}, {0, 0}});
  sums.add(step.x[0], take(padded, offsets_up_to_each(step.x[1], step.x[0].shape()[0]), 0));
}

Tensors batch_segment_sum(const Batch& batch) {
  const ir::Dims& terms = batch.operation.operand_type(0).shape;
  const int64_t rows = batch.operation.node().type.shape[0];
  if (!batch.is_mapped(1))
    return {moveaxis(sum_segments(moveaxis(batch.x[0], 0, 1), batch.x[1]), 1, 0)};
  // The examples follow each other, with one more segment between each two.
  const Tensor& own = batch.x[1];
  const Tensor firsts = iota({batch.size, 1}, own.device()) * terms[0];
  const Tensor offsets = where(own >= 0 && own <= terms[0], own + firsts, -1);
  const Tensor all = sum_segments(reshape(batch.mapped(0), {-1, terms[1]}), reshape(offsets, {-1}));
  return {reshaped(pad(all, {{0, 1}, {0, 0}}),
                   {batch.size, rows + 1, terms[1]})[{slice(), slice(0, rows)}]};
}

constexpr auto kSignalRules = std::to_array<Rules>({
    {.op = Op::kComplex, .jvp = linear_jvp, .vjp = complex_vjp, .batch = batch_leading_axes},
    {.op = Op::kReal, .jvp = linear_jvp, .vjp = part_vjp, .batch = batch_leading_axes},
    {.op = Op::kImag, .jvp = linear_jvp, .vjp = part_vjp, .batch = batch_leading_axes},
    {.op = Op::kFft, .jvp = linear_jvp, .vjp = fft_vjp, .batch = batch_fft},
    {.op = Op::kSegmentSum, .jvp = linear_jvp, .vjp = segment_sum_vjp, .batch = batch_segment_sum},
});

}  // namespace

absl::Span<const Rules> signal_rules() { return kSignalRules; }

const Rules* find_complex_rules(const ir::Graph& graph, const ir::Node& call) {
  static constexpr Rules kHolomorphic = {
      Op::kCall,       Derivative::kByRule,   widened_jvp,
      holomorphic_vjp, batch_all_within_call, holomorphic_partial};
  return holomorphic_op(graph, call) ? &kHolomorphic : nullptr;
}

}  // namespace braze::frontend
