// Classifies a picture with a ResNet.
//
//   resnet_example model.safetensors cat.jpg    the five likeliest ImageNet classes
//   resnet_example                              checks itself on a tiny random model
//
// The file is the one published as timm/resnet18.a1_in1k, or a deeper one like it.
#include "resnet.h"

#include <stb_image.h>
#include <stb_image_write.h>

#include <array>
#include <cmath>
#include <fstream>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <string_view>

#include "example.h"
#include "resnet_reference.h"
#include "temporary_folder.h"

using namespace braze;

namespace {

constexpr std::string_view kUsage = R"(usage: resnet_example [OPTION...] MODEL.safetensors PICTURE

Prints the five likeliest classes of a PNG, JPEG, BMP or GIF picture, with their probabilities.
With no arguments, the program checks itself.

  --labels FILE       names the classes, one on each line
  --logits FILE.npy   saves the score of every class
)";

// As in the model's config.json: the shorter side becomes kSide / 0.95, and the centre is kept.
constexpr int64_t kSide = 224;
constexpr int64_t kResizedSide = 235;
constexpr std::array kMeans = {0.485F, 0.456F, 0.406F};
constexpr std::array kDeviations = {0.229F, 0.224F, 0.225F};

// u8[rows, columns, 3]
Tensor read_picture(const std::string& file) {
  int columns = 0;
  int rows = 0;
  const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
      stbi_load(file.c_str(), &columns, &rows, nullptr, 3), stbi_image_free);
  if (!pixels) throw std::runtime_error("cannot read " + file + ": " + stbi_failure_reason());
  return asarray(pixels.get(), {rows, columns, 3});
}

// The [kSide, length] matrix that resizes a line of pixels and keeps its centre. The filter is
// Pillow's bicubic one, which widens as the line shrinks so that detail does not alias.
Tensor resampling_matrix(int64_t length, int64_t resized) {
  const double scale = static_cast<double>(length) / resized;
  const double first = std::nearbyint((resized - kSide) / 2.0);
  const Tensor centres = (arange(kSide, DType::f64) + first + 0.5) * scale - 0.5;
  const Tensor t = abs(arange(length) - centres[{slice(), newaxis}]) / std::max(scale, 1.0);
  const Tensor outer_lobe = where(t < 2, ((2.5 - 0.5 * t) * t - 4) * t + 2, 0);
  const Tensor weights = where(t < 1, (1.5 * t - 2.5) * t * t + 1, outer_lobe);
  return (weights / sum(weights, 1, keepdims)).astype(DType::f32);
}

Tensor prepare(const Tensor& picture) {
  const int64_t shorter = std::min(picture.shape()[0], picture.shape()[1]);
  const auto matrix = [&](int axis) {
    const int64_t length = picture.shape()[axis];
    return resampling_matrix(length, length * kResizedSide / shorter);
  };
  const Tensor crop = matmul(matrix(1), tensordot(matrix(0), picture.astype(DType::f32), 1));
  return (clip(crop, 0, 255) / 255 - asarray(kMeans.data(), {3})) /
         asarray(kDeviations.data(), {3});
}

Tensor classify(const std::string& model_file, const std::string& picture_file) {
  const Tensor image = prepare(read_picture(picture_file));
  return resnet::model_of(load_all(model_file)).logits(image[newaxis])[0].eval();
}

std::vector<std::string> read_labels(const std::string& file, int64_t classes) {
  std::ifstream lines(file);
  if (!lines) throw std::runtime_error("cannot read " + file);
  std::vector<std::string> labels;
  for (std::string line; std::getline(lines, line);) labels.push_back(line);
  if (std::ssize(labels) != classes) {
    throw std::invalid_argument(file + " has " + std::to_string(labels.size()) +
                                " lines, but the model has " + std::to_string(classes) +
                                " classes");
  }
  return labels;
}

void print_classes(const std::vector<std::string>& words) {
  std::map<std::string, std::string> options;
  std::vector<std::string> files;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word == "--labels" || word == "--logits") {
      if (++i == words.size()) throw std::invalid_argument(word + " needs a value");
      options[word] = words[i];
    } else if (word.starts_with("--")) {
      throw std::invalid_argument("there is no option " + word + "; see --help");
    } else {
      files.push_back(word);
    }
  }
  if (files.size() != 2) throw std::invalid_argument("give MODEL.safetensors PICTURE; see --help");

  const Tensor logits = classify(files[0], files[1]);
  if (options.contains("--logits")) save(options["--logits"], logits);
  std::vector<std::string> labels(logits.size());
  if (options.contains("--labels")) labels = read_labels(options["--labels"], logits.size());
  const auto [values, indices] = topk(nn::softmax(logits), std::min<int64_t>(5, logits.size()));
  const std::vector<double> probabilities = values.to_vector<double>();
  const std::vector<int> classes = indices.to_vector<int>();
  for (size_t i = 0; i < classes.size(); ++i) {
    std::printf("%6.2f%% %4d %s\n", 100 * probabilities[i], classes[i], labels[classes[i]].c_str());
  }
}

