// The one meaning of nn::attention, written with the public operations. Every route computes this.
//
// A hidden key has the weight 0, but 0 times NaN is NaN. So its value is cleared before the second
// product. Where some queries see a key and others do not, only what is not finite is cleared, and
// the results that it would have reached are set to NaN afterwards.
#include "frontend/ops/attention.h"

#include <cmath>
#include <limits>

#include "braze/braze.h"
#include "frontend/ops/products.h"
#include "frontend/trace/composite.h"
#include "frontend/trace/operands.h"
#include "frontend/transforms/wrappers.h"

namespace braze::nn {
namespace {

using frontend::constant_like;

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr double kSpoilt = std::numeric_limits<double>::quiet_NaN();

DType score_dtype(const Tensor& q, const Tensor& k) {
  return frontend::arithmetic_dtype(frontend::as_float(frontend::promote(q.dtype(), k.dtype())));
}

Tensor scale_of(const Tensor& q, const Tensor& k, std::optional<double> scale) {
  const double size = q.ndim() == 0 ? 1 : static_cast<double>(q.shape()[-1]);
  return full({}, scale.value_or(1 / std::sqrt(size)), score_dtype(q, k), q.device());
}

// The weights take the dtype of the queries and keys, and most would round to 0 in an 8-bit float.
Tensors without_float8(Tensors arguments) {
  const DType common = frontend::promote(absl::MakeSpan(arguments).first(3));
  const DType dtype = frontend::is_float8(common) ? DType::bf16 : frontend::as_float(common);
  for (Tensor& x : arguments) {
    if (frontend::is_float8(x.dtype())) x = x.astype(dtype);
  }
  return arguments;
}

Tensor sees_key(const Tensor& mask) {
  return mask.dtype() == DType::boolean ? mask : mask != constant_like(kHidden, mask);
}
Tensor has_key(const Tensor& mask) { return any(sees_key(mask), -1, keepdims); }

Tensor scaled_scores(const Tensors& in) {
  const DType dtype = score_dtype(in[0], in[1]);
  const Tensor keys = in[1].T();
  return (dtype == frontend::as_float(frontend::promote(in[0].dtype(), in[1].dtype()))
              ? matmul(in[0], keys)
              : matmul(in[0].astype(dtype), keys.astype(dtype), Precision::full)) *
         in[3];
}

class Attention {
 public:
  // See differentiable_attention().
  explicit Attention(const Tensors& in, bool is_differentiable = false)
      : is_differentiable_(is_differentiable),
        has_one_column_(in[2].ndim() == 1),
        values_(has_one_column_ ? expand_dims(in[2], 1) : in[2]),
        weight_dtype_(frontend::as_float(frontend::promote(in[0].dtype(), in[1].dtype()))),
        scores_(scaled_scores(in)) {}

  [[nodiscard]] Tensor plain() const { return finish(weigh(scores_, values_)); }

  [[nodiscard]] Tensor causal() const {
    if (scores_.ndim() < 2) frontend::fail("a causal mask needs a matrix of queries");
    const Tensor queries =
        expand_dims(arange(scores_.shape()[-2], DType::i64, scores_.device()), 1);
    const Tensor keys = arange(scores_.shape()[-1], DType::i64, scores_.device());
    const Tensor masked = where(keys <= queries, scores_, kHidden);
    if (!may_spoil()) return finish(weigh(masked, values_));
    const Tensor rows = expand_dims(keys, 1).astype(DType::i32);
    const Tensor is_sound = isfinite(values_);
    const Tensor result = weigh(masked, cleared(is_sound));

    const Tensor first_spoilt =
        min(where(is_sound, constant_like(INT32_MAX, rows), rows), -2, keepdims);
    return finish(
        where(queries.astype(DType::i32) < first_spoilt, result, constant_like(kSpoilt, result)));
  }

  [[nodiscard]] Tensor masked(const Tensor& given) const {
    const Tensor mask = given.ndim() == 0 ? expand_dims(given, 0) : given;
    const bool is_added = mask.dtype() != DType::boolean;
    Tensor masked = is_added ? scores_ + mask : where(mask, scores_, kHidden);
    if (is_differentiable_) masked = where(has_key(mask), masked, constant_like(0, masked));
    Tensor result;
    if (is_added || !may_spoil()) {
      result = weigh(masked, values_);
    } else if (const Tensor by_key = mask.ndim() == 1 ? expand_dims(mask, 1) : mask.T();
               is_one_flag_for_each_value(by_key)) {
      result = weigh(masked, cleared(by_key));
    } else {
      const Tensor is_sound = isfinite(values_);
      result = weigh(masked, cleared(is_sound));
      const Tensor sees =
          broadcast_arrays({mask, zeros({scores_.shape()[-1]}, DType::boolean, mask.device())})[0];
      const Tensor spoilers =
          matmul(sees.astype(values_.dtype()), (!is_sound).astype(values_.dtype()));
      result =
          where(spoilers == constant_like(0, spoilers), result, constant_like(kSpoilt, result));
    }
    return finish(where(has_key(mask), result, constant_like(0, result)));
  }

