#include "runtime/execute/executable.h"

#include <algorithm>
#include <limits>

#include "absl/container/fixed_array.h"
#include "absl/strings/str_cat.h"
#include "runtime/compile/kernel_loading.h"
#include "runtime/debug/describe.h"
#include "runtime/device/gpu.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

// Runs of up to these sizes keep their tables on the stack.
constexpr size_t kInlineBuffers = 512;
constexpr size_t kInlineWords = 1024;

constexpr int64_t kMaxBlocks = std::numeric_limits<int32_t>::max();

// From this many launches up, replaying them as one is faster than making each.
constexpr int64_t kLeastRepeatedLaunches = 3;

constinit std::atomic<uint64_t> executables_made = 0;

int64_t estimate_cost(const ir::Plan& plan, const ir::Step& step) {
  int64_t per_point = 0;
  for (const ir::NodeId node : step.nodes) per_point += ir::info(plan.graph[node].op).cost;
  per_point =
      (per_point + std::ssize(step.inputs) + std::ssize(step.outputs)) / std::ssize(step.parts);
  int64_t points = 0;
  for (const ir::Part& part : step.parts) points += part.group.domain.size();
  return std::min(points, int64_t{1} << 40) * std::clamp<int64_t>(per_point, 1, 1 << 20);
}

// An NVTX range, or with an empty label nothing.
class Range {
 public:
  explicit Range(const std::string& label) : is_open_(!label.empty()) {
    if (is_open_) [[unlikely]] {
      push_range(label);
    }
  }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range() {
    if (is_open_) pop_range();
  }

 private:
  bool is_open_;
};

}  // namespace

int32_t* CallFrame::fault(ir::NodeId node) const {
  return reinterpret_cast<int32_t*>(
      faults[std::ranges::find(plan.checks, node) - plan.checks.begin()]);
}

Executable::Executable(Backend& device, ir::Plan plan)
    : device_(device),
      plan_(std::move(plan)),
      actions_(plan_.steps.size()),
      first_scalar_entry_(kFirstBufferEntry + plan_.buffers.size()),
      first_fault_entry_(first_scalar_entry_ + plan_.graph.scalars.size()),
      serial_(++executables_made) {
  for (const ir::Step& step : plan_.steps) {
    only_launches_ &= step.kind == ir::Step::Kind::kKernel && !step.blocks_wait;
  }
  for (int output = 0; output < std::ssize(plan_.graph.outputs); ++output) {
    const int buffer = plan_.places[plan_.graph.outputs[output]].buffer;
    if (buffer >= 0 && plan_.buffers[buffer].parameter >= 0) passed_on_.push_back(output);
    outputs_.push_back({.buffer = buffer});
  }
  for (const ir::Buffer& buffer : plan_.buffers) {
    new_bytes_.push_back(buffer.parameter < 0 ? buffer.bytes : 0);
  }
  std::vector<int64_t> untaken = new_bytes_;
  for (auto output = outputs_.rbegin(); output != outputs_.rend(); ++output) {
    output->takes_handle = output->buffer >= 0 && std::exchange(untaken[output->buffer], 0) > 0;
  }
}

absl::StatusOr<std::shared_ptr<const Executable>> Executable::prepare(Backend& device,
                                                                      ir::Plan plan) {
  std::shared_ptr<Executable> executable(new Executable(device, std::move(plan)));
  executable->name_steps();
  BRAZE_RETURN_IF_ERROR(executable->load_kernels_and_calls());
  for (size_t i = 0; i < executable->actions_.size(); ++i) {
    ir::Step& step = executable->plan_.steps[i];
    if (step.kind != ir::Step::Kind::kKernel) continue;
    BRAZE_RETURN_IF_ERROR(executable->lay_out_launch(step, executable->actions_[i]));
    // These are most of a plan's size, and running needs none of them.
    step.kernel.reset();
    step.parts = std::vector<ir::Part>();
  }
  return executable;
}

// A label has the lines that first made the plan, which may later serve others too.
void Executable::name_steps() {
  for (size_t i = 0; i < actions_.size(); ++i) {
    actions_[i].name = runtime::step_name(plan_, plan_.steps[i]);
  }
  if (!tool_wants_ranges()) return;
  const auto label = [this](const std::string& name, absl::Span<const ir::NodeId> nodes) {
    const std::string lines = to_string(lines_of(plan_.graph, nodes, plan_.graph));
    return absl::StrCat(name, lines.empty() ? "" : " at ", lines);
  };
  label_ = label("plan", plan_.graph.outputs);
  for (size_t i = 0; i < actions_.size(); ++i) {
    actions_[i].label = label(actions_[i].name, step_nodes(plan_.steps[i]));
  }
}

