#include "runtime/execute/bound_run.h"

#include <algorithm>

#include "runtime/debug/debug_run.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

Values values_of(absl::Span<const Argument> arguments) {
  Values values;
  values.reserve(arguments.size());
  for (const Argument& argument : arguments) values.push_back(*argument.value);
  return values;
}

}  // namespace

BoundRun::BoundRun(ExecutableHandle executable, const Request& request,
                   std::vector<Buffer> destinations)
    : executable_(std::move(executable)),
      values_(values_of(request.arguments)),
      arguments_(kept_arguments(values_)),
      scalars_(request.scalars.begin(), request.scalars.end()),
      request_{request.computation, arguments_, scalars_, request.plans},
      destinations_(std::move(destinations)),
      frame_(executable_->layout(), request_) {}

absl::StatusOr<std::unique_ptr<BoundRun>> BoundRun::bind(Device& device, const Request& request,
                                                         std::vector<Buffer> destinations) {
  BRAZE_ASSIGN_OR_RETURN(ExecutableHandle executable, find_executable(device, request));
  std::unique_ptr<BoundRun> bound(
      new BoundRun(std::move(executable), request, std::move(destinations)));
  BRAZE_RETURN_IF_ERROR(bound->place_buffers());
  BRAZE_RETURN_IF_ERROR(bound->frame_.keep(device));
  return bound;
}

// The device reuses a fault flag once the first run that had it has finished. A later run of this
// frame could still write to it, so wait for them all.
BoundRun::~BoundRun() {
  if (!frame_.faults().empty()) executable_->device().synchronize().IgnoreError();
}

bool BoundRun::can_compute_in(const Buffer& destination, int buffer) const {
  const ir::Plan& plan = executable_->plan();
  const uint64_t alignment =
      executable_->calls_libraries() ? plan.target.libraries.operand_alignment : 1;
  return plan.buffers[buffer].parameter < 0 && destination.alignment() == ir::kMaxAlignment &&
         plan.buffers[buffer].bytes <= destination.bytes() &&
         word_of(destination.data()) % alignment == 0 &&
         std::ranges::none_of(
             values_, [&](const Value& value) { return destination.overlaps(value.buffer); });
}

absl::Status BoundRun::place_buffers() {
  const ir::Plan& plan = executable_->plan();
  Device& device = executable_->device();
  std::vector<Buffer> given(plan.buffers.size());
  std::vector<std::pair<Buffer, int>> indirect;
  for (size_t output = 0; output < destinations_.size(); ++output) {
    const int buffer = plan.places[plan.graph.outputs[output]].buffer;
    if (buffer < 0) continue;
    if (given[buffer].data() == nullptr && can_compute_in(destinations_[output], buffer)) {
      given[buffer] = destinations_[output];
    } else {
      indirect.emplace_back(destinations_[output], buffer);
    }
  }
  BRAZE_RETURN_IF_ERROR(frame_.allocate(device, given));

  // An argument that is passed on is set aside first if some destination would overwrite it.
  std::vector<Frame::Copy> deliveries;
  for (const auto& [destination, buffer] : indirect) {
    Buffer source = frame_.buffer(buffer);
    if (plan.buffers[buffer].parameter >= 0 &&
        std::ranges::any_of(destinations_, [&](const Buffer& to) { return to.overlaps(source); })) {
      BRAZE_ASSIGN_OR_RETURN(source, device.allocate(destination.bytes()));
      frame_.copy_after_steps(source, frame_.buffer(buffer));
    }
    deliveries.push_back({.to = destination, .from = source});
  }
  for (const auto& [to, from] : deliveries) frame_.copy_after_steps(to, from);
  return absl::OkStatus();
}

absl::Status BoundRun::run() {
  if (thread_modes == 0) [[likely]] {
    return executable_->run(frame_);
  }
  BRAZE_RETURN_IF_ERROR(read_modes());
  // The modes allocate and wait, and a capture allows neither.
  if (executable_->device().is_being_captured()) return executable_->run(frame_);
  BRAZE_ASSIGN_OR_RETURN(const bool is_suited, suits_modes(*executable_));
  return is_suited ? run_with_modes(*executable_, request_, frame_) : run_unbound();
}

// For modes that need other plans than the bound one: an ordinary run, whose results are copied.
absl::Status BoundRun::run_unbound() {
  Device& device = executable_->device();
  Values outputs;
  BRAZE_RETURN_IF_ERROR(runtime::run(device, request_, outputs));
  BRAZE_RETURN_IF_ERROR(device.submit([&](Queue& queue) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Buffer& to = destinations_[i];
      if (to.bytes() > 0)
        BRAZE_RETURN_IF_ERROR(queue.copy(to.data(), outputs[i].buffer.data(), to.bytes()));
    }
    return absl::OkStatus();
  }));
  BRAZE_RETURN_IF_ERROR(device.synchronize());
  for (const Value& output : outputs) {
    const Check* failure = first_failure(output.checks);
    if (failure != nullptr && !unbound_failure_) unbound_failure_ = *failure;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Check>> BoundRun::take_failure() {
  const auto faults = frame_.faults();
  if (!faults.empty()) BRAZE_RETURN_IF_ERROR(executable_->device().synchronize());
  std::optional<Check> failure = std::exchange(unbound_failure_, std::nullopt);
  for (int check = 0; check < std::ssize(faults); ++check) {
    if (faults[check]->state() != Fault::State::kRaised) continue;
    if (!failure) failure = executable_->check(check, request_.computation, nullptr);
    BRAZE_RETURN_IF_ERROR(executable_->device().submit([&](Queue& queue) {
      return queue.zero(reinterpret_cast<std::byte*>(faults[check]->address()), sizeof(int32_t));
    }));
  }
  return failure;
}

}  // namespace braze::runtime
