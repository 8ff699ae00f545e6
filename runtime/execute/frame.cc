#include "runtime/execute/frame.h"

#include <algorithm>
#include <atomic>

#include "support/status.h"

namespace braze::runtime {
namespace {

constinit std::atomic<uint64_t> layouts_made = 0;

}  // namespace

FrameLayout::FrameLayout(const ir::Plan& plan)
    : serial(++layouts_made),
      first_scalar_entry(kFirstBufferEntry + plan.buffers.size()),
      first_fault_entry(first_scalar_entry + plan.graph.scalars.size()),
      entries(first_fault_entry + plan.checks.size()) {
  for (const ir::Buffer& buffer : plan.buffers) {
    parameters.push_back(buffer.parameter);
    new_bytes.push_back(buffer.parameter < 0 ? buffer.bytes : 0);
  }
}

Frame::Frame(const FrameLayout& layout, const Request& request)
    : layout_(layout),
      computation_(request.computation),
      arguments_(request.arguments),
      table_(layout.entries),
      buffers_(layout.new_bytes.size()),
      faults_(layout.entries - layout.first_fault_entry) {
  table_[FrameLayout::kZeroEntry] = 0;
  table_[FrameLayout::kSerialEntry] = layout.serial;
  table_[FrameLayout::kCountersEntry] = 0;
  std::ranges::copy(request.scalars, table_.begin() + layout.first_scalar_entry);
}

absl::Status Frame::allocate(Device& device, absl::Span<const Buffer> given) {
  absl::Span<const int64_t> sizes = layout_.new_bytes;
  std::vector<int64_t> lacking;
  if (!given.empty()) {
    for (size_t i = 0; i < given.size(); ++i) {
      buffers_[i] = given[i];
      lacking.push_back(given[i].data() == nullptr ? sizes[i] : 0);
    }
    sizes = lacking;
  }
  BRAZE_RETURN_IF_ERROR(device.allocator().allocate(sizes, buffers_.data()));
  for (size_t i = 0; i < buffers_.size(); ++i) {
    table_[FrameLayout::kFirstBufferEntry + i] = word_of(buffer(i).data());
  }
  if (layout_.workspace_bytes > 0) {
    BRAZE_ASSIGN_OR_RETURN(workspace_, device.allocate(layout_.workspace_bytes));
  }
  table_[FrameLayout::kWorkspaceEntry] = word_of(workspace_.data());
  return absl::OkStatus();
}

absl::Status Frame::keep(Device& device) {
  is_kept_ = true;
  if (layout_.uses_counters) {
    BRAZE_ASSIGN_OR_RETURN(counters_, device.allocate(ir::kArrivalCounterCount * sizeof(uint32_t)));
  }
  table_[FrameLayout::kCountersEntry] = word_of(counters_.data());
  return device.submit([this](Queue& queue) {
    BRAZE_RETURN_IF_ERROR(enter(queue));
    return layout_.uses_counters ? queue.zero(counters_.data(), counters_.bytes())
                                 : absl::OkStatus();
  });
}

absl::Status Frame::enter(Queue& queue) {
  if (layout_.uses_counters && !is_kept_) {
    table_[FrameLayout::kCountersEntry] = word_of(queue.arrival_counters());
  }
  for (size_t i = 0; i < faults_.size() && faults_[i] == nullptr; ++i) {
    BRAZE_ASSIGN_OR_RETURN(faults_[i], queue.new_fault_flag());
    table_[layout_.first_fault_entry + i] = word_of(faults_[i]->address());
  }
  return absl::OkStatus();
}

}  // namespace braze::runtime