absl::Status Executable::load_kernels_and_calls() {
  std::vector<const ir::Kernel*> kernels;
  kernels.reserve(plan_.steps.size());
  for (const ir::Step& step : plan_.steps) kernels.push_back(step.kernel.get());

  const auto prepare_calls = [this]() -> absl::Status {
    for (size_t i = 0; i < actions_.size(); ++i) {
      if (plan_.steps[i].kind != ir::Step::Kind::kLibrary) continue;
      BRAZE_ASSIGN_OR_RETURN(actions_[i].call, device_.prepare_call(plan_, plan_.steps[i]));
      workspace_bytes_ = std::max(workspace_bytes_, actions_[i].call->workspace_bytes());
      ++library_calls_;
    }
    return absl::OkStatus();
  };
  BRAZE_ASSIGN_OR_RETURN(std::vector<KernelHandle> loaded,
                         load_kernels(device_, kernels, prepare_calls));
  for (size_t i = 0; i < actions_.size(); ++i) actions_[i].launch.kernel = std::move(loaded[i]);
  return absl::OkStatus();
}

absl::Status Executable::lay_out_launch(const ir::Step& step, Action& action) {
  const ir::Kernel& kernel = *step.kernel;
  Launch& launch = action.launch;
  launch.threads = kernel.threads;
  launch.dynamic_shared_bytes = step.dynamic_shared_bytes;
  launch.header_words = kernel.batch / 2;
  launch.part_words = static_cast<int>(kernel.arguments.size());
  launch.cost = estimate_cost(plan_, step);
  launch.in_order = step.blocks_wait;
  launch.part_starts = {0};
  for (const ir::Part& part : step.parts)
    launch.part_starts.push_back(launch.blocks() + part.blocks);
  if (launch.blocks() > kMaxBlocks) {
    return absl::InvalidArgumentError(absl::StrCat("the work is too large: one kernel would need ",
                                                   launch.blocks(), " blocks, and the limit is ",
                                                   kMaxBlocks));
  }
  if (launch.blocks() > 0) ++launches_;

  const auto start_of = [&](int part) -> uint64_t {
    return part < std::ssize(step.parts) ? launch.part_starts[part] : kMaxBlocks;
  };
  for (int part = 0; part < kernel.batch; part += 2) {
    action.arguments.push_back({.addend = start_of(part) | start_of(part + 1) << 32});
  }
  for (const ir::Part& part : step.parts) {
    for (const ir::Binding& binding : part.bindings) {
      action.arguments.push_back(word_for(binding, step));
      uses_counters_ |= binding.kind == ir::Binding::Kind::kArrivalCounters;
    }
  }
  action.arguments.resize(launch.header_words + std::max(kernel.batch, 1) * launch.part_words);
  return absl::OkStatus();
}

Executable::Word Executable::word_for(const ir::Place& place) {
  if (place.buffer < 0) return {};
  return {.entry = kFirstBufferEntry + static_cast<size_t>(place.buffer),
          .addend = static_cast<uint64_t>(place.offset)};
}

Executable::Word Executable::word_for(const ir::Binding& binding, const ir::Step& step) const {
  using enum ir::Binding::Kind;
  switch (binding.kind) {
    case kLiteral:
      break;
    case kScalar:
      return {.entry = first_scalar_entry_ + binding.value};
    case kBuffer:
      return word_for(plan_.places[binding.value]);
    case kScratch:
      return word_for(
          {.buffer = step.scratch.buffer, .offset = step.scratch.offset + binding.value});
    case kArrivalCounters:
      return {.entry = kCountersEntry, .addend = binding.value * sizeof(uint32_t)};
    case kFault:
      return {.entry = first_fault_entry_ + binding.value};
  }
  return {.addend = static_cast<uint64_t>(binding.value)};
}

bool Executable::serves(absl::Span<const ir::Bits> scalars) const {
  return std::ranges::all_of(plan_.graph.guards,
                             [scalars](const ir::Guard& guard) { return guard.holds(scalars); });
}

bool Executable::repeats_as_one() const {
  return only_launches_ && launches_ >= kLeastRepeatedLaunches && plan_.target.is_gpu();
}

int64_t Executable::weight() const {
  constexpr int64_t kLeast = 64;
  constexpr int64_t kPerStep = 8;
  return kLeast + plan_.graph.size() + kPerStep * std::ssize(plan_.steps);
}

void Executable::start_table(uint64_t* table, absl::Span<const ir::Bits> scalars) const {
  table[kZeroEntry] = 0;
  table[kSerialEntry] = serial_;
  table[kCountersEntry] = 0;
  std::ranges::copy(scalars, table + first_scalar_entry_);
}

