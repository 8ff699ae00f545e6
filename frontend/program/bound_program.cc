// Work whose results go to the caller's memory: once, or in each run of a BoundProgram.
#include <mutex>

#include "braze/interop.h"
#include "frontend/device/devices.h"
#include "frontend/program/replay.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/linear_trace.h"
#include "frontend/trace/node.h"
#include "runtime/debug/single_op.h"
#include "runtime/execute/bound_run.h"

namespace braze {

using namespace frontend;

namespace {

// A bound program counts its draws on the device, within a range that the generator then skips.
constexpr uint64_t kBoundStreams = uint64_t{1} << 40;

runtime::Buffer writable_buffer(const Tensor& tensor, size_t number) {
  const Node& node = node_of(tensor);
  if (node.size == 0) return {};
  const TraceLock lock;
  if (!node.buffer.is_borrowed() || node.buffer.is_read_only()) {
    fail("destination ", number, " is not a tensor that borrow() made from a pointer to non-const");
  }
  return node.buffer;
}

std::vector<runtime::Buffer> destination_buffers(const Tensors& destinations,
                                                 const ir::Graph& graph, Device device) {
  if (destinations.size() != graph.outputs.size()) {
    fail("the numbers of results and destinations differ: ", graph.outputs.size(), " and ",
         destinations.size());
  }
  std::vector<runtime::Buffer> buffers;
  for (const Tensor& destination : destinations) {
    const size_t number = buffers.size();
    const std::string type = ir::to_string(graph[graph.outputs[number]].type);
    if (describe(destination) != type || destination.device() != device) {
      fail("destination ", number, " is ", describe(destination), " on ",
           describe(destination.device()), ", but the result is ", type, " on ", describe(device));
    }
    const runtime::Buffer buffer = writable_buffer(destination, number);
    for (size_t other = 0; other < number; ++other) {
      if (buffer.overlaps(buffers[other]))
        fail("destinations ", other, " and ", number, " overlap");
    }
    buffers.push_back(buffer);
  }
  return buffers;
}

// The caller's memory carries no checks, so a bad parameter is refused before anything is written.
std::vector<runtime::Buffer> sound_buffers(const Tensors& parameters) {
  std::vector<runtime::Buffer> buffers;
  for (const Tensor& parameter : parameters) {
    Stored value = stored(parameter);
    if (unsettled(value.checks) != nullptr) check(open(parameter.device()).synchronize());
    throw_if_failed(value.checks);
    buffers.push_back(std::move(value.buffer));
  }
  return buffers;
}

std::unique_ptr<runtime::BoundRun> bind_run(runtime::Device& device, runtime::RunRequest request,
                                            const ir::Graph& graph,
                                            const std::vector<runtime::Buffer>& parameters,
                                            const std::vector<runtime::Buffer>& destinations) {
  std::vector<const runtime::Buffer*> pointers;
  pointers.reserve(parameters.size());
  for (const runtime::Buffer& buffer : parameters) pointers.push_back(&buffer);
  request.parameters = pointers;
  request.scalars = graph.scalars;
  return checked(runtime::BoundRun::bind(
      checked(runtime::find_executable(device, request, [&] { return graph; })), request,
      destinations));
}

// Reads the first stream from a parameter, and makes the next run's first stream an output.
void count_on_device(ir::Graph& graph, const Recording::Draws& draws, int64_t parameter) {
  const ir::Type word{ir::DType::kU64};
  ir::Graph counted = graph;
  counted.nodes = {{.type = word, .attributes = {parameter, ir::kMaxAlignment, 0}, .origin = 0},
                   {.op = ir::Op::kConstant,
                    .type = word,
                    .attributes = {static_cast<int64_t>(draws.count)},
                    .origin = 0},
                   {.op = ir::Op::kAdd, .type = word, .operands = {0, 1}, .origin = 0}};
  const ir::NodeId shift = counted.size();
  for (ir::Node node : graph.nodes) {
    for (ir::NodeId& operand : node.operands) operand += shift;
    if (node.op == ir::Op::kScalar && node.attributes[0] == draws.slot) {
      node = {.op = ir::Op::kBroadcast, .type = node.type, .operands = {0}, .origin = node.origin};
    }
    counted.add(std::move(node));
  }
  for (ir::NodeId& output : counted.outputs) output += shift;
  counted.outputs.push_back(shift - 1);
  graph = std::move(counted);
}

// The results are not kept, so this is what keeps a loop's state from being computed from its
// start.
void store_recomputed(const Tensors& values) {
  for (const Tensor& value : values) check_same_device(values[0], value);
  Tensors held;
  {
    TraceLock lock;
    Walk walk;
    walk.start(values, lock);
    walk.cut(
        [](const Walk::Visit& visit) {
          return visit.node->reached && !runtime::is_read_in_place(visit.node->op);
        },
        1);
    for (const Walk::Visit& visit : walk.visits()) {
      visit.node->reached = true;
      if (visit.output) held.push_back(handle_on(*visit.node));
    }
  }
  evaluate(held);
}

}  // namespace

void eval_into(const Tensors& destinations, const Tensors& values, Location location) {
  const Call call("eval_into", location);
  store_recomputed(values);
  const LinearTrace flat = flatten(values, LinearTrace::Outputs::kAsGiven);
  const ir::Graph graph = flat.graph();
  const Device device = values.empty() ? Device::cpu() : values[0].device();
  const std::vector<runtime::Buffer> buffers = destination_buffers(destinations, graph, device);
  if (values.empty()) return;
  const auto run =
      bind_run(open(device), {.key = flat.key}, graph, sound_buffers(flat.parameters), buffers);
  check(run->run());
  if (const std::optional<ir::NodeId> origin = checked(run->take_fault())) {
    throw_failure(flat.check(*origin, nullptr));
  }
}

struct BoundProgram::Contents {
  Program program;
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
  std::vector<runtime::Buffer> parameters = sound_buffers(replayer.parameters(inputs, home));

