// Braze's side of bench/peers/twins.py: saves a program's inputs, results and figures. Without a
// file, it prints the figures and a profile.
//
//   twins_bench NAME full|small|tiny [RESULTS.safetensors]
#include <iostream>

#include "bench/measure.h"
#include "bench/twins/programs.h"
#include "braze/optim.h"

using namespace braze;

namespace {

class Runner {
 public:
  explicit Runner(bench::TwinnedProgram program) : program_(std::move(program)) {
    for (const auto& [name, input] : program_.inputs) {
      state_.push_back(input.eval());
      saved_["input." + name] = input.to(Device::cpu());
    }
    program_.inputs.clear();
    if (!program_.batches) return;
    saved_["batches"] = program_.batches->eval();
    std::ranges::move(optim::adamw_state(state_), std::back_inserter(state_));
    eval(state_);
  }

  NamedTensors run() {
    const Tensors first = start();
    if (program_.batches) {
      Tensors losses = first;
      while (steps_ < program_.batches->shape()[0]) losses.push_back(call()[0]);
      saved_["result.0"] = stack(losses).eval();
    } else {
      for (size_t i = 0; i < first.size(); ++i)
        saved_["result." + std::to_string(i)] = first[i].to(Device::cpu());
    }
    return saved_;
  }

  void time() {
    reset_peak_bytes();
    report("seconds", bench::seconds_per_call([&] { call(); }, {.batch_seconds = 0.1}));
    report("peak_bytes", static_cast<double>(stats().peak_bytes));
  }

  Tensors call() {
    if (program_.form == bench::Form::plain) {
      Tensors results = program_.compute(state_);
      eval(results);
      return results;
    }
    if (!program_.batches) return compiled_(state_);
    state_.push_back(batch(steps_++));
    state_ = compiled_(std::move(state_));
    const Tensor loss = std::move(state_.back());
    state_.pop_back();
    return {loss};
  }

  NamedTensors figures;

 private:
  [[nodiscard]] Tensor batch(int64_t step) const {
    return (*program_.batches)[step % program_.batches->shape()[0]].eval();
  }

  void report(const std::string& name, double value) {
    figures[name] = full({}, value, DType::f64, Device::cpu());
  }

  Tensors start() {
    Tensors results;
    synchronize();
    report("first_call_seconds", bench::seconds_taken([&] {
             Tensors example = state_;
             if (program_.batches) example.push_back(batch(0));
             if (program_.form != bench::Form::plain)
               compiled_ = compile(program_.compute, example);
             example.clear();
             results = call();
             synchronize();
           }));
    return results;
  }

  bench::TwinnedProgram program_;
  Tensors state_;
  Program compiled_;
  int64_t steps_ = 0;
  NamedTensors saved_;
};

bench::TwinnedProgram program_named(const std::string& name, bench::Size size) {
  using namespace bench;
  for (const TwinnedPrograms& group :
       {training_programs(), learning_programs(), physics_programs(), finance_programs(),
        imaging_programs(), statistics_programs(), optimisation_programs(), signals_programs(),
        graphs_programs(), chemistry_programs(), analytics_programs(), robotics_programs(),
        language_programs(), geoscience_programs(), medicine_programs(), markets_programs(),
        networks_programs()}) {
    Generator random(1);
    if (group.contains(name)) return group.at(name)(size, random);
  }
  throw std::invalid_argument("there is no program '" + name + "'");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, bench::Size> sizes = {
      {"full", bench::Size::full}, {"small", bench::Size::small}, {"tiny", bench::Size::tiny}};
  if (argc < 3 || argc > 4 || !sizes.contains(argv[2]))
    throw std::invalid_argument("give NAME full|small|tiny [RESULTS.safetensors]");
  bench::TwinnedProgram program = program_named(argv[1], sizes.at(argv[2]));
  if (argc == 3 && program.batches) program.batches = (*program.batches)[slice(0, 3)];
  Runner runner(std::move(program));
  NamedTensors saved = runner.run();
  runner.time();
  if (argc == 4) {
    saved.merge(runner.figures);
    save_all(argv[3], saved);
    return 0;
  }
  for (const auto& [name, figure] : runner.figures)
    std::cout << name << " " << figure.item<double>() << "\n";
  std::cout << profile([&] { runner.call(); }).text();
} catch (const std::exception& error) {
  std::cerr << "twins_bench: " << error.what() << "\n";
  return 1;
}
