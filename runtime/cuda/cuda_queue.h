// The one order in which a GPU is given work, on its own stream or on the application's.
#pragma once

#include <mutex>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/launch_graphs.h"
#include "runtime/cuda/mapped_flags.h"
#include "runtime/device/device.h"

namespace braze::runtime::cuda {

class CudaQueue final : public Queue {
 public:
  enum class Capture : uint8_t { kRefused, kAllowed };

  explicit CudaQueue(Context context) : context_(context) {}
  absl::Status open();

  // Gives `work` the queue to itself, with the context current, on this thread's stream.
  absl::Status submit(absl::FunctionRef<absl::Status(Queue&)> work,
                      Capture capture = Capture::kRefused);
  [[nodiscard]] bool is_being_captured() const;  // this thread's stream
  // Then waits for all the work so far, while other threads go on queueing.
  absl::Status submit_and_wait(absl::FunctionRef<absl::Status(Queue&)> work);
  // For work that has the queue: whether a fault flag may still be raised.
  [[nodiscard]] bool has_open_faults() const { return faults_.has_open(); }
  // Once this succeeds, nothing here needs a kernel that was launched before.
  absl::Status release_kernels();

  absl::Status launch(const Launch& launch, absl::Span<uint64_t> words) override;
  absl::Status copy(std::byte* to, const std::byte* from, int64_t bytes) override;
  absl::Status zero(std::byte* data, int64_t bytes) override;
  absl::StatusOr<std::shared_ptr<FaultFlag>> new_fault_flag() override {
    return faults_.take(*this);
  }
  uint32_t* arrival_counters() override { return reinterpret_cast<uint32_t*>(counters_); }
  int32_t* stand_in_flags() override {
    return reinterpret_cast<int32_t*>(arrival_counters() + ir::kArrivalCounterCount);
  }
  [[nodiscard]] void* stream() const override { return stream_; }
  absl::Status read(void* host, const std::byte* from, int64_t bytes) override;
  absl::Status write(std::byte* to, const void* host, int64_t bytes) override;
  absl::Status show_faults() override { return BRAZE_CU(cuStreamSynchronize, stream_); }
  absl::Status repeat(absl::Span<const uint64_t> identity, Record when, LaunchWork work) override;

  // See condition_kernel(). It is set once, before any work has conditions, and stays loaded.
  std::atomic<const CudaKernel*> condition_test = nullptr;

 private:
  absl::StatusOr<CUgraph> capture(QueueWork work);

  const Context context_;
  CUstream own_stream_ = nullptr;
  CUstream capture_stream_ = nullptr;
  CUdeviceptr counters_ = 0;  // the stand-in flags follow them

  std::mutex mutex_;
  CUstream stream_ = nullptr;  // of the work that has the queue
  bool captured_ = false;      // whether the application is capturing that stream
  uint64_t scope_ = 0;         // the CallerStream::scope of the last work
  // Follows the last work if that was on the application's stream, which may be gone by the time
  // that another has to wait for it.
  CUevent handover_ = nullptr;
  MappedFlags faults_;
  LaunchGraphs graphs_;
  KernelParameters parameters_;
};

}  // namespace braze::runtime::cuda
