// Trains a GPT-2 on the bytes of a text file, and resumes from the checkpoint if that exists.
//
//   train_gpt2_example TEXT CHECKPOINT.safetensors [--steps 2000] [--save-every 100]
//                      [--layers 2] [--heads 2] [--context 64] [--batch 16]
//   train_gpt2_example    checks itself on a tiny model
//
// The model is that of gpt2.h, which reads one sequence, and vmap makes it read a batch. So
// gpt2_example can continue a list of bytes from a checkpoint. BRAZE_DEVICE chooses the device.
//
// Under mpirun the ranks divide each batch, and sum their gradients. The first writes the
// checkpoint.
#include <braze/distributed.h>
#include <braze/optim.h>
#include <braze/transforms.h>

#include <charconv>
#include <cmath>
#include <fstream>
#include <utility>

#include "example.h"
#include "gpt2.h"
#include "temporary_folder.h"

namespace {

using namespace braze;
using namespace example;
namespace fs = std::filesystem;

constexpr int64_t kVocabulary = 256;

struct Run {
  fs::path text;
  fs::path checkpoint;
  int64_t steps = 2000;  // in all, with those of the checkpoint
  int64_t save_every = 100;
  int64_t layers = 2;
  int64_t heads = 2;
  int64_t context = 64;
  int64_t batch = 16;  // of all the ranks together
  distributed::Group group = distributed::world();
};

std::vector<uint8_t> read_text(const Run& run) {
  const std::string name = run.text.string();
  std::error_code error;
  if (fs::exists(run.text, error) && !fs::is_regular_file(run.text, error)) {
    throw std::invalid_argument(name + " is not a regular file");
  }
  const uintmax_t size = fs::file_size(run.text, error);
  if (error) throw std::invalid_argument("cannot read " + name + ": " + error.message());
  if (size == 0) throw std::invalid_argument(name + " is empty");
  if (std::cmp_less_equal(size, run.context)) {
    throw std::invalid_argument(name + " is too short: it has " + std::to_string(size) +
                                " bytes, and --context " + std::to_string(run.context) + " needs " +
                                std::to_string(run.context + 1));
  }
  std::vector<uint8_t> bytes(size);
  std::ifstream file(run.text, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) {
    throw std::invalid_argument("cannot read " + name);
  }
  return bytes;
}

// FNV-1a, which unlike std::hash is the same in every build.
uint64_t hash_of(const std::vector<uint8_t>& bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const uint8_t byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

NamedTensors initial_weights(const Run& run) {
  const int64_t width = run.heads * gpt2::kHeadSize;
  Generator random(0);
  NamedTensors weights;
  const auto add_norm = [&](const std::string& name) {
    weights[name + ".weight"] = ones({width});
    weights[name + ".bias"] = zeros({width});
  };
  const auto add_linear = [&](const std::string& name, const Shape& shape, double deviation) {
    weights[name + ".weight"] = deviation * random.normal(shape);
    weights[name + ".bias"] = zeros({shape[1]});
  };
  weights["wte.weight"] = 0.02 * random.normal({kVocabulary, width});
  weights["wpe.weight"] = 0.01 * random.normal({run.context, width});
  const double residual = 0.02 / std::sqrt(2 * run.layers);
  for (int64_t layer = 0; layer < run.layers; ++layer) {
    const std::string name = "h." + std::to_string(layer) + ".";
    add_norm(name + "ln_1");
    add_linear(name + "attn.c_attn", {width, 3 * width}, 0.02);
    add_linear(name + "attn.c_proj", {width, width}, residual);
    add_norm(name + "ln_2");
    add_linear(name + "mlp.c_fc", {width, 4 * width}, 0.02);
    add_linear(name + "mlp.c_proj", {4 * width, width}, residual);
  }
  add_norm("ln_f");
  return weights;
}

// The rate rises for 20 steps, and later falls. It does not depend on the length of the run, so a
// finished run can be extended.
Tensor learning_rate(const Tensor& steps_taken) {
  const Tensor step = (steps_taken + 1).astype(DType::f32);
  return 3e-3 * minimum(step / 20, rsqrt(maximum(step / 200, 1)));
}

class Trainer {
 public:
  explicit Trainer(const Run& run) : run_(run) {
    if (run.batch < run.group.size())
      throw std::invalid_argument("--batch must be at least the number of ranks");
    const std::vector<uint8_t> bytes = read_text(run);
    text_ = asarray(bytes);
    text_hash_ = hash_of(bytes);
    for (const auto& [name, weight] : initial_weights(run)) {
      names_.push_back(name);
      state_.push_back(weight);
    }
    weight_count_ = std::ssize(state_);
    for (const Tensor& part : optim::adamw_state(state_)) {
      names_.push_back("adamw." + std::to_string(state_.size() - weight_count_));
      state_.push_back(part);
    }
    if (fs::exists(run.checkpoint)) resume();

    Tensors inputs = state_;
    inputs.push_back(draw_starts());
    step_ = compile([this](const Tensors& in) { return trace_step(in); }, inputs);
  }

  [[nodiscard]] int64_t steps_taken() const { return steps_taken_; }

  // Gives the batch's loss before the update. The state is moved in, so it is updated in place.
  Tensor step() {
    state_.push_back(draw_starts());
    state_ = step_(std::move(state_));
    ++steps_taken_;
    Tensor loss = std::move(state_.back());
    state_.pop_back();
    return loss;
  }

  // save_all replaces the file in one step, so a kill leaves a whole checkpoint.
  void save() const {
    if (run_.group.rank() > 0) return;
    NamedTensors saved = {{"run.text", asarray({text_hash_})}};
    for (const auto& [name, value] : settings()) saved["run." + name] = asarray({value});
    for (size_t i = 0; i < state_.size(); ++i) saved[names_[i]] = state_[i];
    save_all(run_.checkpoint, saved);
  }

 private:
  // What a checkpoint has to share with this run, besides the text, for the losses to be the same.
  [[nodiscard]] std::map<std::string, int64_t> settings() const {
    return {{"layers", run_.layers},
            {"heads", run_.heads},
            {"context", run_.context},
            {"batch", run_.batch}};
  }

  void resume() {
    const NamedTensors saved = load_all(run_.checkpoint);
    const auto refusal = [&](const std::string& reason) {
      return std::invalid_argument("cannot resume from " + run_.checkpoint.string() + ": " +
                                   reason);
    };
    const auto entry = [&](const std::string& name, const Tensor& like) {
      const auto found = saved.find(name);
      if (found == saved.end() || found->second.shape() != like.shape() ||
          found->second.dtype() != like.dtype()) {
        throw refusal("it is of another model: " + name + " is missing or has another type");
      }
      return found->second;
    };
    if (!saved.contains("run.text")) throw refusal("it is not a checkpoint of this program");
    for (const auto& [name, value] : settings()) {
      const auto theirs = entry("run." + name, asarray({value})).item<int64_t>();
      if (theirs != value) {
        throw refusal("it was trained with --" + name + " " + std::to_string(theirs) + ", not " +
                      std::to_string(value));
      }
    }
    if (entry("run.text", asarray({text_hash_})).item<uint64_t>() != text_hash_) {
      throw refusal("it was trained on another text than " + run_.text.string());
    }
    for (size_t i = 0; i < state_.size(); ++i) state_[i] = entry(names_[i], state_[i]);
    steps_taken_ = state_.back().item<int64_t>();
  }

  // Where each sequence of the batch starts. The seed is the step's number, so that a resumed run
  // draws the same batches.
  [[nodiscard]] Tensor draw_starts() const {
    Generator random(steps_taken_ + 1);
    return distributed::shard(random.integers(0, text_.size() - run_.context, {run_.batch, 1}), 0,
                              run_.group);
  }

  [[nodiscard]] Tensor loss_of(const Tensors& weights, const Tensor& windows) const {
    NamedTensors named;
    for (size_t i = 0; i < weights.size(); ++i) named[names_[i]] = weights[i];
    const gpt2::Model model(named);
    // A product looks the embeddings up. The gradient of indexing is a scatter_add, whose last bits
    // vary from run to run, and so would the losses.
    const Tensor one_hot = windows[{slice(), slice(0, -1), newaxis}] == arange(kVocabulary);
    const Tensor embeddings = matmul(one_hot.astype(DType::f32), named.at("wte.weight"));
    const auto read = [&](const Tensors& x) { return Tensors{model.logits_of_embeddings(x[0])}; };
    const Tensor logits = vmap(read, {embeddings})[0];
    return nn::cross_entropy(reshape(logits, {-1, kVocabulary}),
                             reshape(windows[{slice(), slice(1, none)}], {-1}));
  }

  // The loss and the gradients of the whole batch, from those of this rank's sequences.
  [[nodiscard]] Derived derive(const Tensors& weights, const Tensor& windows) const {
    const auto loss = [&](const Tensors& w) { return Tensors{loss_of(w, windows)}; };
    if (run_.group.size() == 1) return value_and_grad(loss, weights);
    const double share = static_cast<double>(windows.shape()[0]) / static_cast<double>(run_.batch);
    const auto [own, gradients] =
        value_and_grad([&](const Tensors& w) { return loss(w)[0] * share; }, weights);
    return {distributed::all_reduce(own, {}, run_.group),
            distributed::all_reduce(gradients, {}, run_.group)};
  }

  // From the state and the starts, to the next state and the loss.
  [[nodiscard]] Tensors trace_step(const Tensors& in) const {
    Tensors weights(in.begin(), in.begin() + weight_count_);
    Tensors adamw(in.begin() + weight_count_, in.end() - 1);
    const Tensor windows = text_[in.back() + arange(run_.context + 1)].astype(DType::i64);
    const auto [loss, gradients] = derive(weights, windows);
    const Tensor rate = learning_rate(adamw.back());
    optim::adamw(weights, adamw, optim::clip_by_global_norm(gradients, 1), rate, {.beta2 = 0.95});

    Tensors out = std::move(weights);
    out.insert(out.end(), adamw.begin(), adamw.end());
    out.push_back(loss[0]);
    return out;
  }

  Run run_;
  Tensor text_;
  uint64_t text_hash_ = 0;
  Tensors state_;                   // the weights, then AdamW's moments and its count of steps
  std::vector<std::string> names_;  // of the state, in a checkpoint
  int64_t weight_count_ = 0;
  int64_t steps_taken_ = 0;
  Program step_;
};

// Gives the losses of the steps that it takes.
std::vector<double> train(const Run& run) {
  Trainer trainer(run);
  const bool prints = distributed::world().rank() == 0;
  if (prints && trainer.steps_taken() > 0) {
    std::cout << "The checkpoint is at step " << trainer.steps_taken()
              << (trainer.steps_taken() < run.steps ? "\n" : ". To go on, raise --steps.\n");
  }
  // A path that cannot be written fails before any work is lost.
  if (trainer.steps_taken() < run.steps) trainer.save();

  std::vector<double> losses;
  while (trainer.steps_taken() < run.steps) {
    const double time =
        milliseconds(default_device(), [&] { losses.push_back(trainer.step().item<double>()); });
    const int64_t step = trainer.steps_taken();
    if (!std::isfinite(losses.back())) {
      throw std::runtime_error("the loss of step " + std::to_string(step) + " is not finite");
    }
    const bool saves = step % run.save_every == 0 || step == run.steps;
    if (saves) trainer.save();
    if (prints && (saves || step == 1 || step % 10 == 0)) {
      std::printf("step %6s  loss %.6f  %8.1f ms%s\n", std::to_string(step).c_str(), losses.back(),
                  time, saves ? "  saved" : "");
      std::fflush(stdout);
    }
  }
  return losses;
}

fs::path write_text(const fs::path& file, const std::string& text) {
  std::ofstream{file} << text;
  return file;
}

void require_refusal(const Run& run, const std::string& reason) {
  std::string message;
  try {
    train(run);
  } catch (const std::invalid_argument& error) {
    message = error.what();
  }
  require(message.find(reason) != std::string::npos, "a run is refused with '" + reason + "'");
}

// Training amplifies the rounding of the sums, so the first steps are compared.
void check_ranks(Run run, const std::vector<double>& alone) {
  run.checkpoint.replace_filename("together.safetensors");
  run.group = distributed::world();
  run.steps = 20;
  const std::vector<double> together = train(run);
  const auto is_close = [](double a, double b) { return std::abs(a - b) < 1e-5 * b; };
  require(std::ranges::equal(together, std::span(alone).first(run.steps), is_close),
          "the ranks have the losses of one process");
  if (run.group.rank() == 0) std::cout << "The ranks agree with one process.\n";
}

void check_tiny_model() {
  const TemporaryFolder folder;
  std::string text;
  for (int i = 0; i < 200; ++i) text += std::to_string(i) + " green bottles on the wall\n";
  Run run{.text = write_text(folder.path() / "text", text),
          .checkpoint = folder.path() / "whole.safetensors",
          .steps = 60,
          .layers = 1,
          .heads = 1,
          .context = 16,
          .batch = 4,
          .group = distributed::world().split(distributed::world().rank())};
  const std::vector<double> whole = train(run);
  // The frequencies of the bytes alone would give 2.8.
  require(whole.front() > 5 && whole.back() < 2, "the loss falls");
  if (distributed::world().size() > 1) return check_ranks(run, whole);

  run.checkpoint = folder.path() / "interrupted.safetensors";
  run.steps = 55;
  train(run);
  run.steps = 60;
  const std::vector<double> resumed = train(run);
  require(std::ranges::equal(resumed, std::span(whole).subspan(55)),
          "a resumed run gives the same losses");

  require_refusal({.text = folder.path() / "missing"}, "cannot read");
  require_refusal({.text = write_text(folder.path() / "empty", "")}, "is empty");
  require_refusal({.text = write_text(folder.path() / "short", "0 green")}, "is too short");
  require_refusal({.text = run.text, .checkpoint = run.checkpoint, .context = 16, .batch = 4},
                  "trained with --heads 1, not 2");
  run.text = write_text(folder.path() / "other", text + ".");
  require_refusal(run, "another text");
}

int64_t count_from(const std::string& flag, const std::string& text, int64_t limit) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (end != text.data() + text.size() || count < 1 || count > limit) {
    throw std::invalid_argument(flag + " takes a whole number from 1 to " + std::to_string(limit) +
                                ", not '" + text + "'");
  }
  return count;
}

constexpr const char* kUsage =
    "usage: train_gpt2_example TEXT CHECKPOINT.safetensors [--steps N] [--save-every N]\n"
    "                          [--layers N] [--heads N] [--context N] [--batch N]";

Run parse(const std::vector<std::string>& arguments) {
  if (arguments.size() % 2 != 0 || !arguments[1].ends_with(".safetensors")) {
    throw std::invalid_argument(kUsage);
  }
  Run run{.text = arguments[0], .checkpoint = arguments[1]};
  const std::map<std::string, std::pair<int64_t*, int64_t>> flags = {
      {"--steps", {&run.steps, 1'000'000'000}}, {"--save-every", {&run.save_every, 1'000'000'000}},
      {"--layers", {&run.layers, 100}},         {"--heads", {&run.heads, 100}},
      {"--context", {&run.context, 100'000}},   {"--batch", {&run.batch, 100'000}}};
  for (size_t i = 2; i < arguments.size(); i += 2) {
    if (!flags.contains(arguments[i])) throw std::invalid_argument(kUsage);
    const auto [setting, limit] = flags.at(arguments[i]);
    *setting = count_from(arguments[i], arguments[i + 1], limit);
  }
  return run;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 1) {
    check_tiny_model();
  } else if (argv[1] == std::string_view("--help")) {
    std::cout << kUsage << "\n";
  } else {
    train(parse({argv + 1, argv + argc}));
  }
} catch (const std::exception& error) {
  std::cerr << "train_gpt2: " << error.what() << "\n";
  return 1;
}
