#include "frontend/program/replay.h"

#include <algorithm>

#include "absl/container/fixed_array.h"
#include "frontend/device/devices.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/node.h"
#include "frontend/trace/walk.h"

namespace braze::frontend {
namespace {

// Each pattern of inputs that are given up has a plan of its own.
constexpr int64_t kPlanCapacity = int64_t{1} << 20;
constexpr size_t kInlineParameters = 256;

// The parameters of one run.
class Arguments {
 public:
  explicit Arguments(size_t count) : words(count), buffers(count) {}

  // False if some input is still pending.
  bool gather(const Tensors& inputs, const Tensors& constants, bool may_donate) {
    size_t next = 0;
    const TraceLock lock;
    for (const Tensors* list : {&inputs, &constants}) {
      for (const Tensor& tensor : *list) {
        const Node& node = *Access::pointer(tensor);
        if (!node.is_stored()) return false;
        const bool donated = may_donate && list == &inputs &&
                             node.references.load(std::memory_order_acquire) == 1 &&
                             node.buffer.solely_owned();
        has_checks |= node.checks != nullptr;
        buffers[next] = &node.buffer;
        words[next++] = parameter_word(node.buffer.alignment(), donated);
      }
    }
    return true;
  }

  absl::FixedArray<uint64_t, kInlineParameters> words;
  absl::FixedArray<const runtime::Buffer*, kInlineParameters> buffers;
  bool has_checks = false;
};

}  // namespace

ir::Graph graph_for(const Recording& recording, absl::Span<const uint64_t> words,
                    absl::Span<const ir::Bits> scalars) {
  ir::Graph graph = recording.graph;
  graph.scalars.assign(scalars.begin(), scalars.end());
  for (int64_t number = 0; number < recording.parameter_count(); ++number) {
    const auto word = static_cast<int64_t>(words[number]);
    graph.nodes[number].attributes = {number, word / 2, word % 2};
  }
  return graph;
}

Check check_at(const Recording& recording, ir::NodeId origin,
               std::shared_ptr<const runtime::Fault> fault) {
  return {.fault = std::move(fault),
          .op = recording.graph[origin].op,
          .name = recording.names[origin],
          .line = recording.graph.lines[origin]};
}

Replayer::Replayer(Recording recording) : recording_(std::move(recording)) {
  const auto form_of = [this](ir::NodeId id) {
    const ir::Type& type = recording_.graph[id].type;
    return Form{from_ir(type.dtype), make_shape(type.shape)};
  };
  for (ir::NodeId id = 0; id < recording_.input_count; ++id) input_forms_.push_back(form_of(id));
  for (const ir::NodeId id : recording_.graph.outputs) output_forms_.push_back(form_of(id));
}

Replayer::Resident::Resident(Device home) : device(home), plans(kPlanCapacity) {}

Replayer::Resident& Replayer::resident_on(Device device) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(residents_, device, &Resident::device);
  return found == residents_.end() ? residents_.emplace_back(device) : *found;
}

const Tensors& Replayer::constants_of(Resident& resident) const {
  if (resident.placed.load(std::memory_order_acquire)) return resident.constants;
  evaluate(recording_.constants);
  const std::lock_guard lock(resident.placing);
  if (resident.placed) return resident.constants;
  Tensors constants;
  for (const Tensor& constant : recording_.constants) {
    constants.push_back(constant.to(resident.device));
  }
  resident.constants = std::move(constants);
  resident.placed = true;
  return resident.constants;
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
  const Tensors& constants = constants_of(resident_on(device));
  inputs.insert(inputs.end(), constants.begin(), constants.end());
  return inputs;
}

void Replayer::prepare() {
  const std::vector<uint64_t> words(recording_.parameter_count(),
                                    parameter_word(ir::kMaxAlignment, false));
  const std::vector<ir::Bits>& scalars = recording_.graph.scalars;
  checked(runtime::find_executable(
      open(recording_.device),
      {.key = words, .scalars = scalars, .plans = &resident_on(recording_.device).plans},
      [&] { return graph_for(recording_, words, scalars); }));
}

std::vector<Checks> Replayer::inherited_checks(const Tensors& inputs,
                                               const Tensors& constants) const {
  const ir::Graph& graph = recording_.graph;
  std::vector<Checks> by_node;
  for (const Tensors* list : {&inputs, &constants}) {
    for (const Tensor& parameter : *list) by_node.push_back(unsettled(stored(parameter).checks));
  }
  for (ir::NodeId id = recording_.parameter_count(); id < graph.size(); ++id) {
    Checks checks;
    for (const ir::NodeId operand : graph[id].operands) checks = joined(checks, by_node[operand]);
    by_node.push_back(std::move(checks));
  }
  std::vector<Checks> by_output;
  by_output.reserve(graph.outputs.size());
  for (const ir::NodeId output : graph.outputs) by_output.push_back(by_node[output]);
  return by_output;
}

Tensors Replayer::run(const Tensors& inputs, Inputs ownership) {
  const Device device = check_inputs(inputs);
  const auto is_tracer = [](const Tensor& input) { return node_of(input).is_tracer; };
  if (TracedDraws::active() || std::ranges::any_of(inputs, is_tracer)) {
    return retrace(recording_, parameters(inputs, device), device);
  }
  Resident& resident = resident_on(device);
  const Tensors& constants = constants_of(resident);
  Arguments arguments(recording_.parameter_count());
  while (!arguments.gather(inputs, constants, ownership == Inputs::kGivenUp)) evaluate(inputs);
  std::vector<Checks> checks;
  if (arguments.has_checks) checks = inherited_checks(inputs, constants);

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
  runtime::RunResult result;
  result.outputs.reserve(graph.outputs.size());
  check(runtime::run(
      open(device),
      {.key = arguments.words,
       .parameters = arguments.buffers,
       .scalars = scalars,
       .plans = &resident.plans},
      [&] { return graph_for(recording_, arguments.words, scalars); }, result));

  if (!result.checks.empty()) checks.resize(graph.outputs.size());
  for (runtime::OutputCheck& made : result.checks) {
    checks[made.output] =
        joined(checks[made.output], check_at(recording_, made.origin, std::move(made.fault)));
  }
  Tensors outputs;
  outputs.reserve(graph.outputs.size());
  const int64_t memory_limit = open(device).memory_limit();
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    outputs.push_back(stored_tensor(
        {std::move(result.outputs[i]), checks.empty() ? nullptr : std::move(checks[i])},
        output_forms_[i].dtype, output_forms_[i].shape, device, memory_limit));
  }
  return outputs;
}

}  // namespace braze::frontend
