// The rows of the table of rules, by family, and what several families use.
#pragma once

#include "braze/braze.h"
#include "frontend/trace/operands.h"
#include "frontend/transforms/reverse.h"
#include "frontend/transforms/rules.h"

namespace braze::frontend {

absl::Span<const Rules> elementwise_rules();
absl::Span<const Rules> view_rules();
absl::Span<const Rules> indexing_rules();
absl::Span<const Rules> reduction_rules();  // with scans and sorts
absl::Span<const Rules> linalg_rules();
absl::Span<const Rules> signal_rules();  // complex parts, Fourier transforms and segments
absl::Span<const Rules> collective_rules();
absl::Span<const Rules> other_rules();  // sources, users' kernels, calls and loops

// Of a call, by its function's name, or null.
const Rules* find_composite_rules(const ir::Graph& graph, const ir::Node& call);
const Rules* find_complex_rules(const ir::Graph& graph, const ir::Node& call);
const Rules* find_attention_rules(const ir::Graph& graph, const ir::Node& call);
const Rules* find_wrapper_rules(const ir::Graph& graph, const ir::Node& call);

inline Tensor widened(const Tensor& x) { return cast(x, arithmetic_dtype(x.dtype())); }
inline Tensor or_zeros(const Tensor& t, const Tensor& like) {
  return is_null(t) ? constant_like(0, like) : t;
}
inline Tensor add_terms(const Tensor& a, const Tensor& b) {
  return is_null(a) ? b : is_null(b) ? a : a + b;
}

// What `x` is a broadcast of, or `x`. A rule's operands are its own transform's, so no other thread
// can be storing them.
Tensor before_broadcast(Tensor x);
// The cotangent of a value of this shape, from that of its broadcast.
Tensor summed_to(const Tensor& g, const Shape& shape);
// With ones in front.
ir::Dims with_rank(const Shape& shape, int rank);
// Of each element, the product of the others along the last axis. It divides by none.
Tensor product_of_others(const Tensor& x);

// For an operation that is linear in its float operands: itself, on the tangents.
Tensors linear_jvp(const Step& step, const Tensors& tangents);
// These two use Rules::partial, in f32 for half types.
Tensors widened_jvp(const Step& step, const Tensors& tangents);
void widened_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums);

// For an operation that treats leading axes alike, and whose attributes name none...
Tensors batch_leading_axes(const Batch& batch);
// ...or are all axes.
Tensors batch_shifting_axes(const Batch& batch);
// For a call that has to stay one, under its name. All its results are mapped.
Tensors batch_within_call(const Batch& batch);
Tensors batch_all_within_call(const Batch& batch);  // and so are its operands

}  // namespace braze::frontend
