#include "runtime/cuda/cuda_queue.h"

#include "ir/status.h"
#include "runtime/caller_stream.h"

namespace braze::runtime::cuda {

absl::Status CudaQueue::open() {
  const ContextScope context(context_);
  BRAZE_RETURN_IF_ERROR(context.status());
  // Non-blocking, so that it neither waits for the application's default stream nor holds it up.
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuStreamCreate, &own_stream_, CU_STREAM_NON_BLOCKING));
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventCreate, &handover_, CU_EVENT_DISABLE_TIMING));
  constexpr size_t kTicketBytes = ir::kTicketCount * sizeof(uint32_t);
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuMemAlloc, &tickets_, kTicketBytes));
  stream_ = own_stream_;
  return BRAZE_CU(cuMemsetD8Async, tickets_, 0, kTicketBytes, own_stream_);
}

absl::Status CudaQueue::choose_stream() {
  const CallerStream& wanted = caller_stream(gpu_);
  CUstream stream = wanted.scope == 0 ? own_stream_ : static_cast<CUstream>(wanted.handle);
  if (wanted.scope != 0) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuStreamIsCapturing, stream, &capture));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
      return absl::FailedPreconditionError(
          "the stream is being captured into a CUDA graph, which only BoundProgram::run allows");
    }
  }
  if (wanted.scope == scope_) return absl::OkStatus();
  if (scope_ == 0) BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventRecord, handover_, own_stream_));
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuStreamWaitEvent, stream, handover_, 0));
  stream_ = stream;
  scope_ = wanted.scope;
  return absl::OkStatus();
}

absl::Status CudaQueue::submit(absl::FunctionRef<absl::Status(Queue&)> work) {
  const ContextScope context(context_);
  BRAZE_RETURN_IF_ERROR(context.status());
  const std::lock_guard lock(mutex_);
  BRAZE_RETURN_IF_ERROR(choose_stream());
  absl::Status status = work(*this);
  if (scope_ != 0) status.Update(BRAZE_CU(cuEventRecord, handover_, stream_));
  status.Update(faults_.keep_up(stream_));
  return status;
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

absl::Status CudaQueue::launch(const Launch& launch, absl::Span<uint64_t> words) {
  // A batch is one parameter.
  parameters_.resize(launch.header_words > 0 ? 1 : words.size());
  for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i] = &words[i];
  return BRAZE_CU(cuLaunchKernel, static_cast<const CudaKernel&>(*launch.kernel).function,
                  launch.blocks(), 1, 1, launch.threads, 1, 1, launch.dynamic_shared_bytes, stream_,
                  parameters_.data(), nullptr);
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
