// ResNet-50's inference in bf16 on channels-last images, with the model of examples/resnet.h.
//
// The inputs are the images, the stem's layer, each block's three layers and then any shortcut's,
// and the classifier with its bias. A layer is its filters, [outputs, taps, taps, inputs], and its
// batch norm's mean, variance, gain and bias.
#include "examples/resnet.h"

#include <algorithm>
#include <array>

#include "bench/programs/host_layers.h"
#include "bench/programs/layers.h"
#include "bench/programs/programs.h"

namespace braze::bench {
namespace {

struct ResnetLayer {
  int64_t side, inputs, outputs, taps, stride;  // the side is that of its input
  size_t first_input;

  [[nodiscard]] int64_t output_side() const { return (side - 1) / stride + 1; }
  [[nodiscard]] int64_t depth() const { return taps * taps * inputs; }
};

struct Bottleneck {
  std::array<ResnetLayer, 3> layers;
  std::optional<ResnetLayer> shortcut;
};

struct Resnet {
  Resnet(int64_t image_count, int64_t side, int64_t width, const std::array<int64_t, 4>& depths,
         int64_t class_count)
      : images(image_count), classes(class_count), specs{centred({images, side, side, 3})} {
    stem = add_layer(side, 3, width, 7, 2);
    side = (stem.output_side() + 1) / 2;
    int64_t channels = width;
    for (size_t stage = 0; stage < depths.size(); ++stage, width *= 2) {
      for (int64_t i = 0; i < depths[stage]; ++i) {
        const int64_t stride = stage > 0 && i == 0 ? 2 : 1;
        const ResnetLayer narrow = add_layer(side, channels, width, 1, 1);
        const ResnetLayer middle = add_layer(side, width, width, 3, stride);
        // With a whole gain, each residual sum would double the variance.
        const ResnetLayer wide = add_layer(middle.output_side(), width, 4 * width, 1, 1, 0.25);
        blocks.push_back({.layers = {narrow, middle, wide}});
        if (i == 0) blocks.back().shortcut = add_layer(side, channels, 4 * width, 1, stride);
        side = wide.side;
        channels = wide.outputs;
      }
    }
    specs.push_back(centred({classes, channels}, fan_in_deviation(channels)));
    specs.push_back(centred({classes}, 0.1));
    flops += 2 * images * classes * channels;
  }

  ResnetLayer add_layer(int64_t side, int64_t inputs, int64_t outputs, int64_t taps, int64_t stride,
                        float gain = 1) {
    const ResnetLayer layer = {side, inputs, outputs, taps, stride, specs.size()};
    const auto around = [&](float middle) {
      return InputSpec{{outputs}, DType::bf16, middle / 2, middle * 3 / 2};
    };
    // A ReLU keeps half of the mean square.
    const double deviation = std::numbers::sqrt2 * fan_in_deviation(layer.depth());
    specs.insert(specs.end(),
                 {centred({outputs, taps, taps, inputs}, deviation), centred({outputs}, 0.1),
                  around(1), around(gain), centred({outputs}, 0.1)});
    flops += 2 * images * layer.output_side() * layer.output_side() * outputs * layer.depth();
    return layer;
  }

