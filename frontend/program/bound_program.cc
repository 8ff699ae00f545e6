#include <mutex>

#include "frontend/device/devices.h"
#include "frontend/program/destinations.h"
#include "frontend/program/replay.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/node.h"
#include "ir/attributes.h"
#include "ir/rewriter.h"
#include "runtime/execute/bound_run.h"
#include "support/fork_gate.h"

namespace braze {

using namespace frontend;

namespace {

// A bound program counts its draws on the device, within a range that the generator then skips.
constexpr uint64_t kBoundStreams = uint64_t{1} << 40;

// Reads the first stream from a new parameter, and makes the next run's first stream an output.
ir::Graph count_on_device(const ir::Graph& graph, const Recording::Draws& draws, int parameter) {
  const ir::Type word{ir::DType::kU64};
  ir::Rewriter rewriter(graph);
  const ir::NodeId first = rewriter.add(0, ir::parameter(word, {.number = parameter}));
  const ir::NodeId count =
      rewriter.add(0, {ir::Op::kConstant, word, {}, {static_cast<int64_t>(draws.count)}});
  rewriter.add_output(rewriter.add(0, {ir::Op::kAdd, word, {first, count}}));
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == ir::Op::kScalar && ir::scalar_slot(graph[id]) == draws.slot) {
      rewriter.replace(id, {ir::Op::kBroadcast, graph[id].type, {first}});
    } else {
      rewriter.copy(id);
    }
  }
  return std::move(rewriter).finish();
}

auto& contents_of(const BoundProgram& bound) {
  const auto& contents = Access::contents(bound);
  if (contents == nullptr) fail("the program is empty: it was default-constructed or moved from");
  return *contents;
}

}  // namespace

struct BoundProgram::Contents {
  Contents(Program bound, ir::Graph counted)
      : program(std::move(bound)), graph(std::move(counted)) {}

  Program program;  // which has the plans
  ir::Graph graph;
  runtime::WholeGraph computation{graph};
  std::mutex mutex;
  std::unique_ptr<runtime::BoundRun> run;
};

BoundProgram Program::bind(const Tensors& inputs, const Tensors& outputs, Location location) const {
  const Call call("bind", location);
  Replayer& replayer = replayer_of(*this);
  const Recording& recording = replayer.recording();
  const Device home = replayer.check_inputs(inputs);
  runtime::Device& device = open(home);
  std::vector<runtime::Buffer> destinations = destination_buffers(outputs, recording.graph, home);
  std::vector<runtime::Value> parameters = sound_values(replayer.parameters(inputs, home));

  ir::Graph graph = recording.graph;
  for (const Recording::Draws& draws : recording.draws) {
    const uint64_t first = draws.counter->fetch_add(kBoundStreams);
    graph = count_on_device(graph, draws, static_cast<int>(parameters.size()));
    parameters.push_back({checked(device.upload(&first, sizeof(first)))});
    destinations.push_back(parameters.back().buffer);
  }

  BoundProgram bound;
  auto& contents = Access::contents(bound);
  contents =
      std::make_shared<std::remove_reference_t<decltype(*contents)>>(*this, std::move(graph));
  const std::vector<runtime::Argument> arguments = runtime::kept_arguments(parameters);
  contents->run = checked(runtime::BoundRun::bind(
      device, {contents->computation, arguments, contents->graph.scalars, &replayer.plans(home)},
      std::move(destinations)));
  // A captured run does not wait for the device's other work.
  check(device.synchronize());
  return bound;
}

void BoundProgram::run(Location location) const {
  const Call call("run", location);
  Contents& contents = contents_of(*this);
  const support::Lock lock(contents.mutex);
  frontend::check(contents.run->run());
}

void BoundProgram::check(Location location) const {
  const Call call("check", location);
  Contents& contents = contents_of(*this);
  const support::Lock lock(contents.mutex);
  if (const std::optional<runtime::Check> failure = checked(contents.run->take_failure()))
    throw_failure(*failure);
}

}  // namespace braze
