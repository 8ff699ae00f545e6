// The benchmark's kinds of rows with other sizes, layouts and dtypes, and other spellings of a few.
#include <cmath>

#include "bench/neighbours/families.h"

namespace braze::bench {
namespace {

using T = const Tensor&;
using Unary = Tensor (*)(T);

Neighbour on_matrix(std::string label, const Shape& shape, DType dtype, std::function<Tensor(T)> f,
                    int independent_axis) {
  return {.label = std::move(label),
          .inputs = [=](Generator& random) { return Tensors{random.normal(shape, dtype)}; },
          .compute = [f = std::move(f)](const Tensors& in) { return f(in[0]); },
          .independent_axis = independent_axis};
}

Family forms_of(std::string name, const Shape& shape, int axis, Unary f) {
  const int64_t rows = shape[0];
  const int64_t columns = shape[1];
  const auto transposed = [=](T x) { return f(x.T()); };
  const auto sliced = [=](T x) { return f(x[{slice(), slice(1, none)}]); };
  const auto flipped = [=](T x) { return f(flip(x, 1)); };
  const int whole_rows = axis == 0 ? 0 : -1;
  return {std::move(name),
          {on_matrix("plain", shape, DType::f32, f, axis),
           on_matrix("minus_1", {rows - 1, columns - 1}, DType::f32, f, axis),
           on_matrix("plus_1", {rows + 1, columns + 1}, DType::f32, f, axis),
           on_matrix("transposed", {columns, rows}, DType::f32, transposed, -1),
           on_matrix("sliced", {rows, columns + 1}, DType::f32, sliced, whole_rows),
           on_matrix("flipped", shape, DType::f32, flipped, whole_rows),
           on_matrix("f64", shape, DType::f64, f, axis),
           on_matrix("bf16", {2 * rows, columns}, DType::bf16, f, axis),
           on_matrix("bf16_plus_1", {2 * rows, columns + 1}, DType::bf16, f, axis)},
          false};
}

Family spellings(std::string name, const Shape& shape,
                 const std::vector<std::pair<std::string, Unary>>& ways) {
  Family family{.name = std::move(name), .is_ladder = false};
  for (const auto& [label, f] : ways)
    family.members.push_back(on_matrix(label, shape, DType::f32, f, 0));
  return family;
}

Tensor five_points(T x) {
  const auto at = [&](int i, int j) {
    return x[{slice(1 + i, x.shape()[0] - 1 + i), slice(1 + j, x.shape()[1] - 1 + j)}];
  };
  return at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1) - 4 * at(0, 0);
}

Tensor normalized(T x) {
  const Tensor centred = x - mean(x, 1, keepdims);
  return centred * rsqrt(mean(centred * centred, 1, keepdims) + 1e-5);
}

Tensor angles_for(T x) {
  const int64_t half = x.shape()[-1] / 2;
  return arange(x.shape()[1], DType::f32, x.device())[{slice(), newaxis, newaxis}] *
         pow(10000.0, arange(half, DType::f32, x.device()) / -half);
}

Tensor rotated_by_halves(T x) {
  const int64_t half = x.shape()[-1] / 2;
  const Tensor a = x[{ellipsis, slice(none, half)}];
  const Tensor b = x[{ellipsis, slice(half, none)}];
  const Tensor angles = angles_for(x);
  return concat({a * cos(angles) - b * sin(angles), b * cos(angles) + a * sin(angles)}, -1);
}

Tensor rotated_whole(T x) {
  const int64_t half = x.shape()[-1] / 2;
  const Tensor angles = concat({angles_for(x), angles_for(x)}, -1);
  const Tensor turned =
      concat({-x[{ellipsis, slice(half, none)}], x[{ellipsis, slice(none, half)}]}, -1);
  return x * cos(angles) + turned * sin(angles);
}

// As a batch norm does, with the rows as the channels of each image in turn.
Tensor normalized_by_channel(T x) {
  const int64_t channels = 8;
  const Tensor images =
      reshape(x[slice(0, x.shape()[0] / channels * channels)], {-1, channels, x.shape()[1]});
  return (images - mean(images, {0, 2}, keepdims)) / stddev(images, {0, 2}, keepdims);
}

Tensor positions_for(T x) {
  return arange(x.shape()[1], DType::i32, x.device())[{slice(), newaxis}];
}

}  // namespace

std::vector<Family> variations(int64_t elements) {
  const Shape shape = {elements / 4096, 4096};
  return {
      forms_of("gelu", shape, 0, [](T x) { return nn::gelu(x); }),
      forms_of("stencil", shape, -1, five_points),
      forms_of("softmax", shape, 0, [](T x) { return nn::softmax(x, 1); }),
      forms_of("layer_norm", shape, 0, normalized),
      forms_of("logsumexp", shape, 0, [](T x) { return nn::logsumexp(x, 1); }),
      forms_of("total", shape, -1, [](T x) { return sum(x * x); }),
      forms_of("channel_norm", shape, -1, normalized_by_channel),
      forms_of("column_norm", shape, 1, [](T x) { return (x - mean(x, 0)) / stddev(x, 0); }),
      forms_of("scan", shape, 0, [](T x) { return cumulative_sum(x * x, 1); }),
      spellings("row_squares", {elements / 256, 256},
                {{"sum", [](T x) { return sum(x * x, 1); }},
                 {"pow", [](T x) { return sum(pow(x, 2), 1); }},
                 {"vecdot", [](T x) { return vecdot(x, x); }},
                 {"einsum", [](T x) { return einsum("ij,ij->i", {x, x}); }},
                 {"matmul", [](T x) { return matmul(expand_dims(x, 1), expand_dims(x, 2)); }},
                 {"norm", [](T x) { return square(linalg::vector_norm(x, 1)); }}}),
      spellings(
          "moving_sum", shape,
          {{"slices",
            [](T x) {
              Tensor total = x[{slice(), slice(8, none)}];
              for (int i = 0; i < 8; ++i) total += x[{slice(), slice(i, i - 8)}];
              return total;
            }},
           {"windows", [](T x) { return sum(sliding_window(x, {9}, {1}), -1); }},
           {"pool", [](T x) { return nn::avg_pool(expand_dims(x, 1), {9}, {.stride = {1}}) * 9; }},
           {"conv",
            [](T x) {
              return nn::conv(expand_dims(x, 1), ones({1, 1, 9}, x.dtype(), x.device()));
            }}}),
      spellings(
          "rope", {std::max<int64_t>(elements >> 20, 1), 256, 32, 128},
          {{"copy", [](T x) { return x * 2; }},
           {"halves", rotated_by_halves},
           {"whole", rotated_whole},
           {"function", [](T x) { return nn::rope(x, positions_for(x)); }},
           {"neighbours",
            [](T x) { return nn::rope(x, positions_for(x), 10000, nn::RopePairs::neighbours); }}}),
  };
}

}  // namespace braze::bench
