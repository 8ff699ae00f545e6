// ResNet in ordinary operations, on channels-last images. resnet.cc is the program around it.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "braze/braze.h"

namespace resnet {

using namespace braze;

// A convolution that is padded to keep the image's size at stride 1, and its batch norm.
struct Layer {
  Tensor filters;  // [outputs, inputs, taps, taps]
  Tensor mean, variance, gain, bias;
  int64_t stride = 1;

  [[nodiscard]] Tensor operator()(const Tensor& x) const {
    const nn::Window window = {.stride = {stride}, .padding = {filters.shape()[-1] / 2}};
    const Tensor maps = nn::conv(moveaxis(x, 3, 1), filters, window);
    return moveaxis(nn::batch_norm(maps, mean, variance, gain, bias), 1, 3);
  }
};

struct Block {
  std::vector<Layer> layers;      // two, or from ResNet-50 on the three of a bottleneck
  std::optional<Layer> shortcut;  // where the block changes the shape

  [[nodiscard]] Tensor operator()(const Tensor& x) const {
    Tensor y = layers[0](x);
    for (size_t i = 1; i < layers.size(); ++i) y = layers[i](nn::relu(y));
    return nn::relu(y + (shortcut ? (*shortcut)(x) : x));
  }
};

struct Model {
  Layer stem;
  std::vector<Block> blocks;
  Tensor classifier, bias;  // [classes, channels] and [classes]

  // From [images, rows, columns, 3] to [images, classes].
  [[nodiscard]] Tensor logits(const Tensor& images) const {
    const Tensor maps = moveaxis(nn::relu(stem(images)), 3, 1);
    Tensor x = moveaxis(nn::max_pool(maps, {3}, {.stride = {2}, .padding = {1}}), 1, 3);
    for (const Block& block : blocks) x = block(x);
    return matmul(mean(x, {1, 2}), classifier.T()) + bias;
  }
};

// The names are those of timm and torchvision, and they give the depth.
inline Model model_of(NamedTensors weights) {
  const auto has = [&](const std::string& name) { return weights.contains(name + ".weight"); };
  const auto take = [&](const std::string& name) {
    auto entry = weights.extract(name);
    if (!entry) throw std::invalid_argument("the model has no " + name);
    return std::move(entry.mapped());
  };
  const auto layer = [&](const std::string& conv, const std::string& norm, int64_t stride) {
    weights.erase(norm + ".num_batches_tracked");
    return Layer{.filters = take(conv + ".weight"),
                 .mean = take(norm + ".running_mean"),
                 .variance = take(norm + ".running_var"),
                 .gain = take(norm + ".weight"),
                 .bias = take(norm + ".bias"),
                 .stride = stride};
  };
  const bool has_bottlenecks = has("layer1.0.conv3");
  const auto block = [&](const std::string& name, int64_t stride) {
    // The first 3x3 layer has the stride.
    Block result = {.layers = {layer(name + "conv1", name + "bn1", has_bottlenecks ? 1 : stride),
                               layer(name + "conv2", name + "bn2", has_bottlenecks ? stride : 1)}};
    if (has_bottlenecks) result.layers.push_back(layer(name + "conv3", name + "bn3", 1));
    if (stride > 1 || has(name + "downsample.0")) {
      result.shortcut = layer(name + "downsample.0", name + "downsample.1", stride);
    }
    return result;
  };

  Model model = {layer("conv1", "bn1", 2), {}, take("fc.weight"), take("fc.bias")};
  for (int stage = 1; stage <= 4; ++stage) {
    const auto name = [&](int i) {
      return "layer" + std::to_string(stage) + "." + std::to_string(i) + ".";
    };
    model.blocks.push_back(block(name(0), stage == 1 ? 1 : 2));
    for (int i = 1; has(name(i) + "conv1"); ++i) model.blocks.push_back(block(name(i), 1));
  }
  // Otherwise a variant with more layers, or a file with a gap, would run as another model.
  if (!weights.empty()) {
    throw std::invalid_argument("the weight " + weights.begin()->first +
                                " has no place: the model lacks a layer, or is not a plain ResNet");
  }
  return model;
}

}  // namespace resnet
