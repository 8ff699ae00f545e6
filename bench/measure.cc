#include "bench/measure.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <iterator>
#include <stdexcept>

namespace braze::bench {
namespace {

constexpr size_t kInputSets = 4;
constexpr int kSettlingCalls = 12;
constexpr double kSettlingBatches = 25;  // the time that those calls may take

int64_t launches(const Stats& counts) { return counts.kernels_launched + counts.library_calls; }

int64_t total_bytes(const Tensors& tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += byte_count(tensor.shape(), tensor.dtype());
  return bytes;
}

Tensors inputs_of(const Workload& workload, Device device) {
  Tensors inputs = device_inputs(workload.inputs, device);
  if (workload.prepare) inputs = workload.prepare(inputs);
  eval(inputs);
  return inputs;
}

double check_all(const Tensors& outputs, const std::vector<Expected>& expected, double tolerance) {
  if (outputs.size() != expected.size()) throw std::runtime_error("wrong number of results");
  double worst = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    worst = std::max(worst, check(outputs[i], expected[i], tolerance));
  }
  return worst;
}

void save_arrays(const std::filesystem::path& npz, const Tensors& inputs, const Tensors& outputs) {
  NamedTensors arrays;
  const auto add = [&](const std::string& prefix, const Tensors& tensors) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const bool numpy_lacks = tensors[i].dtype() == DType::bf16;
      arrays[prefix + std::to_string(i)] = numpy_lacks ? tensors[i].astype(DType::f32) : tensors[i];
    }
  };
  add("input", inputs);
  add("output", outputs);
  std::filesystem::create_directories(npz.parent_path());
  save_all(npz, arrays);
}

// Where the host is the limit, each replay has other inputs than the one before.
double time_replays(const Workload& workload, const Tensors& inputs,
                    const std::vector<Expected>& expected, const Method& method) {
  const Program program = compile(workload.compute, inputs);
  std::vector<Tensors> sets = {inputs};
  while (workload.host_bound && sets.size() < kInputSets) {
    sets.push_back(inputs_of(workload, method.device));
  }
  for (const Tensors& set : sets) check_all(program(set), expected, workload.tolerance);
  size_t next = 0;
  return seconds_per_call([&] { program(sets[next++ % sets.size()]); }, method);
}

// Loads the compiler, so that no workload's first call pays for that.
void compile_something_unrelated(Device device) {
  eval({sum(arange(99, DType::i32, device) * 3 - 1)});
  synchronize(device);
}

// Runs a workload in its form, and hands its state from each call to the next.
class Caller {
 public:
  Caller(const Workload& workload, Device device)
      : workload_(workload), inputs_(inputs_of(workload, device)) {
    if (workload.form == Form::plain) return;
    captured_.assign(inputs_.end() - static_cast<ptrdiff_t>(workload.captured), inputs_.end());
    inputs_.resize(inputs_.size() - workload.captured);
  }

  [[nodiscard]] Tensors inputs() const { return with_captured(inputs_); }

  Tensors operator()() {
    // compile() would compute a loop that has no input just once.
    const bool is_replayed = workload_.form == Form::compiled ||
                             (workload_.form == Form::explicit_control && !inputs_.empty());
    if (is_replayed && !program_) {
      program_ = compile(
          [this](const Tensors& passed) { return workload_.compute(with_captured(passed)); },
          inputs_);
    }
    Tensors outputs = workload_.state == 0 ? apply(inputs_) : apply(give_up_state());
    eval(outputs);
    std::copy_n(outputs.begin(), workload_.state, inputs_.begin());
    return outputs;
  }

 private:
  [[nodiscard]] Tensors with_captured(Tensors inputs) const {
    inputs.insert(inputs.end(), captured_.begin(), captured_.end());
    return inputs;
  }

  [[nodiscard]] Tensors apply(const Tensors& inputs) const {
    return program_ ? (*program_)(inputs) : workload_.compute(inputs);
  }
  // The handles are gone before a plain form is evaluated, so it may work in place too.
  [[nodiscard]] Tensors apply(Tensors&& inputs) const {
    return program_ ? (*program_)(std::move(inputs)) : workload_.compute(inputs);
  }

  Tensors give_up_state() {
    Tensors inputs = inputs_;
    std::fill_n(inputs_.begin(), workload_.state, Tensor());
    return inputs;
  }

  const Workload& workload_;
  Tensors inputs_;
  Tensors captured_;
  std::optional<Program> program_;
};