 private:
  [[nodiscard]] bool may_spoil() const {
    return !is_differentiable_ && frontend::is_float(values_.dtype()) && values_.size() > 0;
  }
  // Not if the queries differ, or the batches or heads that share the values do.
  [[nodiscard]] bool is_one_flag_for_each_value(const Tensor& by_key) const {
    const std::optional<Shape> shape = frontend::broadcast_shapes(by_key.shape(), values_.shape());
    return by_key.shape()[-1] == 1 && shape &&
           ir::product(frontend::extents(*shape)) == values_.size();
  }
  [[nodiscard]] Tensor cleared(const Tensor& is_kept) const {
    return where(is_kept, values_, constant_like(0, values_));
  }
  [[nodiscard]] Tensor weigh(const Tensor& scores, const Tensor& values) const {
    Tensor weights = softmax(scores).astype(weight_dtype_);
    if (is_differentiable_) weights = frontend::stop_gradient_unless(weights, scores != kHidden);
    return matmul(weights, values);
  }
  [[nodiscard]] Tensor finish(const Tensor& result) const {
    return has_one_column_ ? squeeze(result, -1) : result;
  }

  bool is_differentiable_;
  bool has_one_column_;
  Tensor values_;
  DType weight_dtype_;
  Tensor scores_;
};

}  // namespace

Tensor attention(Input q, Input k, Input v, Causal causal, std::optional<double> scale) {
  const frontend::Call call("attention", q.location());
  return frontend::attention_call(
      without_float8({q.tensor(), k.tensor(), v.tensor(), scale_of(q.tensor(), k.tensor(), scale)}),
      causal == Causal::yes);
}

Tensor attention(Input q, Input k, Input v, Input mask, std::optional<double> scale) {
  const frontend::Call call("attention", q.location());
  const DType kind = mask.tensor().dtype();
  if (kind != DType::boolean && !frontend::is_float(kind)) {
    frontend::fail("the mask is bool, or a float that is added, but not ",
                   frontend::describe(mask.tensor()), "; for ones and zeros, pass mask != 0");
  }
  return frontend::attention_call(
      without_float8({q.tensor(), k.tensor(), v.tensor(), scale_of(q.tensor(), k.tensor(), scale),
                      mask.tensor()}),
      /*is_causal=*/false);
}

}  // namespace braze::nn

namespace braze::frontend {

Tensor attention_call(const Tensors& arguments, bool is_causal) {
  return composite(is_causal ? kCausalAttention : kAttention, arguments, {},
                   [&](const Tensors& in) {
                     const nn::Attention attention(in);
                     if (in.size() > 4) return attention.masked(in[4]);
                     return is_causal ? attention.causal() : attention.plain();
                   });
}

Tensor attention_logits(const Tensors& arguments) {
  const Tensor scores = nn::scaled_scores(arguments);
  const bool is_added = arguments.size() > 4 && arguments[4].dtype() != DType::boolean;
  return is_added ? scores + arguments[4] : scores;
}

Tensor visible_keys(const Tensors& arguments, bool is_causal) {
  if (!is_causal) return arguments.size() > 4 ? nn::sees_key(arguments[4]) : Tensor();
  const auto positions = [](const Tensor& x) {
    return arange(x.shape()[-2], DType::i64, x.device());
  };
  return positions(arguments[1]) <= expand_dims(positions(arguments[0]), 1);
}

Tensor attention_weights(const Tensors& arguments, bool is_causal) {
  return composite(
      is_causal ? ir::kCausalWeightsCall : ir::kWeightsCall, arguments, {}, [&](const Tensors& in) {
        // The values may have batch axes of their own.
        const Tensor logits =
            broadcast_arrays({attention_logits(in), zeros(with_axes(batch_shape(in[2]), {1, 1}),
                                                          DType::boolean, in[2].device())})[0];
        if (!is_causal && in.size() == 4) return nn::softmax(logits);
        const Tensor visible = visible_keys(in, is_causal);
        const Tensor weights = nn::softmax(where(visible, logits, nn::kHidden));
        return where(visible, weights, constant_like(0, weights));
      });
}

Tensor finite_part(const Tensor& x) { return where(isfinite(x), x, constant_like(0, x)); }

Tensor differentiable_attention(Tensors arguments, bool is_causal) {
  const bool has_mask = arguments.size() > 4;
  const auto clear = [](Tensor& x) { x = finite_part(x); };
  if (has_mask) clear(arguments[0]);
  if (is_causal || (has_mask && arguments[4].dtype() == DType::boolean)) {
    clear(arguments[1]);
    clear(arguments[2]);
  }
  const nn::Attention attention(arguments, /*is_differentiable=*/true);
  if (has_mask) return attention.masked(arguments[4]);
  return is_causal ? attention.causal() : attention.plain();
}

}  // namespace braze::frontend