  std::vector<uint64_t> words;
  words.reserve(parameters.size());
  for (const auto& buffer : parameters) words.push_back(parameter_word(buffer.alignment(), false));
  ir::Graph graph = graph_for(recording, words, recording.graph.scalars);
  for (const Recording::Draws& draws : recording.draws) {
    const uint64_t first = draws.counter->fetch_add(kBoundStreams);
    count_on_device(graph, draws, std::ssize(parameters));
    parameters.push_back(checked(device.upload(&first, sizeof(first))));
    destinations.push_back(parameters.back());
  }

  BoundProgram bound;
  auto& contents = Access::contents(bound);
  contents = std::make_shared<std::remove_reference_t<decltype(*contents)>>();
  contents->program = *this;
  runtime::PlanCache own_plans(1);
  contents->run = bind_run(device, {.plans = &own_plans}, graph, parameters, destinations);
  // A captured run does not wait for the device's other work.
  check(device.synchronize());
  return bound;
}

namespace {

auto& contents_of(const BoundProgram& bound) {
  const auto& contents = Access::contents(bound);
  if (contents == nullptr) fail("the program is empty: it was default-constructed or moved from");
  return *contents;
}

}  // namespace

void BoundProgram::run(Location location) const {
  const Call call("run", location);
  Contents& contents = contents_of(*this);
  const std::lock_guard lock(contents.mutex);
  frontend::check(contents.run->run());
}

void BoundProgram::check(Location location) const {
  const Call call("check", location);
  Contents& contents = contents_of(*this);
  const std::lock_guard lock(contents.mutex);
  if (const std::optional<ir::NodeId> origin = checked(contents.run->take_fault())) {
    throw_failure(check_at(recording_of(contents.program), *origin, nullptr));
  }
}

}  // namespace braze
