#include "runtime/execute/bound_run.h"

#include <algorithm>

#include "runtime/execute/executable.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

// A GPU library may choose its kernels for the alignment of our own buffers.
constexpr uint64_t kLibraryAlignment = 256;

bool overlaps_any(const Buffer& buffer, absl::Span<const Buffer* const> others) {
  return std::ranges::any_of(others, [&](const Buffer* other) { return buffer.overlaps(*other); });
}

}  // namespace

absl::StatusOr<std::unique_ptr<BoundRun>> BoundRun::bind(
    std::shared_ptr<const Executable> executable, const RunRequest& request,
    absl::Span<const Buffer> destinations) {
  std::unique_ptr<BoundRun> bound(new BoundRun(std::move(executable)));
  BRAZE_RETURN_IF_ERROR(bound->place_buffers(request.parameters, destinations));
  BRAZE_RETURN_IF_ERROR(bound->fill_table(request.scalars));
  return bound;
}

// The pool takes a flag to be written only by the run that it was made for.
BoundRun::~BoundRun() {
  if (!faults_.empty()) executable_->device_.synchronize().IgnoreError();
}

bool BoundRun::can_compute_in(const Buffer& destination, int buffer,
                              absl::Span<const Buffer* const> parameters) const {
  const Executable& executable = *executable_;
  const bool has_gpu_calls = executable.library_calls_ > 0 && executable.plan_.target.is_gpu();
  return buffers_[buffer].data() == nullptr && destination.alignment() == ir::kMaxAlignment &&
         executable.plan_.buffers[buffer].bytes <= destination.bytes() &&
         (!has_gpu_calls || word_of(destination.data()) % kLibraryAlignment == 0) &&
         !overlaps_any(destination, parameters);
}

absl::Status BoundRun::place_buffers(absl::Span<const Buffer* const> parameters,
                                     absl::Span<const Buffer> destinations) {
  const ir::Plan& plan = executable_->plan_;
  Backend& device = executable_->device_;
  for (const ir::Buffer& buffer : plan.buffers) {
    buffers_.push_back(buffer.parameter < 0 ? Buffer() : *parameters[buffer.parameter]);
  }
  std::vector<std::pair<Buffer, int>> indirect;
  for (size_t output = 0; output < destinations.size(); ++output) {
    const int buffer = plan.places[plan.graph.outputs[output]].buffer;
    if (buffer < 0) continue;
    if (can_compute_in(destinations[output], buffer, parameters)) {
      buffers_[buffer] = destinations[output];
    } else {
      indirect.emplace_back(destinations[output], buffer);
    }
  }
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (buffers_[i].data() != nullptr) continue;
    BRAZE_ASSIGN_OR_RETURN(buffers_[i], device.allocate(plan.buffers[i].bytes));
  }

  // A parameter that is passed on is set aside first if some destination would overwrite it.
  std::vector<Copy> deliveries;
  for (const auto& [destination, buffer] : indirect) {
    Buffer source = buffers_[buffer];
    if (plan.buffers[buffer].parameter >= 0 &&
        std::ranges::any_of(destinations, [&](const Buffer& to) { return to.overlaps(source); })) {
      BRAZE_ASSIGN_OR_RETURN(source, device.allocate(destination.bytes()));
      copies_.push_back({.to = source, .from = buffers_[buffer]});
    }
    deliveries.push_back({.to = destination, .from = source});
  }
  copies_.insert(copies_.end(), deliveries.begin(), deliveries.end());
  return absl::OkStatus();
}

absl::Status BoundRun::fill_table(absl::Span<const ir::Bits> scalars) {
  const Executable& executable = *executable_;
  Backend& device = executable.device_;
  BRAZE_ASSIGN_OR_RETURN(workspace_, device.allocate(executable.workspace_bytes_));
  if (executable.uses_counters_) {
    BRAZE_ASSIGN_OR_RETURN(counters_, device.allocate(ir::kArrivalCounterCount * sizeof(uint32_t)));
  }
  table_.resize(executable.table_size());
  executable.start_table(table_.data(), scalars);
  table_[Executable::kCountersEntry] = word_of(counters_.data());
  table_[Executable::kWorkspaceEntry] = word_of(workspace_.data());
  for (size_t i = 0; i < buffers_.size(); ++i) {
    table_[Executable::kFirstBufferEntry + i] = word_of(buffers_[i].data());
  }
  return device.submit([&](Queue& queue) -> absl::Status {
    for (size_t i = 0; i < executable.plan_.checks.size(); ++i) {
      BRAZE_ASSIGN_OR_RETURN(auto fault, queue.new_fault_flag());
      table_[executable.first_fault_entry_ + i] = word_of(fault->address());
      faults_.push_back(std::move(fault));
    }
    return executable.uses_counters_ ? queue.zero(counters_.data(), counters_.bytes())
                                     : absl::OkStatus();
  });
}

absl::Status BoundRun::run() {
  return executable_->device_.submit_capturable([this](Queue& queue) {
    BRAZE_RETURN_IF_ERROR(executable_->run_steps(queue, table_.data()));
    for (const Copy& copy : copies_) {
      BRAZE_RETURN_IF_ERROR(queue.copy(copy.to.data(), copy.from.data(), copy.to.bytes()));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<std::optional<ir::NodeId>> BoundRun::take_fault() {
  if (!faults_.empty()) BRAZE_RETURN_IF_ERROR(executable_->device_.synchronize());
  std::optional<ir::NodeId> origin;
  for (int check = 0; check < std::ssize(faults_); ++check) {
    const bool raised = std::exchange(*faults_[check]->address(), 0) != 0;
    if (raised && !origin) origin = executable_->origin_of_check(check);
  }
  return origin;
}

}  // namespace braze::runtime