  int64_t images, classes;
  std::vector<InputSpec> specs;
  int64_t flops = 0;
  ResnetLayer stem{};
  std::vector<Bottleneck> blocks;
};

Tensor resnet_logits(const Tensors& in, const Resnet& net) {
  const auto bind = [&](const ResnetLayer& layer) {
    const Tensor* own = &in[layer.first_input];
    return resnet::Layer{moveaxis(own[0], 3, 1), own[1], own[2], own[3], own[4], layer.stride};
  };
  resnet::Model model = {.stem = bind(net.stem), .classifier = in.end()[-2], .bias = in.back()};
  for (const Bottleneck& block : net.blocks) {
    resnet::Block& bound = model.blocks.emplace_back();
    std::ranges::transform(block.layers, std::back_inserter(bound.layers), bind);
    if (block.shortcut) bound.shortcut = bind(*block.shortcut);
  }
  return model.logits(in[0]);
}

// On the host, an image has a row of channels for each pixel. This gives each output pixel the
// channels of its whole window, with zeros in the padding.
Rows host_windows(const Rows& x, int64_t side, int64_t taps, int64_t stride) {
  const int64_t output_side = (side - 1) / stride + 1;
  const int64_t channels = std::ssize(x[0]);
  return tabulate_rows(output_side * output_side, [&](int64_t pixel) {
    Values window(taps * taps * channels);
    for (int64_t tap = 0; tap < taps * taps; ++tap) {
      const int64_t row = pixel / output_side * stride + tap / taps - taps / 2;
      const int64_t column = pixel % output_side * stride + tap % taps - taps / 2;
      if (std::min(row, column) < 0 || std::max(row, column) >= side) continue;
      std::ranges::copy(x[row * side + column], window.begin() + tap * channels);
    }
    return window;
  });
}

Rows host_resnet_layer(const Rows& x, const HostInputs& in, const ResnetLayer& layer) {
  const HostInput* own = &in[layer.first_input];
  Rows y =
      host_linear(host_windows(x, layer.side, layer.taps, layer.stride), own[0], layer.outputs);
  const Values means = own[1].first(layer.outputs);
  const Values scales =
      tabulate(layer.outputs, [&](int64_t i) { return own[3][i] / std::sqrt(own[2][i] + 1e-5); });
  const Values biases = own[4].first(layer.outputs);
  for (Values& pixel : y) {
    for (size_t i = 0; i < pixel.size(); ++i)
      pixel[i] = (pixel[i] - means[i]) * scales[i] + biases[i];
  }
  return y;
}

Rows host_relu(Rows x) {
  for (Values& pixel : x) {
    for (double& value : pixel) value = std::max(value, 0.0);
  }
  return x;
}

// After a ReLU, so padding with zeros changes no maximum.
Rows host_max_pool(const Rows& x, int64_t side) {
  const Rows windows = host_windows(x, side, 3, 2);
  return tabulate_rows(std::ssize(windows), [&](int64_t pixel) {
    Values largest(x[0].size());
    for (size_t i = 0; i < windows[pixel].size(); ++i) {
      double& channel = largest[i % largest.size()];
      channel = std::max(channel, windows[pixel][i]);
    }
    return largest;
  });
}

Values host_resnet_logits(const HostInputs& in, const Resnet& net, int64_t image) {
  const int64_t area = net.stem.side * net.stem.side;
  Rows x = tabulate_rows(area, [&](int64_t i) { return read_row(in[0], image * area + i, 3); });
  x = host_max_pool(host_relu(host_resnet_layer(x, in, net.stem)), net.stem.output_side());
  for (const Bottleneck& block : net.blocks) {
    Rows y = host_relu(host_resnet_layer(x, in, block.layers[0]));
    y = host_relu(host_resnet_layer(y, in, block.layers[1]));
    y = host_resnet_layer(y, in, block.layers[2]);
    if (block.shortcut) x = host_resnet_layer(x, in, *block.shortcut);
    for (size_t i = 0; i < x.size(); ++i) {
      std::ranges::transform(x[i], y[i], x[i].begin(), std::plus());
    }
    x = host_relu(std::move(x));
  }
  const Values means = tabulate(std::ssize(x[0]), [&](int64_t channel) {
    return sum_of(std::ssize(x), [&](int64_t pixel) { return x[pixel][channel]; }) / std::ssize(x);
  });
  const Values logits = host_linear({means}, in.end()[-2], net.classes)[0];
  return tabulate(net.classes, [&](int64_t i) { return logits[i] + in.back()[i]; });
}

// An image takes four billion multiplications, so only the first and the last are checked.
std::vector<Expected> host_resnet(const HostInputs& in, const Resnet& net) {
  const std::vector<int64_t> sampled = spread(net.images, 2);
  const Rows logits = tabulate_rows(
      std::ssize(sampled), [&](int64_t i) { return host_resnet_logits(in, net, sampled[i]); });
  Expected expected{.size = net.images * net.classes};
  for (size_t i = 0; i < sampled.size(); ++i) expect_row(expected, sampled[i], logits[i]);
  return {expected};
}

}  // namespace

WholeProgram resnet50_program(Size size) {
  using Depths = std::array<int64_t, 4>;
  const Depths depths = size == Size::tiny ? Depths{2, 1, 1, 1} : Depths{3, 4, 6, 3};
  const Resnet net(pick(size, 64, 4, 2), pick(size, 224, 112, 37), pick(size, 64, 64, 6), depths,
                   pick(size, 1000, 1000, 11));
  // Along the shortcuts: a product and a norm in the stem and in each stage, each block's sum, and
  // the mean, the classifier and its bias. The blocks' small gains damp their own roundings.
  const int64_t roundings = 2 * (1 + std::ssize(depths)) + std::ssize(net.blocks) + 3;
  return {.plain = {.name = "resnet50",
                    .inputs = net.specs,
                    .compute = [=](const Tensors& in) { return Tensors{resnet_logits(in, net)}; },
                    .reference = [=](const HostInputs& in) { return host_resnet(in, net); },
                    .tolerance = bf16_tolerance(roundings),
                    .flops = net.flops,
                    .arguments = {{"stage1", depths[0]},
                                  {"stage2", depths[1]},
                                  {"stage3", depths[2]},
                                  {"stage4", depths[3]}},
                    .captured = net.specs.size() - 1}};
}

}  // namespace braze::bench