// A loop's plans settle over its first calls, and its launches become CUDA graphs later still. So
// its launches are counted, and its result is checked again, as it runs when it is timed.
void settle(Measurement& result, Caller& call, const Workload& workload,
            const std::vector<Expected>& expected, const Method& method) {
  double seconds = 0;
  for (int i = 0; i < kSettlingCalls && seconds < kSettlingBatches * method.batch_seconds; ++i) {
    seconds += seconds_taken([&] {
      call();
      synchronize(method.device);
    });
  }
  const int64_t before = launches(stats(method.device));
  const Tensors outputs = call();
  result.launches = launches(stats(method.device)) - before;
  if (workload.state == 0) check_all(outputs, expected, workload.tolerance);
}

void measure_into(Measurement& result, const Workload& workload, const Method& method) {
  const std::vector<Expected> expected = workload.reference(host_inputs(workload.inputs));
  Caller call(workload, method.device);
  if (workload.inputs.empty()) compile_something_unrelated(method.device);

  synchronize(method.device);
  reset_peak_bytes(method.device);
  const Stats before = stats(method.device);
  Tensors outputs;
  const double first_call = seconds_taken([&] {
    outputs = call();
    synchronize(method.device);
  });
  const Stats after = stats(method.device);
  if (!method.time_only) result.first_call_seconds = first_call;
  result.launches = launches(after) - launches(before);
  result.peak_bytes = after.peak_bytes - before.bytes_in_use;
  result.bytes = (workload.bytes_read != 0 ? workload.bytes_read : total_bytes(call.inputs())) +
                 total_bytes(outputs);
  result.bytes *= workload.steps;
  result.error = check_all(outputs, expected, workload.tolerance);
  if (!method.arrays_folder.empty()) {
    save_arrays(method.arrays_folder + "/" + workload.name + ".npz",
                inputs_of(workload, method.device), outputs);
  }
  if (method.whole_programs) {
    std::ranges::transform(outputs, std::back_inserter(result.checksums), checksum_of);
  }
  outputs.clear();

  if (method.whole_programs) {
    settle(result, call, workload, expected, method);
    result.seconds = seconds_per_call(std::ref(call), method);
    (workload.form == Form::plain ? result.traced_seconds : result.replayed_seconds) =
        result.seconds;
    return;
  }
  result.traced_seconds = seconds_per_call(std::ref(call), method);
  if (workload.host_bound || !method.time_only) {
    result.replayed_seconds = time_replays(workload, call.inputs(), expected, method);
  }
  result.seconds = workload.host_bound ? result.replayed_seconds : result.traced_seconds;

  if (method.time_only) return;
  const ScopedOption unfused(Fuse::no);
  check_all(call(), expected, workload.tolerance);
  result.unfused_seconds = seconds_per_call(std::ref(call), method);
}

}  // namespace

double seconds_taken(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double seconds_per_call(const std::function<void()>& call, const Method& method) {
  const auto batch = [&](int calls) {
    synchronize(method.device);
    const double seconds = seconds_taken([&] {
      for (int i = 0; i < calls; ++i) call();
      synchronize(method.device);
    });
    return seconds / calls;
  };
  // Two trial batches warm up, and find how many calls fill one.
  const auto calls_in = [](double seconds, double each) {
    return static_cast<int>(std::ceil(seconds / std::max(each, 1e-7)));
  };
  const int calls =
      calls_in(method.batch_seconds, batch(calls_in(method.batch_seconds / 4, batch(1))));
  std::array<double, 5> times{};
  for (double& time : times) time = batch(calls);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

Measurement catching(const std::function<void(Measurement&)>& fill) {
  Measurement result;
  try {
    fill(result);
  } catch (const std::exception& error) {
    result.failure = error.what();
  }
  return result;
}

Measurement measure(const Workload& workload, const Method& method) {
  return catching([&](Measurement& result) { measure_into(result, workload, method); });
}

Measurement measure_readiness(const Workload& workload, Device device) {
  return catching([&](Measurement& result) {
    const std::vector<Expected> expected = workload.reference(host_inputs(workload.inputs));
    const Tensors inputs = inputs_of(workload, device);
    compile_something_unrelated(device);

    const Stats before = stats(device);
    Program program;
    const double seconds = seconds_taken([&] { program = compile(workload.compute, inputs); });
    const Stats after = stats(device);
    result.kernels_compiled = after.kernels_compiled - before.kernels_compiled;
    result.kernels_read = after.disk_cache_hits - before.disk_cache_hits;
    result.error = check_all(program(inputs), expected, workload.tolerance);
    result.ready_seconds = seconds;
  });
}

}  // namespace braze::bench