absl::Status Executable::run(absl::Span<const Buffer* const> parameters,
                             absl::Span<const ir::Bits> scalars, RunResult& result,
                             std::optional<StepRunner> one_at_a_time) const {
  absl::FixedArray<uint64_t, kInlineWords> table(table_size());
  start_table(table.data(), scalars);

  absl::FixedArray<Buffer, kInlineBuffers> allocated(plan_.buffers.size());
  const auto buffer = [&](size_t i) -> const Buffer& {
    const int parameter = plan_.buffers[i].parameter;
    return parameter < 0 ? allocated[i] : *parameters[parameter];
  };
  if (repeats_as_one()) device_.allocator().order_cached(new_bytes_);
  BRAZE_RETURN_IF_ERROR(device_.allocator().allocate(new_bytes_, allocated.data()));
  for (size_t i = 0; i < allocated.size(); ++i) {
    table[kFirstBufferEntry + i] = word_of(buffer(i).data());
  }
  Buffer workspace;
  if (workspace_bytes_ > 0) {
    BRAZE_ASSIGN_OR_RETURN(workspace, device_.allocate(workspace_bytes_));
  }
  table[kWorkspaceEntry] = word_of(workspace.data());

  for (const auto [place, takes_handle] : outputs_) {
    result.outputs.push_back(takes_handle ? std::move(allocated[place])
                             : place < 0  ? Buffer()
                                          : Buffer(buffer(place)));
  }
  // A result must not change or vanish with the application's memory.
  for (const int output : passed_on_) {
    if (!result.outputs[output].is_borrowed()) continue;
    const Buffer borrowed = result.outputs[output];
    BRAZE_ASSIGN_OR_RETURN(result.outputs[output], device_.allocate(borrowed.bytes()));
    BRAZE_RETURN_IF_ERROR(device_.copy(result.outputs[output], borrowed));
  }
  if (actions_.empty()) return absl::OkStatus();

  absl::FixedArray<std::shared_ptr<FaultFlag>> faults(plan_.checks.size());
  BRAZE_RETURN_IF_ERROR(device_.submit([&](Queue& queue) -> absl::Status {
    if (uses_counters_) table[kCountersEntry] = word_of(queue.arrival_counters());
    for (size_t i = 0; i < faults.size(); ++i) {
      BRAZE_ASSIGN_OR_RETURN(faults[i], queue.new_fault_flag());
      table[first_fault_entry_ + i] = word_of(faults[i]->address());
    }
    return one_at_a_time ? absl::OkStatus() : run_steps(queue, table.data());
  }));
  if (one_at_a_time) BRAZE_RETURN_IF_ERROR(run_each_step(*one_at_a_time, table.data()));

  if (faults.empty()) return absl::OkStatus();
  for (int output = 0; output < std::ssize(plan_.output_checks); ++output) {
    for (const int check : plan_.output_checks[output]) {
      if (faults[check]->state() == Fault::State::kClear) continue;
      result.checks.push_back({output, origin_of_check(check), faults[check]});
    }
  }
  return absl::OkStatus();
}

absl::Status Executable::run_steps(Queue& queue, const uint64_t* table) const {
  const Range range(label_);
  device_.count_run(launches_, library_calls_);
  if (repeats_as_one()) {
    return queue.repeat({table, table_size()}, [&](Launcher& launcher) {
      for (const Action& action : actions_) {
        const Range step(action.label);
        BRAZE_RETURN_IF_ERROR(launch(launcher, action, table));
      }
      return absl::OkStatus();
    });
  }
  for (size_t i = 0; i < actions_.size(); ++i) BRAZE_RETURN_IF_ERROR(run_step(queue, i, table));
  return absl::OkStatus();
}

absl::Status Executable::run_each_step(StepRunner runner, uint64_t* table) const {
  const Range range(label_);
  device_.count_run(launches_, library_calls_);
  for (size_t i = 0; i < actions_.size(); ++i) {
    BRAZE_RETURN_IF_ERROR(runner(i, [&](Queue& queue) {
      if (uses_counters_) table[kCountersEntry] = word_of(queue.arrival_counters());
      return run_step(queue, i, table);
    }));
  }
  return absl::OkStatus();
}

absl::Status Executable::run_step(Queue& queue, size_t number, const uint64_t* table) const {
  const Range range(actions_[number].label);
  const ir::Step& step = plan_.steps[number];
  if (step.blocks_wait && step.scratch_bytes > 0) {
    BRAZE_RETURN_IF_ERROR(queue.zero(word_for(step.scratch).address(table), step.scratch_bytes));
  }
  if (step.kind == ir::Step::Kind::kKernel) return launch(queue, actions_[number], table);
  if (step.kind == ir::Step::Kind::kLibrary) {
    return actions_[number].call->run(
        {.plan = plan_,
         .buffers = {table + kFirstBufferEntry, plan_.buffers.size()},
         .scalars = {table + first_scalar_entry_, plan_.graph.scalars.size()},
         .faults = {table + first_fault_entry_, plan_.checks.size()},
         .workspace = reinterpret_cast<std::byte*>(table[kWorkspaceEntry]),
         .stream = queue.stream()});
  }
  const std::byte* from = word_for(plan_.places[step.inputs[0]]).address(table);
  std::byte* to = word_for(plan_.places[step.outputs[0]]).address(table);
  if (from == to) return absl::OkStatus();
  return queue.copy(to, from, plan_.graph[step.inputs[0]].type.bytes());
}

absl::Status Executable::launch(Launcher& launcher, const Action& action, const uint64_t* table) {
  if (action.launch.blocks() == 0) return absl::OkStatus();
  absl::FixedArray<uint64_t, kInlineWords> words(action.arguments.size());
  std::ranges::transform(action.arguments, words.begin(),
                         [table](const Word& word) { return word.value(table); });
  return launcher.launch(action.launch, absl::MakeSpan(words));
}

}  // namespace braze::runtime
