// The memory and the numbers of a run. An ordinary run fills a frame on its stack, and a bound run
// keeps one.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/fixed_array.h"
#include "ir/plan.h"
#include "runtime/device/device.h"
#include "runtime/execute/request.h"

namespace braze::runtime {

// All that varies between the runs of a plan is in one table of words.
struct FrameLayout {
  enum Entry : uint8_t {
    kZeroEntry,
    kSerialEntry,  // which makes the table the identity of the run's launches
    kCountersEntry,
    kWorkspaceEntry,
    kFirstBufferEntry,  // the scalars follow the buffers, and the fault flags follow those
  };

  explicit FrameLayout(const ir::Plan& plan);

  uint64_t serial;
  size_t first_scalar_entry;
  size_t first_fault_entry;
  size_t entries;
  std::vector<int> parameters;     // by buffer: see ir::Buffer::parameter
  std::vector<int64_t> new_bytes;  // by buffer; 0 for a parameter's
  int64_t workspace_bytes = 0;
  bool uses_counters = false;
};

// A kernel's argument or an address: a number, plus an entry of the table.
struct FrameWord {
  uint64_t addend = 0;
  size_t entry = FrameLayout::kZeroEntry;
};

using Table = absl::Span<const uint64_t>;

inline FrameWord word_at(const ir::Place& place, int64_t offset = 0) {
  if (place.buffer < 0) return {};
  return {.addend = static_cast<uint64_t>(place.offset + offset),
          .entry = FrameLayout::kFirstBufferEntry + static_cast<size_t>(place.buffer)};
}

inline std::byte* address_in(Table table, FrameWord word) {
  return reinterpret_cast<std::byte*>(table[word.entry] + word.addend);
}

// One thread at a time may use it.
class Frame {
 public:
  struct Copy {
    Buffer to;
    Buffer from;
  };

  // The layout, and what the request refers to, outlive the frame.
  Frame(const FrameLayout& layout, const Request& request);

  // Allocates the plan's new buffers, and its workspace. Where `given`, which goes by buffer, has
  // memory, the plan computes in that instead.
  absl::Status allocate(Device& device, absl::Span<const Buffer> given = {});
  // Gives it counters and fault flags of its own. It can then run any number of times, and the
  // application can capture it into a CUDA graph.
  absl::Status keep(Device& device);
  // Comes first in each turn at the queue, whose counters an ordinary frame borrows.
  absl::Status enter(Queue& queue);
  void copy_after_steps(Buffer to, Buffer from) {
    copies_.push_back({std::move(to), std::move(from)});
  }

  [[nodiscard]] const Buffer& buffer(size_t number) const {
    const int parameter = layout_.parameters[number];
    return parameter < 0 ? buffers_[number] : arguments_[parameter].value->buffer;
  }
  // The table keeps the address of this new buffer, so the caller holds it until the run is queued.
  Buffer take(size_t number) { return std::move(buffers_[number]); }

  [[nodiscard]] const Computation& computation() const { return computation_; }
  [[nodiscard]] absl::Span<const Argument> arguments() const { return arguments_; }
  [[nodiscard]] bool is_kept() const { return is_kept_; }
  [[nodiscard]] Table table() const { return table_; }
  [[nodiscard]] absl::Span<const Copy> copies() const { return copies_; }
  // One for each of Plan::checks.
  [[nodiscard]] absl::Span<const std::shared_ptr<FaultFlag>> faults() const { return faults_; }

 private:
  // Runs of up to these sizes allocate nothing on the host.
  static constexpr size_t kInlineBuffers = 512;
  static constexpr size_t kInlineWords = 1024;

  const FrameLayout& layout_;
  const Computation& computation_;
  absl::Span<const Argument> arguments_;
  absl::FixedArray<uint64_t, kInlineWords> table_;
  absl::FixedArray<Buffer, kInlineBuffers> buffers_;
  absl::FixedArray<std::shared_ptr<FaultFlag>> faults_;
  Buffer workspace_;
  Buffer counters_;
  std::vector<Copy> copies_;
  bool is_kept_ = false;
};

}  // namespace braze::runtime
