// What resnet.cc computes, as float64 loops on the host, for its self-check.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "braze/braze.h"

namespace resnet::reference {

using Values = std::vector<double>;

// Square maps, channels first.
struct Maps {
  int64_t channels, side;
  Values values;

  // Zero in the padding.
  [[nodiscard]] double at(int64_t channel, int64_t row, int64_t column) const {
    const bool is_inside = std::min(row, column) >= 0 && std::max(row, column) < side;
    return is_inside ? values[(channel * side + row) * side + column] : 0;
  }
};

Maps tabulate(int64_t channels, int64_t side, const auto& element) {
  Maps maps = {channels, side, Values(channels * side * side)};
  for (int64_t i = 0; i < std::ssize(maps.values); ++i) {
    maps.values[i] = element(i / side / side, i / side % side, i % side);
  }
  return maps;
}

inline double cubic(double t) {
  t = std::abs(t);
  if (t >= 2) return 0;
  return t < 1 ? 1.5 * t * t * t - 2.5 * t * t + 1 : -0.5 * t * t * t + 2.5 * t * t - 4 * t + 2;
}

// One channel of an RGB picture, at a pixel of a copy that is `scale` times smaller.
inline double shrunk(const std::vector<uint8_t>& pixels, int64_t columns, double scale,
                     int64_t channel, int64_t row, int64_t column) {
  const double y = (row + 0.5) * scale - 0.5;
  const double x = (column + 0.5) * scale - 0.5;
  double sum = 0;
  double total_weight = 0;
  for (int64_t i = std::lround(y - 2 * scale); i < y + 2 * scale; ++i) {
    for (int64_t j = std::lround(x - 2 * scale); j < x + 2 * scale; ++j) {
      const double weight = cubic((i - y) / scale) * cubic((j - x) / scale);
      sum += weight * pixels.at((i * columns + j) * 3 + channel);
      total_weight += weight;
    }
  }
  return std::clamp(sum / total_weight, 0.0, 255.0);
}

// Of blocks with two layers.
class Network {
 public:
  explicit Network(braze::NamedTensors weights) : weights_(std::move(weights)) {}

  [[nodiscard]] Values logits(const Maps& image, const std::vector<std::string>& blocks) const {
    Maps x = max_pool(relu(layer(image, "conv1", "bn1", 2)));
    for (const std::string& name : blocks) {
      const bool shrinks = weights_.contains(name + "downsample.0.weight");
      const Maps hidden = relu(layer(x, name + "conv1", name + "bn1", shrinks ? 2 : 1));
      const Maps change = layer(hidden, name + "conv2", name + "bn2", 1);
      if (shrinks) x = layer(x, name + "downsample.0", name + "downsample.1", 2);
      std::ranges::transform(x.values, change.values, x.values.begin(), std::plus());
      x = relu(x);
    }
    const int64_t area = x.side * x.side;
    const Values classifier = read("fc.weight");
    Values result = read("fc.bias");
    for (int64_t i = 0; i < std::ssize(classifier); ++i) {
      const auto map = x.values.begin() + i % x.channels * area;
      result[i / x.channels] += classifier[i] * std::accumulate(map, map + area, 0.0) / area;
    }
    return result;
  }

 private:
  [[nodiscard]] Values read(const std::string& name) const {
    return weights_.at(name).to_vector<double>();
  }

  [[nodiscard]] Maps layer(const Maps& x, const std::string& conv, const std::string& norm,
                           int64_t stride) const {
    const int64_t taps = weights_.at(conv + ".weight").shape()[3];
    const Values filters = read(conv + ".weight");
    const Values mean = read(norm + ".running_mean");
    const Values variance = read(norm + ".running_var");
    const Values gain = read(norm + ".weight");
    const Values bias = read(norm + ".bias");
    const auto element = [&](int64_t output, int64_t row, int64_t column) {
      const double* weight = &filters[output * x.channels * taps * taps];
      double sum = 0;
      for (int64_t input = 0; input < x.channels; ++input) {
        for (int64_t i = -taps / 2; i <= taps / 2; ++i) {
          for (int64_t j = -taps / 2; j <= taps / 2; ++j) {
            sum += *weight++ * x.at(input, row * stride + i, column * stride + j);
          }
        }
      }
      const double standard = (sum - mean[output]) / std::sqrt(variance[output] + 1e-5);
      return standard * gain[output] + bias[output];
    };
    return tabulate(std::ssize(mean), (x.side - 1) / stride + 1, element);
  }

  static Maps relu(Maps x) {
    for (double& value : x.values) value = std::max(value, 0.0);
    return x;
  }

  // After a ReLU, so padding with zeros changes no maximum.
  static Maps max_pool(const Maps& x) {
    return tabulate(
        x.channels, (x.side + 1) / 2, [&](int64_t channel, int64_t row, int64_t column) {
          double largest = 0;
          for (int64_t i = 0; i < 9; ++i) {
            largest = std::max(largest, x.at(channel, 2 * row + i / 3 - 1, 2 * column + i % 3 - 1));
          }
          return largest;
        });
  }

  braze::NamedTensors weights_;
};

}  // namespace resnet::reference
