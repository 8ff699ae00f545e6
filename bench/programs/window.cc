// Causal attention over a sliding window, which is given as a mask.
#include <algorithm>

#include "bench/programs/host_layers.h"
#include "bench/programs/layers.h"
#include "bench/programs/programs.h"
#include "bench/slices.h"

namespace braze::bench {

WholeProgram attn_window_program(Size size) {
  const int64_t length = pick(size, 8192, 1024, 133);
  const int64_t window = pick(size, 1024, 128, 37);
  const int64_t head_size = pick(size, 128, 64, 16);
  const Shape shape{pick(size, 2, 1, 2), pick(size, 16, 4, 3), length, head_size};
  const Lines queries{shape[0] * shape[1] * length, head_size, false, 2 * window};
  const auto compute = [=](const Tensors& in) {
    const Tensor times = arange(length, DType::i64, in[0].device());
    const Tensor age = times[{kAll, newaxis}] - times;
    return Tensors{nn::attention(in[0], in[1], in[2], age >= 0 && age < window)};
  };
  const auto reference = [=](const HostInputs& in) {
    return std::vector{sample_lines(queries, [&](int64_t row) {
      return host_attention(
          read_row(in[0], row, head_size), row - std::min(row % length, window - 1), row,
          [&](int64_t key) { return read_row(in[1], key, head_size); },
          [&](int64_t key) { return read_row(in[2], key, head_size); });
    })};
  };
  // The softmax and the result are rounded. Large queries make each row rest on a few keys, so that
  // no row, and no row's error, is much more than twice the typical one that check() goes by.
  return {.plain = {.name = "attn_window",
                    .inputs = {centred(shape, 3), centred(shape), centred(shape)},
                    .compute = compute,
                    .reference = reference,
                    .tolerance = 2 * bf16_tolerance(2),
                    .flops = 4 * queries.count * window * head_size,
                    .arguments = {{"window", window}}}};
}

}  // namespace braze::bench
