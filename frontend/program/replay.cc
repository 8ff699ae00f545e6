#include "frontend/program/replay.h"

#include <algorithm>

#include "absl/container/fixed_array.h"
#include "frontend/device/devices.h"
#include "frontend/device/host_memory.h"
#include "frontend/trace/effects.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/node.h"
#include "frontend/trace/reuse.h"
#include "frontend/trace/walk.h"
#include "runtime/execute/run.h"
#include "support/fork_gate.h"

namespace braze::frontend {
namespace {

// Each pattern of donated inputs has a plan of its own.
constexpr int64_t kPlanCapacity = int64_t{1} << 20;
constexpr size_t kInlineParameters = 256;

bool is_tracer(const Tensor& tensor) { return node_of(tensor).is_tracer(); }

// False if some input is still pending.
bool gather_arguments(const Tensors& inputs, const Tensors& captures, bool may_donate,
                      runtime::Argument* next) {
  const TraceLock lock;
  for (const Tensor& input : inputs) {
    Node& node = *Access::pointer(input);
    if (!node.is_stored()) return false;
    if (node.predicted) note_right_prediction(node);
    *next++ = {.value = &node.value,
               .donated = may_donate &&
                          node.references.load(std::memory_order_acquire) == Node::kHandle &&
                          node.value.buffer.solely_owned()};
  }
  for (const Tensor& capture : captures) *next++ = {.value = &Access::pointer(capture)->value};
  return true;
}

}  // namespace

Replayer::Replayer(Recording recording)
    : recording_(std::move(recording)),
      computation_(recording_.graph),
      captures_tracers_(std::ranges::any_of(recording_.captures, is_tracer)) {
  const auto form_of = [this](ir::NodeId id) {
    const ir::Type& type = recording_.graph[id].type;
    return Form{from_ir(type.dtype), make_shape(type.shape)};
  };
  for (ir::NodeId id = 0; id < recording_.input_count; ++id) input_forms_.push_back(form_of(id));
  for (const ir::NodeId id : recording_.graph.outputs) output_forms_.push_back(form_of(id));
}

Replayer::Resident::Resident(Device home) : device(home), plans(kPlanCapacity) {}

Replayer::Resident& Replayer::resident_on(Device device) {
  Resident* latest = latest_.load(std::memory_order_acquire);
  if (latest != nullptr && latest->device == device) return *latest;
  const support::Lock lock(mutex_);
  const auto found = std::ranges::find(residents_, device, &Resident::device);
  latest = found == residents_.end() ? &residents_.emplace_back(device) : &*found;
  latest_.store(latest, std::memory_order_release);
  return *latest;
}

const Tensors& Replayer::captures_of(Resident& resident) const {
  if (resident.placed.load(std::memory_order_acquire)) return resident.captures;
  evaluate(recording_.captures);
  const support::Lock lock(resident.placing);
  if (resident.placed) return resident.captures;
  Tensors captures;
  for (const Tensor& capture : recording_.captures) {
    captures.push_back(capture.to(resident.device));
  }
  resident.captures = std::move(captures);
  resident.placed = true;
  return resident.captures;
}

Device Replayer::check_inputs(const Tensors& inputs) const {
  if (std::ssize(inputs) != recording_.input_count) {
    fail("the program takes ", recording_.input_count,
         recording_.input_count == 1 ? " input" : " inputs", ", not ", inputs.size());
  }
  if (inputs.empty()) return recording_.device;
  const Device device = node_of(inputs[0]).device;
  for (int number = 0; number < recording_.input_count; ++number) {
    const Node& node = node_of(inputs[number]);
    if (node.dtype != input_forms_[number].dtype || node.shape != input_forms_[number].shape) {
      fail("input ", number, " is ", describe(inputs[number]),
           ", but the program was compiled for ", ir::to_string(recording_.graph[number].type));
    }
    if (node.device != device) check_same_device(inputs[0], inputs[number]);
  }
  return device;
}

Tensors Replayer::parameters(Tensors inputs, Device device) {
  for (const Tensor& capture : recording_.captures) {
    if (is_tracer(capture) && !TraceScope::is_open(node_of(capture).trace)) {
      fail("the program has captured an input of a function that compile() has finished tracing");
    }
  }
  // An enclosing function decides for itself which of them to compute once.
  const bool stays_pending =
      captures_tracers_ || (TraceScope::is_any_open() && device == recording_.device);
  const Tensors& captures = stays_pending ? recording_.captures : captures_of(resident_on(device));
  inputs.insert(inputs.end(), captures.begin(), captures.end());
  if (captures_tracers_) check_same_device(inputs.front(), inputs.back());
  return inputs;
}

void Replayer::prepare() {
  if (captures_tracers_) return;
  const runtime::Value aligned;
  const std::vector<runtime::Argument> arguments(recording_.parameter_count(), {.value = &aligned});
  checked(or_exhausted([&] {
    return runtime::find_executable(
        open(recording_.device),
        {computation_, arguments, recording_.graph.scalars, &plans(recording_.device)});
  }));
}

// An evaluation can release what pending work keeps alive, and can take several plans.
Tensors Replayer::run_in_parts(const Tensors& parameters, absl::Span<const ir::Bits> scalars,
                               Device device) const {
  Recording drawn = recording_;
  drawn.graph.scalars.assign(scalars.begin(), scalars.end());
  drawn.draws.clear();
  Tensors outputs = retrace(drawn, parameters, device);
  for (Tensor& output : outputs) {
    // A result must not change with the application's memory.
    if (std::ranges::count(parameters, Access::pointer(output), Access::pointer) == 0) continue;
    output = trace(ir::Op::kReshape, output.dtype(), output.shape(), {output});
  }
  evaluate(outputs);
  return outputs;
}

Tensors Replayer::run(const Tensors& inputs, Inputs ownership) {
  std::optional<Attendance> attendance;
  if (has_effects_) attendance.emplace();
  const Device device = check_inputs(inputs);

  if (TraceScope::is_any_open() || captures_tracers_ || std::ranges::any_of(inputs, is_tracer)) {
    return retrace(recording_, parameters(inputs, device), device);
  }
  Resident& resident = resident_on(device);
  const Tensors& captures = captures_of(resident);
  absl::FixedArray<runtime::Argument, kInlineParameters> arguments(recording_.parameter_count());
  while (!gather_arguments(inputs, captures, ownership == Inputs::kDonated, arguments.data()))
    evaluate(inputs);

  const ir::Graph& graph = recording_.graph;
  absl::Span<const ir::Bits> scalars = graph.scalars;
  std::vector<ir::Bits> advanced;
  if (!recording_.draws.empty()) {
    advanced = graph.scalars;
    for (const Recording::Draws& draws : recording_.draws) {
      advanced[draws.slot] = draws.counter->fetch_add(draws.count);
    }
    scalars = advanced;
  }
  runtime::Device& home = open(device);
  runtime::Values values;
  values.reserve(graph.outputs.size());
  const absl::Status status = or_exhausted([&] {
    return runtime::run(home, {computation_, arguments, scalars, &resident.plans}, values);
  });
  if (!status.ok()) [[unlikely]] {
    if (!absl::IsResourceExhausted(status)) check(status);
    values.clear();
    return run_in_parts(parameters(inputs, device), scalars, device);
  }

  Tensors outputs;
  outputs.reserve(values.size());
  const int64_t memory_limit = home.memory_limit();
  for (size_t i = 0; i < values.size(); ++i) {
    outputs.push_back(stored_tensor(std::move(values[i]), output_forms_[i].dtype,
                                    output_forms_[i].shape, device, memory_limit));
  }
  return outputs;
}

}  // namespace braze::frontend