// The host draws the numbers, so that the check compiles no kernels for them.
class TinyModel {
 public:
  TinyModel() {
    int64_t width = 6;
    add_layer("conv1", "bn1", width, 3, 7);
    for (const std::string& name : blocks) {
      const int64_t inputs = width;
      if (name.ends_with(".0.") && name != blocks[0]) {
        width += 2;
        add_layer(name + "downsample.0", name + "downsample.1", width, inputs, 1);
      }
      add_layer(name + "conv1", name + "bn1", width, inputs, 3);
      add_layer(name + "conv2", name + "bn2", width, width, 3);
    }
    weights["fc.weight"] = draw({10, width}, -1, 1);
    weights["fc.bias"] = draw({10}, -1, 1);
  }

  const std::vector<std::string> blocks = {"layer1.0.", "layer1.1.", "layer2.0.", "layer3.0.",
                                           "layer4.0."};
  NamedTensors weights;

 private:
  Tensor draw(const Shape& shape, float low, float high) {
    std::vector<float> values(std::reduce(shape.begin(), shape.end(), 1L, std::multiplies()));
    for (float& value : values) value = std::uniform_real_distribution(low, high)(random_);
    return asarray(values, shape);
  }

  void add_layer(const std::string& conv, const std::string& norm, int64_t outputs, int64_t inputs,
                 int64_t taps) {
    const float bound = 2 / std::sqrt(static_cast<float>(inputs * taps * taps));
    weights[conv + ".weight"] = draw({outputs, inputs, taps, taps}, -bound, bound);
    weights[norm + ".running_mean"] = draw({outputs}, -0.2, 0.2);
    weights[norm + ".running_var"] = draw({outputs}, 0.5, 1.5);
    weights[norm + ".weight"] = draw({outputs}, 0.5, 1.5);
    weights[norm + ".bias"] = draw({outputs}, -0.2, 0.2);
  }

  std::mt19937 random_{1};
};

// From the files to the logits, against plain loops.
void check_tiny_model(const TinyModel& model) {
  // It shrinks by 1.2 to 235 by 250, whose centre starts at (5.5, 13), rounded to even.
  constexpr int kRows = 282;
  constexpr int kColumns = 300;
  std::vector<uint8_t> pixels(kRows * kColumns * 3);
  std::ranges::generate(pixels, std::mt19937(2));
  const example::TemporaryFolder folder;
  const std::string model_file = folder.path() / "model.safetensors";
  const std::string picture_file = folder.path() / "picture.png";
  save_all(model_file, model.weights);
  example::require(stbi_write_png(picture_file.c_str(), kColumns, kRows, 3, pixels.data(), 0) != 0,
                   picture_file + " was written");
  const Tensor logits = classify(model_file, picture_file);
  std::cout << logits << "\n";

  namespace reference = resnet::reference;
  const auto pixel = [&](int64_t channel, int64_t row, int64_t column) {
    const double level = reference::shrunk(pixels, kColumns, 1.2, channel, row + 6, column + 13);
    return (level / 255 - kMeans[channel]) / kDeviations[channel];
  };
  const std::vector<double> expected =
      reference::Network(model.weights).logits(reference::tabulate(3, kSide, pixel), model.blocks);
  const auto is_close = [](double a, double b) { return std::abs(a - b) < 1e-4; };
  example::require(std::ranges::equal(logits.to_vector<double>(), expected, is_close),
                   "the logits are those of the plain loops");
}

// A file that lacks a weight must not run as a smaller model.
void check_missing_weight(NamedTensors weights) {
  weights.erase("layer1.1.conv1.weight");
  try {
    (void)resnet::model_of(std::move(weights));
  } catch (const std::invalid_argument&) {
    return;
  }
  throw std::runtime_error("a missing weight went unnoticed");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.empty()) {
    const TinyModel model;
    check_tiny_model(model);
    check_missing_weight(model.weights);
  } else if (std::ranges::count(words, "--help") > 0) {
    std::cout << kUsage;
  } else {
    print_classes(words);
  }
} catch (const std::exception& error) {
  std::cerr << "resnet: " << error.what() << "\n";
  return 1;
}
