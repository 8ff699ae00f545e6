#include "runtime/cuda/cuda_queue.h"

#include <cstdlib>

#include "runtime/cuda/graph_recorder.h"
#include "runtime/device/caller_stream.h"
#include "support/own_threads.h"
#include "support/status.h"

namespace braze::runtime::cuda {

absl::Status CudaQueue::open() {
  const ContextScope context(context_);
  BRAZE_RETURN_IF_ERROR(context.status());
  // Non-blocking, so that it neither waits for the application's default stream nor holds it up.
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuStreamCreate, &own_stream_, CU_STREAM_NON_BLOCKING));
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventCreate, &handover_, CU_EVENT_DISABLE_TIMING));
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuStreamCreate, &capture_stream_, CU_STREAM_NON_BLOCKING));
  constexpr size_t kCounterBytes = (ir::kArrivalCounterCount + kStandInFlags) * sizeof(uint32_t);
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuMemAlloc, &counters_, kCounterBytes));
  return BRAZE_CU(cuMemsetD8Async, counters_, 0, kCounterBytes, own_stream_);
}

absl::Status CudaQueue::submit(absl::FunctionRef<absl::Status(Queue&)> work, Capture capture) {
  const ContextScope context(context_);
  BRAZE_RETURN_IF_ERROR(context.status());
  const CallerStream caller = caller_stream(context_.gpu);
  const std::lock_guard lock(mutex_);
  stream_ = caller.scope == 0 ? own_stream_ : static_cast<CUstream>(caller.handle);

  CUstreamCaptureStatus capturing = CU_STREAM_CAPTURE_STATUS_NONE;
  if (caller.scope != 0) BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuStreamIsCapturing, stream_, &capturing));
  captured_ = capturing != CU_STREAM_CAPTURE_STATUS_NONE;
  if (captured_) {
    if (capture == Capture::kAllowed) return work(*this);  // it runs outside the device's order
    return absl::FailedPreconditionError(
        "the stream is being captured into a CUDA graph, which only BoundProgram::run allows");
  }

  if (caller.scope != scope_) {
    if (scope_ == 0) BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventRecord, handover_, own_stream_));
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuStreamWaitEvent, stream_, handover_, 0));
    scope_ = caller.scope;
  }
  absl::Status status = work(*this);
  if (scope_ != 0) status.Update(BRAZE_CU(cuEventRecord, handover_, stream_));
  status.Update(faults_.keep_up(*this));
  return status;
}

bool CudaQueue::is_being_captured() const {
  const CallerStream caller = caller_stream(context_.gpu);
  if (caller.scope == 0) return false;
  const ContextScope context(context_);
  CUstreamCaptureStatus capturing = CU_STREAM_CAPTURE_STATUS_NONE;
  return BRAZE_CU(cuStreamIsCapturing, static_cast<CUstream>(caller.handle), &capturing).ok() &&
         capturing != CU_STREAM_CAPTURE_STATUS_NONE;
}

absl::Status CudaQueue::submit_and_wait(absl::FunctionRef<absl::Status(Queue&)> work) {
  const ContextScope context(context_);
  BRAZE_RETURN_IF_ERROR(context.status());
  CUstream stream = nullptr;
  uint64_t flags = 0;
  BRAZE_RETURN_IF_ERROR(submit([&](Queue& queue) {
    stream = stream_;
    flags = faults_.taken();
    return work(queue);
  }));
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuStreamSynchronize, stream));
  faults_.finish(flags);
  return absl::OkStatus();
}

absl::Status CudaQueue::release_kernels() {
  return submit_and_wait([this](Queue& /*queue*/) {
    graphs_.clear();
    return absl::OkStatus();
  });
}

absl::Status CudaQueue::launch(const Launch& launch, absl::Span<uint64_t> words) {
  BRAZE_ASSIGN_OR_RETURN(void** parameters, parameters_.of(launch, words));
  return BRAZE_CU(cuLaunchKernel, function_of(launch), launch.grid[0], launch.grid[1],
                  launch.grid[2], launch.block[0], launch.block[1], launch.block[2],
                  launch.dynamic_shared_bytes, stream_, parameters, nullptr);
}

// The application's stream may be one that cannot be captured, such as the default stream.
absl::StatusOr<CUgraph> CudaQueue::capture(QueueWork work) {
  const absl::string_view setting = absl::NullSafeStringView(std::getenv("BRAZE_CAPTURE"));
  if (setting == "0") return absl::FailedPreconditionError("BRAZE_CAPTURE is 0");
  if (setting != "1" && !support::is_only_application_thread()) {
    return absl::FailedPreconditionError(
        "capturing a library call would make another thread's cudaDeviceSynchronize fail; set "
        "BRAZE_CAPTURE=1 if none calls it");
  }
  BRAZE_RETURN_IF_ERROR(
      BRAZE_CU(cuStreamBeginCapture, capture_stream_, CU_STREAM_CAPTURE_MODE_RELAXED));
  CUstream outer = std::exchange(stream_, capture_stream_);
  absl::Status status = work(*this);
  stream_ = outer;
  CUgraph graph = nullptr;
  status.Update(BRAZE_CU(cuStreamEndCapture, capture_stream_, &graph));
  if (status.ok()) return graph;
  if (graph != nullptr) BRAZE_CU(cuGraphDestroy, graph).IgnoreError();
  return status;
}

absl::Status CudaQueue::repeat(absl::Span<const uint64_t> identity, Record when, LaunchWork work) {
  if (captured_) return work(*this);
  const auto build = [&] {
    const auto capture_call = [this](QueueWork call) { return capture(call); };
    return record_graph({context_.handle, condition_test, capture_call}, work);
  };
  CUgraphExec graph = graphs_.find(support::Digest::of_words(identity), when, build);
  return graph == nullptr ? work(*this) : BRAZE_CU(cuGraphLaunch, graph, stream_);
}

absl::Status CudaQueue::read(void* host, const std::byte* from, int64_t bytes) {
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuMemcpyAsync, word_of(host), word_of(from), bytes, stream_));
  return BRAZE_CU(cuStreamSynchronize, stream_);
}

// The driver has taken its own copy of pageable memory by the time that it returns.
absl::Status CudaQueue::write(std::byte* to, const void* host, int64_t bytes) {
  return BRAZE_CU(cuMemcpyHtoDAsync, word_of(to), host, bytes, stream_);
}

absl::Status CudaQueue::copy(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  return BRAZE_CU(cuMemcpyDtoDAsync, reinterpret_cast<CUdeviceptr>(to),
                  reinterpret_cast<CUdeviceptr>(from), bytes, stream_);
}

absl::Status CudaQueue::zero(std::byte* data, int64_t bytes) {
  return BRAZE_CU(cuMemsetD8Async, reinterpret_cast<CUdeviceptr>(data), 0, bytes, stream_);
}

}  // namespace braze::runtime::cuda
