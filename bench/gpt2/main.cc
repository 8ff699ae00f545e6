// Braze's side of bench/peers/gpt2.py: runs the example's model, and saves its results and times.
//
//   gpt2_bench MODEL.safetensors REQUEST.npz RESULTS.npz
#include <iostream>

#include "bench/measure.h"
#include "examples/gpt2.h"

using namespace braze;

namespace {

int64_t kernels_loaded() { return stats().kernels_compiled + stats().disk_cache_hits; }
int64_t launches() { return stats().kernels_launched + stats().library_calls; }

NamedTensors run(const gpt2::Model& model, const NamedTensors& request) {
  const Tensor& text = request.at("text");
  const Tensor& prompt = request.at("prompt");
  const auto count = request.at("count").item<int>();
  const auto forward = [&] { return model.logits(text).eval(); };
  NamedTensors results;
  const auto report = [&](const std::string& name, auto value) {
    results[name] = full({}, value, DType::f64, Device::cpu());
  };

  synchronize();
  report("cold_seconds", bench::seconds_taken([&] { (void)model.generate(text, 1).item<int>(); }));
  report("cold_kernels", kernels_loaded());

  int64_t before = launches();
  const Tensor logits = forward();
  report("forward_launches", launches() - before);
  results["logits"] = logits[request.at("rows")].astype(DType::f32);

  constexpr int kWarmUpTokens = 3;
  gpt2::Cache cache = model.empty_cache(prompt.size() + count);
  Tensor next = prompt;
  for (int i = 0; i < kWarmUpTokens; ++i) next = model.next_token(next, cache).eval();
  const int64_t kernels = kernels_loaded();
  before = launches();
  for (int i = kWarmUpTokens; i < count; ++i) next = model.next_token(next, cache).eval();
  report("token_launches", (launches() - before) / (count - kWarmUpTokens));
  report("late_kernels", kernels_loaded() - kernels);
  results["tokens"] = model.generate(prompt, count);

  if (request.at("timed").item<bool>()) {
    report("forward_seconds", bench::seconds_per_call(forward, {.batch_seconds = 0.1}));
    report("decode_seconds",
           bench::seconds_per_call([&] { (void)model.generate(prompt, count); }, {}));
  }
  return results;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("give MODEL.safetensors REQUEST.npz RESULTS.npz");
  save_all(argv[3], run(gpt2::Model(load_all(argv[1])), load_all(argv[2])));
} catch (const std::exception& error) {
  std::cerr << "gpt2_bench: " << error.what() << "\n";
  return 1;
}
