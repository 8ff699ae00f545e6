#include "runtime/execute/executable.h"

#include <algorithm>

#include "absl/container/fixed_array.h"
#include "absl/strings/str_cat.h"
#include "codegen/kernels/helpers.h"
#include "ir/library/descriptor.h"
#include "ir/library/loop.h"
#include "ir/source_lines.h"
#include "ir/steps.h"
#include "runtime/compile/kernel_loading.h"
#include "runtime/debug/debug_run.h"
#include "runtime/distributed/world.h"
#include "runtime/execute/exchanges.h"
#include "runtime/execute/prepared_loop.h"
#include "runtime/execute/submitting_launcher.h"
#include "support/status.h"
#include "support/unreachable.h"

namespace braze::runtime {
namespace {

// From this many launches up, replaying them as one is faster than making each.
constexpr int64_t kLeastRepeatedLaunches = 3;

// A launch with up to this many argument words keeps them on the stack.
constexpr size_t kInlineArguments = 1024;

int64_t estimate_cost(const ir::Plan& plan, const ir::Step& step) {
  if (step.loop_kernel != nullptr) return step.loop_kernel->cost;
  if (step.parts.empty()) {
    // On a CPU only a solver has no parts.
    constexpr int64_t kSolverCost = 32;
    return step.inputs.empty() ? 0 : plan.graph[step.inputs[0]].type.size() * kSolverCost;
  }
  const ir::Schedule& schedule = step.parts[0].schedule;
  if (step.parts.size() == 1 && schedule.blocks_in_turn == schedule.blocks()) return 0;
  int64_t per_point = 0;
  for (const ir::NodeId node : step.nodes) per_point += ir::info(plan.graph[node].op).cost;
  per_point =
      (per_point + std::ssize(step.inputs) + std::ssize(step.outputs)) / std::ssize(step.parts);
  if (schedule.is_contraction()) per_point += schedule.inner.extent;
  int64_t points = 0;
  for (const ir::Part& part : step.parts) points += part.group.domain.size();
  return std::min(points, int64_t{1} << 40) * std::clamp<int64_t>(per_point, 1, 1 << 20);
}

absl::Status clear_for_launches(Launcher& launcher, const ir::Plan& plan, const ir::Step& step,
                                Table table) {
  if (step.blocks_wait && step.scratch_bytes > 0) {
    BRAZE_RETURN_IF_ERROR(
        launcher.zero(address_in(table, word_at(step.scratch)), step.scratch_bytes));
  }
  if (!step.clears_outputs) return absl::OkStatus();
  for (const ir::NodeId output : step.outputs) {
    const int64_t bytes = plan.graph[output].type.bytes();
    if (bytes > 0)
      BRAZE_RETURN_IF_ERROR(launcher.zero(address_in(table, word_at(plan.places[output])), bytes));
  }
  return absl::OkStatus();
}

absl::Status make_copies(Queue& queue, const Frame& frame) {
  for (const auto& [to, from] : frame.copies()) {
    BRAZE_RETURN_IF_ERROR(queue.copy(to.data(), from.data(), to.bytes()));
  }
  return absl::OkStatus();
}

}  // namespace

Executable::Executable(Device& device, ir::Plan plan, CompileOptions options)
    : device_(device),
      plan_(std::move(plan)),
      options_(options),
      layout_(plan_),
      actions_(plan_.steps.size()),
      range_tool_(attached_range_tool()) {
  for (const ir::NodeId output : plan_.graph.outputs)
    outputs_.push_back({.buffer = plan_.places[output].buffer});
  std::vector<int64_t> untaken = layout_.new_bytes;
  for (auto output = outputs_.rbegin(); output != outputs_.rend(); ++output) {
    output->takes_handle = output->buffer >= 0 && std::exchange(untaken[output->buffer], 0) > 0;
  }
}

Executable::~Executable() = default;

absl::StatusOr<ExecutableHandle> Executable::prepare(Device& device, ir::Plan plan,
                                                     CompileOptions options) {
  std::shared_ptr<Executable> executable(new Executable(device, std::move(plan), options));
  executable->name_steps();
  BRAZE_RETURN_IF_ERROR(executable->prepare_steps());
  // These are most of a plan's size, and running needs none of them.
  for (ir::Step& step : executable->plan_.steps) {
    step.launches = std::vector<ir::Launch>();
    step.parts = std::vector<ir::Part>();
  }
  return executable;
}

// A label has the lines that first made the plan, which may later serve others too.
void Executable::name_steps() {
  for (size_t i = 0; i < actions_.size(); ++i)
    actions_[i].name = ir::step_name(plan_, plan_.steps[i]);
  if (range_tool_ == nullptr) return;
  const auto label = [this](const std::string& name, absl::Span<const ir::NodeId> nodes) {
    const std::string lines = ir::to_string(ir::lines_of(plan_.graph, nodes, plan_.graph));
    return absl::StrCat(name, lines.empty() ? "" : " at ", lines);
  };
  label_ = label("plan", plan_.graph.outputs);
  for (size_t i = 0; i < actions_.size(); ++i) {
    actions_[i].label = label(actions_[i].name, ir::step_nodes(plan_.steps[i]));
  }
}

absl::Status Executable::prepare_loop(size_t step) {
  Action& action = actions_[step];
  const ir::NodeId node = plan_.steps[step].nodes[0];
  BRAZE_ASSIGN_OR_RETURN(const ExecutableHandle body,
                         prepare(device_, ir::loop_of(plan_, node).body, options_));
  const bool has_condition =
      plan_.graph[node].op == ir::Op::kWhile || ir::is_branch(plan_.graph, plan_.graph[node]);
  BRAZE_ASSIGN_OR_RETURN(const bool records, has_condition ? device_.records_conditions() : false);
  action.loop = std::make_unique<PreparedLoop>(plan_, plan_.steps[step], body, records);
  layout_.workspace_bytes = std::max(layout_.workspace_bytes, body->layout_.workspace_bytes);
  layout_.uses_counters |= body->layout_.uses_counters;
  groups_.insert(body->groups_.begin(), body->groups_.end());
  calls_libraries_ |= body->calls_libraries_;
  if (body->uncapturable_ != nullptr) uncapturable_ = body->uncapturable_;
  if (action.loop->asks_device()) uncapturable_ = &action.name;

  return absl::OkStatus();
}

absl::Status Executable::prepare_calls() {
  for (size_t i = 0; i < actions_.size(); ++i) {
    if (plan_.steps[i].kind != ir::Step::Kind::kLibrary) continue;
    const CallSetup setup{device_, plan_, plan_.steps[i], options_};
    PreparedCall call = device_.prepare_call(setup);
    if (!call.ok()) {
      absl::Status failure = call.status();
      if (const auto kind = ir::descriptor(setup.first_node().op).optional_call)
        blame(*kind, failure);
      return failure;
    }
    actions_[i].call = *std::move(call);
    layout_.workspace_bytes =
        std::max(layout_.workspace_bytes, actions_[i].call->workspace_bytes());
    ++library_calls_;
    calls_libraries_ = true;
    if (!actions_[i].call->can_be_captured()) uncapturable_ = &actions_[i].name;
  }
  return absl::OkStatus();
}

void Executable::prepare_exchanges() {
  for (size_t i = 0; i < actions_.size(); ++i) {
    const ir::Step& step = plan_.steps[i];
    if (step.kind != ir::Step::Kind::kExchange) continue;
    actions_[i].exchange = std::make_unique<PreparedExchange>(plan_, step);
    groups_.insert(actions_[i].exchange->group());
    uncapturable_ = &actions_[i].name;
  }
  for (size_t i = 0; !groups_.empty() && i < actions_.size(); ++i) {
    actions_[i].can_fault = std::ranges::any_of(plan_.steps[i].nodes, [this](ir::NodeId id) {
      return std::ranges::binary_search(plan_.checks, id);
    });
  }
}

absl::Status Executable::prepare_steps() {
  std::vector<const ir::Kernel*> kernels;
  for (const ir::Step& step : plan_.steps) {
    for (const ir::Launch& planned : step.launches) kernels.push_back(planned.kernel.get());
  }
  BRAZE_ASSIGN_OR_RETURN(
      std::vector<KernelHandle> loaded,
      load_kernels(device_, kernels, options_, [this] { return prepare_calls(); }));
  auto next = loaded.begin();
  for (size_t step = 0; step < plan_.steps.size(); ++step) {
    for (const ir::Launch& planned : plan_.steps[step].launches) {
      BRAZE_RETURN_IF_ERROR(add_launch(step, planned, std::move(*next++)));
    }
    if (plan_.steps[step].kind == ir::Step::Kind::kLoop) BRAZE_RETURN_IF_ERROR(prepare_loop(step));
  }
  prepare_exchanges();
  return device_.records_launches() && groups_.empty() ? prepare_recording() : absl::OkStatus();
}

absl::Status Executable::prepare_recording() {
  can_be_recorded_ = std::ranges::all_of(actions_, [](const Action& action) {
    return (action.call == nullptr || action.call->can_be_captured()) &&
           (action.loop == nullptr || action.loop->can_be_recorded());
  });
  const bool has_loop =
      std::ranges::any_of(actions_, [](const Action& action) { return action.loop != nullptr; });
  const int64_t saved = launches_ + library_calls_ - (plan_.checks.empty() ? 0 : 1);
  repeats_as_one_ = can_be_recorded_ && (saved >= kLeastRepeatedLaunches || has_loop);
  if ((repeats_as_one_ || has_loop) && !plan_.checks.empty() &&
      plan_.checks.size() <= Queue::kStandInFlags) {
    BRAZE_ASSIGN_OR_RETURN(
        relay_, HelperKernel::load(device_, codegen::relay_faults_kernel(), {}, Counted::kNo));
  }
  return absl::OkStatus();
}

absl::Status Executable::add_launch(size_t step_number, const ir::Launch& planned,
                                    KernelHandle kernel) {
  const ir::Step& step = plan_.steps[step_number];
  Launch launch(*planned.kernel, std::move(kernel));
  launch.dynamic_shared_bytes = planned.dynamic_shared_bytes;
  launch.cost = estimate_cost(plan_, step);
  launch.in_order = step.blocks_wait;
  for (const ir::Launch::Part& part : planned.parts) launch.add_part(part.blocks);
  for (const ir::Part& part : step.parts) {
    if (part.schedule.blocks_in_turn > 0) launch.in_turn.push_back(part.schedule.blocks_in_turn);
  }
  if (launch.blocks() == 0) return absl::OkStatus();
  if (planned.axes) {
    launch.grid = planned.axes->grid;
    launch.block = planned.axes->block;
  }
  if (launch.grid[0] > Launch::kMaxBlocks) {
    return absl::InvalidArgumentError(absl::StrCat("the work is too large: one kernel would need ",
                                                   launch.grid[0], " blocks, and the limit is ",
                                                   Launch::kMaxBlocks));
  }
  std::vector<FrameWord> arguments =
      launch.lay_out<FrameWord>(*planned.kernel, [&](int part, int number) {
        const ir::Binding& binding = planned.parts[part].bindings[number];
        layout_.uses_counters |= binding.kind == ir::Binding::Kind::kArrivalCounters;
        return word_for(binding, step);
      });
  actions_[step_number].launches.push_back({std::move(launch), std::move(arguments)});
  ++launches_;
  return absl::OkStatus();
}

FrameWord Executable::word_for(const ir::Binding& binding, const ir::Step& step) const {
  using enum ir::Binding::Kind;
  const auto value = static_cast<uint64_t>(binding.value);
  switch (binding.kind) {
    case kLiteral:
      return {.addend = value};
    case kScalar:
      return {.entry = layout_.first_scalar_entry + value};
    case kBuffer:
      return word_at(plan_.places[value]);
    case kScratch:
      return word_at(step.scratch, binding.value);
    case kArrivalCounters:
      return {.addend = value * sizeof(uint32_t), .entry = FrameLayout::kCountersEntry};
    case kFault:
      return {.entry = layout_.first_fault_entry + value};
  }
  support::unreachable();
}

bool Executable::serves(absl::Span<const ir::Bits> scalars) const {
  return std::ranges::all_of(plan_.graph.guards,
                             [scalars](const ir::Guard& guard) { return guard.holds(scalars); });
}

int64_t Executable::weight() const {
  constexpr int64_t kLeast = 64;
  constexpr int64_t kPerStep = 8;
  int64_t weight = kLeast + plan_.graph.size() + kPerStep * std::ssize(plan_.steps) +
                   std::ssize(plan_.graph.guards);
  for (const Action& action : actions_)
    weight += action.loop == nullptr ? 0 : 2 * action.loop->body().weight();
  return weight;
}

Check Executable::check(int check, const Computation& computation,
                        std::shared_ptr<const Fault> fault) const {
  const auto [node, lines] = ir::checked_node(plan_, check);
  return {.fault = std::move(fault),
          .meaning = ir::fault_text(*node),
          .line = lines == nullptr ? computation.line(node->origin)
                                   : ir::line_of(*lines, node->origin)};
}

absl::Status Executable::allocate(Frame& frame, Values& outputs) const {
  if (repeats_as_one_ || !plan_.loops.empty()) device_.allocator().order_cached(layout_.new_bytes);
  BRAZE_RETURN_IF_ERROR(frame.allocate(device_));
  for (const auto [number, takes_handle] : outputs_) {
    Buffer& buffer = outputs.emplace_back().buffer;
    if (takes_handle) {
      buffer = frame.take(number);
    } else if (number >= 0 && frame.buffer(number).is_borrowed()) {
      // A result must not change or vanish with the application's memory.
      BRAZE_ASSIGN_OR_RETURN(buffer, device_.allocate(frame.buffer(number).bytes()));
      frame.copy_after_steps(buffer, frame.buffer(number));
    } else if (number >= 0) {
      buffer = frame.buffer(number);
    }
  }
  return absl::OkStatus();
}

absl::Status Executable::run(Frame& frame, std::optional<StepRunner> one_at_a_time) const {
  if (groups_.empty()) [[likely]]
    return run(frame, one_at_a_time, nullptr);
  BRAZE_RETURN_IF_ERROR(World::get().status());  // which may open the device
  Exchanges exchanges(*this, frame);
  const absl::Status status = run(frame, one_at_a_time, &exchanges);
  return status.ok() ? status : exchanges.abandon(status);
}

absl::Status Executable::run(Frame& frame, std::optional<StepRunner> one_at_a_time,
                             Exchanges* exchanges) const {
  if (actions_.empty() && frame.copies().empty()) return absl::OkStatus();
  if (uncapturable_ != nullptr && device_.is_being_captured()) {
    return absl::FailedPreconditionError(
        absl::StrCat("this ", *uncapturable_,
                     " waits for the device, so it cannot be captured into a CUDA graph"));
  }
  const Range range(range_tool_, label_);
  device_.count_run(launches_, library_calls_);
  if (one_at_a_time) {
    SubmittingLauncher launcher(device_);
    BRAZE_RETURN_IF_ERROR(device_.submit([&](Queue& queue) { return frame.enter(queue); }));
    BRAZE_RETURN_IF_ERROR(run_steps({launcher, nullptr, one_at_a_time, exchanges}, frame.table()));
  }
  const auto the_rest = [&](Queue& queue) {
    BRAZE_RETURN_IF_ERROR(frame.enter(queue));
    if (!one_at_a_time) {
      BRAZE_RETURN_IF_ERROR(relay_ && !frame.is_kept()
                                ? run_with_stand_ins(queue, frame.table())
                                : run_steps({queue, &queue, {}, exchanges}, frame.table()));
    }
    return make_copies(queue, frame);
  };
  return frame.is_kept() ? device_.submit_capturable(the_rest) : device_.submit(the_rest);
}

absl::Status Executable::run_with_stand_ins(Queue& queue, Table table) const {
  absl::FixedArray<uint64_t, kInlineArguments> own(table.begin(), table.end());
  const Table flags = table.subspan(layout_.first_fault_entry);
  const int32_t* stand_ins = queue.stand_in_flags();
  for (size_t i = 0; i < flags.size(); ++i)
    own[layout_.first_fault_entry + i] = word_of(stand_ins + i);
  absl::Status status = run_steps({queue, &queue}, own);
  const size_t batch = relay_->kernel().batch;
  for (size_t first = 0; first < flags.size(); first += batch) {
    const Table part = flags.subspan(first, batch);
    status.Update(relay_->launch(queue, std::ssize(part), 1, [&](int flag, int argument) {
      return argument == 0 ? part[flag] : word_of(stand_ins + first);
    }));
  }
  return status;
}

absl::Status Executable::run_steps(const Turn& turn, Table table) const {
  if (!repeats_as_one_ || !turn.may_record()) return run_each_step(turn, table);
  return turn.queue->repeat(table, Record::kOnceFrequent, [&](Launcher& launcher) {
    return run_each_step(turn.repeated_by(launcher), table);
  });
}

absl::Status Executable::run_each_step(const Turn& turn, Table table) const {
  for (size_t i = 0; i < actions_.size(); ++i) {
    const bool is_alone = turn.one_at_a_time && actions_[i].loop == nullptr;
    BRAZE_RETURN_IF_ERROR(is_alone ? run_alone(turn, i, table) : run_step(turn, i, table));
    if (actions_[i].can_fault) turn.exchanges->note_checks();
  }
  return absl::OkStatus();
}

// Each turn at the queue may have counters of its own. An exchange waits at once, so that its time
// is its own.
absl::Status Executable::run_alone(const Turn& turn, size_t number, Table table) const {
  if (plan_.steps[number].kind == ir::Step::Kind::kWait) return absl::OkStatus();
  std::vector<uint64_t> own(table.begin(), table.end());
  return (*turn.one_at_a_time)(this, number, [&](Queue& queue) {
    if (layout_.uses_counters) own[FrameLayout::kCountersEntry] = word_of(queue.arrival_counters());
    BRAZE_RETURN_IF_ERROR(run_step({queue, &queue, {}, turn.exchanges}, number, own));
    return actions_[number].exchange == nullptr ? absl::OkStatus()
                                                : turn.exchanges->wait(queue, *this);
  });
}

absl::Status Executable::run_step(const Turn& turn, size_t number, Table table) const {
  const Action& action = actions_[number];
  const Range range(range_tool_, action.label);
  const ir::Step& step = plan_.steps[number];
  if (turn.exchanges != nullptr && step.kind != ir::Step::Kind::kWait)
    turn.exchanges->before_other_work();
  switch (step.kind) {
    case ir::Step::Kind::kKernel:
      if (step.blocks_wait || step.clears_outputs)
        BRAZE_RETURN_IF_ERROR(clear_for_launches(turn.launcher, plan_, step, table));
      return launch(turn.launcher, action, table);
    case ir::Step::Kind::kLibrary:
      return turn.launcher.call(
          [&](Queue& queue) { return call_library(queue, *action.call, table); });
    case ir::Step::Kind::kCopy: {
      const std::byte* from = address_in(table, word_at(plan_.places[step.inputs[0]]));
      std::byte* to = address_in(table, word_at(plan_.places[step.outputs[0]]));
      return from == to ? absl::OkStatus()
                        : turn.launcher.copy(to, from, plan_.graph[step.inputs[0]].type.bytes());
    }
    case ir::Step::Kind::kLoop:
      return action.loop->run(turn, layout_, table);
    case ir::Step::Kind::kExchange:
      return turn.exchanges->start(*turn.queue, *this, *action.exchange, table);
    case ir::Step::Kind::kWait:
      return turn.exchanges->wait(*turn.queue, *this);
  }
  support::unreachable();
}

absl::Status Executable::call_library(Queue& queue, const LibraryCall& call, Table table) const {
  return call.run({.plan = plan_,
                   .buffers = table.subspan(FrameLayout::kFirstBufferEntry, plan_.buffers.size()),
                   .scalars = table.subspan(layout_.first_scalar_entry, plan_.graph.scalars.size()),
                   .faults = table.subspan(layout_.first_fault_entry),
                   .workspace = address_in(table, {.entry = FrameLayout::kWorkspaceEntry}),
                   .queue = queue});
}

absl::Status Executable::launch(Launcher& launcher, const Action& action, Table table) {
  for (const auto& [launch, arguments] : action.launches) {
    absl::FixedArray<uint64_t, kInlineArguments> words(arguments.size());
    uint64_t* next = words.data();

    for (const auto [addend, entry] : arguments) *next++ = table[entry] + addend;
    BRAZE_RETURN_IF_ERROR(launcher.launch(launch, absl::MakeSpan(words)));
  }
  return absl::OkStatus();
}

}  // namespace braze::runtime
