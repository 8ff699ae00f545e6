#include "bench/planning.h"

#include "bench/inputs.h"
#include "bench/measure.h"

namespace braze::bench {
namespace {

Tensors chain(const Tensor& x, int64_t operations) {
  Tensor y = x;
  for (int64_t done = 0; done < operations; done += 4) y = tanh(y * x + 0.5) - x;
  return {y};
}

Tensors layers(const Tensor& x, int64_t operations) {
  Tensor y = x;
  for (int64_t done = 0; done < operations; done += 10) {
    const Tensor centred = y - mean(y, -1, keepdims);
    y = y + tanh(centred * rsqrt(mean(centred * centred, -1, keepdims) + 1e-5)).T();
  }
  return {y};
}

Tensors siblings(const Tensor& x, int64_t operations) {
  Tensors outputs;
  for (int64_t done = 0; done < operations; done += 5) {
    outputs.push_back(sum(exp(x * (0.5 + static_cast<double>(done))) + x, -1) * 0.5);
  }
  return outputs;
}

}  // namespace

std::vector<PlanningGraph> planning_graphs() {
  return {{"chain", &chain}, {"layers", &layers}, {"siblings", &siblings}};
}

PlanningTime time_planning(const PlanningGraph& graph, int64_t operations, Device device) {
  const Tensor x = device_inputs({InputSpec{{256, 256}}}, device)[0];
  PlanningTime time{.name = graph.name, .operations = operations};
  // On a stand-in, since a long expression of real tensors is evaluated in parts as it grows.
  const auto measure = [&](const Tensors& stand_ins) {
    Tensors outputs;
    time.trace_seconds = seconds_taken([&] { outputs = graph.trace(stand_ins[0], operations); });
    time.plan_seconds = seconds_taken([&] { time.kernels = explain(outputs).kernel_count(); });
    return stand_ins;
  };
  std::ignore = compile(measure, {x});
  return time;
}

}  // namespace braze::bench
