// Continues a list of token ids with GPT-2, greedily.
//
//   gpt2_example model.safetensors 20 15496 11 314 716    20 tokens after "Hello, I am"
//   gpt2_example                                          checks itself on a tiny random model
//
// The file is the one published as openai-community/gpt2, or a larger or fine-tuned one like it.
#include "gpt2.h"

#include <charconv>
#include <iostream>
#include <limits>
#include <string_view>

using namespace braze;

namespace {

NamedTensors tiny_random_weights() {
  constexpr int kWidth = 128;
  Generator random(1);
  NamedTensors weights;
  const auto draw = [&](const Shape& shape) { return (random.uniform(shape) - 0.5).eval(); };
  const auto add = [&](const std::string& name, const Shape& shape) {
    weights[name + ".weight"] = draw(shape);
    weights[name + ".bias"] = (draw({shape[-1]}) / 10).eval();
  };
  weights["wte.weight"] = draw({100, kWidth});
  weights["wpe.weight"] = draw({32, kWidth});
  for (const std::string layer : {"h.0.", "h.1."}) {
    add(layer + "ln_1", {kWidth});
    add(layer + "attn.c_attn", {kWidth, 3 * kWidth});
    add(layer + "attn.c_proj", {kWidth, kWidth});
    add(layer + "ln_2", {kWidth});
    add(layer + "mlp.c_fc", {kWidth, 4 * kWidth});
    add(layer + "mlp.c_proj", {4 * kWidth, kWidth});
  }
  add("ln_f", {kWidth});
  return weights;
}

// Decoding with the cache must choose the tokens that one pass over the whole text does.
void check_tiny_model() {
  const gpt2::Model model(tiny_random_weights());
  const Tensor prompt = asarray<int64_t>({3, 14, 15, 92});
  const Tensor tokens = model.generate(prompt, 12);
  const Tensor without_cache = argmax(model.logits(concat({prompt, tokens})), -1)[slice(3, -1)];
  std::cout << tokens << "\n";
  if (!all(tokens == without_cache).item<bool>()) throw std::runtime_error("the tokens differ");
}

// A file that lacks a weight must not run as a smaller model.
void check_missing_weight() {
  NamedTensors weights = tiny_random_weights();
  weights.erase("h.1.ln_1.weight");
  try {
    (void)gpt2::Model(weights).logits(asarray({1}));
  } catch (const std::invalid_argument&) {
    return;
  }
  throw std::runtime_error("a missing weight went unnoticed");
}

int number_below(int64_t limit, std::string_view text) {
  int number = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (end != text.data() + text.size() || number < 0 || number >= limit) {
    throw std::invalid_argument("'" + std::string(text) + "' is not a whole number below " +
                                std::to_string(limit));
  }
  return number;
}

void continue_prompt(const std::vector<std::string_view>& arguments) {
  if (arguments.size() < 3) throw std::invalid_argument("give MODEL.safetensors COUNT ID...");
  const gpt2::Model model(load_all(arguments[0]));
  const int count = number_below(std::numeric_limits<int>::max(), arguments[1]);
  std::vector<int64_t> prompt;
  for (size_t i = 2; i < arguments.size(); ++i) {
    prompt.push_back(number_below(model.vocabulary(), arguments[i]));
  }

  for (const int64_t id : model.generate(asarray(prompt), count).to_vector<int64_t>()) {
    std::cout << id << " ";
  }
  std::cout << "\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 1) {
    continue_prompt({argv + 1, argv + argc});
  } else {
    check_tiny_model();
    check_missing_weight();
  }
} catch (const std::exception& error) {
  std::cerr << "gpt2: " << error.what() << "\n";
  return 1;
}
