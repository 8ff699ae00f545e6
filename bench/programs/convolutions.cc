// Two layers on channels-last images. The second follows NPBench's conv2d_bias.
#include "bench/programs/layers.h"
#include "bench/programs/programs.h"

namespace braze::bench {
namespace {

struct ConvLayer {
  int64_t images, side, inputs, outputs, taps, padding;
  DType dtype;
  bool has_relu;
};

// The weights are [outputs, taps, taps, inputs].
Workload conv_workload(const char* name, const ConvLayer& layer) {
  const int64_t side = layer.side + 2 * layer.padding - layer.taps + 1;
  const int64_t depth = layer.taps * layer.taps * layer.inputs;
  const int64_t size = layer.images * side * side * layer.outputs;
  const auto compute = [=](const Tensors& in) {
    const Tensor maps =
        nn::conv(moveaxis(in[0], 3, 1), moveaxis(in[1], 3, 1), {.padding = {layer.padding}});
    const Tensor y = moveaxis(maps, 1, 3) + in[2];
    return Tensors{layer.has_relu ? nn::relu(y) : y};
  };
  const auto reference = [=](const HostInputs& in) {
    const auto element = [&](int64_t position) {
      const int64_t output = position % layer.outputs;
      const int64_t pixel = position / layer.outputs;
      const auto term = [&](int64_t k) {
        const int64_t row = pixel / side % side + k / layer.inputs / layer.taps - layer.padding;
        const int64_t column = pixel % side + k / layer.inputs % layer.taps - layer.padding;
        if (std::min(row, column) < 0 || std::max(row, column) >= layer.side) return 0.0;
        const int64_t source = (pixel / side / side * layer.side + row) * layer.side + column;
        return in[0][source * layer.inputs + k % layer.inputs] * in[1][output * depth + k];
      };
      const double y = sum_of(depth, term) + in[2][output];
      return layer.has_relu ? std::max(y, 0.0) : y;
    };
    return std::vector{sample_elements(size, element, depth)};
  };
  return {.name = name,
          .inputs = {centred({layer.images, layer.side, layer.side, layer.inputs}, 1, layer.dtype),
                     centred({layer.outputs, layer.taps, layer.taps, layer.inputs},
                             fan_in_deviation(depth), layer.dtype),
                     centred({layer.outputs}, 1, layer.dtype)},
          .compute = compute,
          .reference = reference,
          .tolerance = layer.dtype == DType::bf16 ? bf16_tolerance(2) : kF32SumTolerance,
          .flops = 2 * size * depth};
}

}  // namespace

WholeProgram conv3x3_program(Size size) {
  const int64_t channels = pick(size, 128, 64, 8);
  return {.plain = conv_workload("conv3x3", {pick(size, 64, 4, 2), pick(size, 56, 56, 9), channels,
                                             channels, 3, 1, DType::bf16, true})};
}

WholeProgram conv2d_bias_program(Size size) {
  return {.plain = conv_workload("conv2d_bias", {pick(size, 8, 2, 2), pick(size, 256, 96, 12), 3,
                                                 16, pick(size, 20, 10, 3), 0, DType::f32, false})};
}

}  // namespace braze::bench
