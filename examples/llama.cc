// Continues a list of token ids with a Llama model from a Hugging Face folder.
//
//   llama_example SmolLM2-135M-Instruct 20 504 3575 282 4649 314    "The capital of France is"
//   llama_example                                                   checks itself on a tiny model
#include "llama.h"

#include <charconv>
#include <iostream>
#include <string_view>

#include "llama_self_check.h"

using namespace braze;

namespace {

constexpr std::string_view kUsage = R"(usage: llama_example [OPTION...] FOLDER COUNT ID...

Prints up to COUNT token ids that follow the given ones. FOLDER holds config.json, and
model.safetensors or its shards. With no arguments, the program checks itself. Under mpirun, the
ranks divide the model between them.

  --dtype f32|bf16|f16   of the weights and activations (default: the checkpoint's)
  --quantise int8|int4   stores the matrices as integers
  --temperature T        0 is greedy (default: 0, or 1 with any of the next three options)
  --top-k K              samples from the K likeliest tokens
  --top-p P              samples from the likeliest tokens whose probabilities reach P
  --seed N               of the sampling (default: 0)
  --ignore-eos           continues after an end-of-sequence token
  --logits FILE.npy      saves the scores after each id that the model has read
)";

struct Command {
  std::filesystem::path folder;
  llama::Ids prompt;
  llama::Storage storage;
  llama::Request request;
  std::optional<std::filesystem::path> logits_file;
};

template <class T>
T number(const std::string& name, const std::string& text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || text.starts_with('-')) {
    throw std::invalid_argument(name + " must be a " + (std::is_integral_v<T> ? "whole " : "") +
                                "number from 0 up, not '" + text + "'");
  }
  return value;
}

template <class T>
T choice(const std::string& name, const std::string& text,
         std::initializer_list<std::pair<std::string_view, T>> choices) {
  std::string names;
  for (const auto& [word, value] : choices) {
    if (word == text) return value;
    names.append(names.empty() ? "" : " or ").append(word);
  }
  throw std::invalid_argument(name + " must be " + names + ", not '" + text + "'");
}

Command parse(const std::vector<std::string>& words) {
  using enum llama::Quantisation;
  Command command;
  std::optional<llama::Sampling> sampling;
  const auto sampled = [&]() -> llama::Sampling& {
    return sampling ? *sampling : sampling.emplace(llama::Sampling{.temperature = 1});
  };
  std::vector<std::string> operands;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const auto value = [&]() -> const std::string& {
      if (++i == words.size()) throw std::invalid_argument(word + " needs a value");
      return words[i];
    };
    if (!word.starts_with("--")) {
      operands.push_back(word);
    } else if (word == "--dtype") {
      command.storage.dtype = choice<DType>(
          word, value(), {{"f32", DType::f32}, {"bf16", DType::bf16}, {"f16", DType::f16}});
    } else if (word == "--quantise") {
      command.storage.quantisation =
          choice<llama::Quantisation>(word, value(), {{"int8", int8}, {"int4", int4}});
    } else if (word == "--temperature") {
      sampled().temperature = number<double>(word, value());
    } else if (word == "--top-k") {
      sampled().top_k = number<int64_t>(word, value());
    } else if (word == "--top-p") {
      sampled().top_p = number<double>(word, value());
    } else if (word == "--seed") {
      sampled().seed = number<uint64_t>(word, value());
    } else if (word == "--ignore-eos") {
      command.request.stop_at_eos = false;
    } else if (word == "--logits") {
      command.logits_file = value();
    } else {
      throw std::invalid_argument("there is no option " + word + "; see --help");
    }
  }
  if (operands.size() < 3) throw std::invalid_argument("give FOLDER COUNT ID...; see --help");
  command.folder = operands[0];
  command.request.count = number<int64_t>("COUNT", operands[1]);
  command.request.sampler = llama::Sampler(sampling.value_or(llama::Sampling()));
  for (size_t i = 2; i < operands.size(); ++i) {
    command.prompt.push_back(number<int64_t>("an id", operands[i]));
  }
  return command;
}

void continue_prompt(Command command) {
  const llama::Model model(command.folder, command.storage);
  const bool prints = command.storage.group.rank() == 0;
  if (const auto& unused = model.config().unused_generation_settings; prints && !unused.empty()) {
    std::cerr << "llama: these settings of generation_config.json are not applied:";
    for (const std::string& key : unused) std::cerr << " " << key;
    std::cerr << "\n";
  }

  if (prints) command.request.on_token = [](int64_t id) { std::cout << id << " " << std::flush; };
  const llama::Ids tokens = model.generate(command.prompt, command.request);
  if (prints) std::cout << "\n";

  if (command.logits_file) {
    llama::Ids text = command.prompt;
    if (!tokens.empty()) text.insert(text.end(), tokens.begin(), tokens.end() - 1);
    const Tensor logits = model.logits(text);
    if (prints) save(*command.logits_file, logits);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.empty()) {
    llama::self_check::run();
  } else if (std::ranges::count(words, "--help") > 0) {
    std::cout << kUsage;
  } else {
    continue_prompt(parse(words));
  }
} catch (const std::exception& error) {
  std::cerr << "llama: " << error.what() << "\n";
  return 1;
}
