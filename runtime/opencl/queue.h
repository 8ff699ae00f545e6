// The one order in which an OpenCL device is given work.
#pragma once

#include <array>
#include <deque>
#include <mutex>

#include "runtime/device/fault_flags.h"
#include "runtime/opencl/buffers.h"
#include "runtime/opencl/hardware.h"

namespace braze::runtime::opencl {

// The fault flags lie on the device, and are copied to the host whenever that waits.
class OpenClQueue final : public Queue, private FaultFlags {
 public:
  OpenClQueue(const Hardware& device, cl_context context) : device_(device), context_(context) {}
  absl::Status open();

  // Gives `work` the queue to itself.
  absl::Status submit(QueueWork work);
  // Then waits for all the work so far, while other threads go on queueing.
  absl::Status submit_and_wait(QueueWork work);
  absl::StatusOr<double> time(QueueWork work);

  // The rest is for work that has the queue.
  absl::StatusOr<std::byte*> create_buffer(int64_t bytes);
  void release_buffer(const std::byte* start);
  [[nodiscard]] const BufferTable& buffers() const { return buffers_; }
  // Neither waits.
  absl::Status start_read(void* host, const std::byte* from, int64_t bytes);
  absl::Status start_write(std::byte* to, const void* host, int64_t bytes);
  absl::Status finish_all();

  absl::Status launch(const Launch& launch, absl::Span<uint64_t> words) override;
  absl::Status copy(std::byte* to, const std::byte* from, int64_t bytes) override;
  absl::Status zero(std::byte* data, int64_t bytes) override;
  absl::Status read(void* host, const std::byte* from, int64_t bytes) override;
  absl::Status write(std::byte* to, const void* host, int64_t bytes) override;
  absl::Status show_faults() override;
  absl::StatusOr<std::shared_ptr<FaultFlag>> new_fault_flag() override { return take(*this); }
  uint32_t* arrival_counters() override { return nullptr; }  // no blocks cooperate
  [[nodiscard]] void* stream() const override { return queue_; }

 private:
  struct Page {
    std::byte* on_device;
    std::array<int32_t, kFlagsPerPage> on_host{};
  };

  absl::StatusOr<Place> new_page(Queue& queue) override;
  absl::Status set_mark(Queue& queue) override;
  absl::StatusOr<bool> has_passed_mark() override;
  absl::Status read_flags();

  absl::StatusOr<cl_command_queue> new_queue(cl_command_queue_properties properties);
  absl::StatusOr<Owned<cl_event>> marker();
  // Where a command leaves its event: nowhere, unless it is being timed.
  cl_event* timed_event() { return queue_ == timing_queue_ ? &timed_.emplace_back() : nullptr; }
  absl::Status hold_back_host();

  const Hardware& device_;
  cl_context context_;

  std::mutex mutex_;
  cl_command_queue queue_ = nullptr;
  cl_command_queue timing_queue_ = nullptr;  // takes the other's place, since profiling slows it
  std::vector<cl_event> timed_;
  BufferTable buffers_;
  std::deque<Page> pages_;
  Owned<cl_event> flags_mark_;
  int64_t launches_ = 0;
  Owned<cl_event> earlier_launches_;
};

}  // namespace braze::runtime::opencl
