#include "runtime/opencl/queue.h"

#include "runtime/opencl/process_exit.h"
#include "runtime/opencl/program.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace braze::runtime::opencl {

absl::StatusOr<cl_command_queue> OpenClQueue::new_queue(cl_command_queue_properties properties) {
  cl_int code = CL_SUCCESS;
  cl_command_queue made = cl().clCreateCommandQueue(context_, device_.id, properties, &code);
  BRAZE_RETURN_IF_ERROR(check(code, "clCreateCommandQueue"));
  return made;
}

absl::Status OpenClQueue::open() {
  BRAZE_ASSIGN_OR_RETURN(queue_, new_queue(0));
  return absl::OkStatus();
}

absl::Status OpenClQueue::submit(QueueWork work) {
  BRAZE_RETURN_IF_ERROR(load());
  const std::lock_guard lock(mutex_);
  absl::Status status = work(*this);
  status.Update(keep_up(*this));
  status.Update(BRAZE_CL(clFlush, queue_));
  return status;
}

absl::StatusOr<Owned<cl_event>> OpenClQueue::marker() {
  cl_event event = nullptr;
  BRAZE_RETURN_IF_ERROR(BRAZE_CL(clEnqueueMarkerWithWaitList, queue_, 0, nullptr, &event));
  return Owned<cl_event>(event);
}

absl::Status OpenClQueue::submit_and_wait(QueueWork work) {
  Owned<cl_event> done;
  uint64_t flags = 0;
  // Even after a failure, a transfer that has started must not outlive the caller's memory.
  absl::Status status = submit([&](Queue& queue) -> absl::Status {
    absl::Status queued = work(queue);
    flags = taken();
    if (has_open() || has_held()) queued.Update(read_flags());
    BRAZE_ASSIGN_OR_RETURN(done, marker());
    return queued;
  });
  if (done != nullptr) status.Update(wait_for(done));
  if (status.ok()) finish(flags);
  return status;
}

// What a library or the host does has no events here, and then counts by the clock.
absl::StatusOr<double> OpenClQueue::time(QueueWork work) {
  double seconds = 0;
  BRAZE_RETURN_IF_ERROR(submit([&](Queue& queue) -> absl::Status {
    if (timing_queue_ == nullptr) {
      BRAZE_ASSIGN_OR_RETURN(timing_queue_, new_queue(CL_QUEUE_PROFILING_ENABLE));
    }
    BRAZE_RETURN_IF_ERROR(finish_all());
    cl_command_queue usual = std::exchange(queue_, timing_queue_);
    const support::Stopwatch stopwatch;
    absl::Status status = work(queue);
    status.Update(finish_all());
    if (timed_.empty()) seconds = stopwatch.seconds();
    queue_ = usual;
    for (cl_event event : std::exchange(timed_, {})) {
      const Owned<cl_event> owner(event);
      std::array<cl_ulong, 2> nanoseconds{};
      for (const int end : {0, 1}) {
        status.Update(BRAZE_CL(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_START + end,
                               sizeof(cl_ulong), &nanoseconds[end], nullptr));
      }
      seconds += static_cast<double>(nanoseconds[1] - nanoseconds[0]) * 1e-9;
    }
    return status;
  }));
  return seconds;
}

absl::Status OpenClQueue::finish_all() { return BRAZE_CL(clFinish, queue_); }

absl::StatusOr<std::byte*> OpenClQueue::create_buffer(int64_t bytes) {
  if (buffers_.is_full()) return absl::ResourceExhaustedError("there are too many buffers");
  cl_int code = CL_SUCCESS;
  cl_mem buffer = cl().clCreateBuffer(context_, CL_MEM_READ_WRITE, bytes, nullptr, &code);
  // A driver may allocate only at the first use, when it is too late to make room.
  if (code == CL_SUCCESS) {
    code = cl().clEnqueueMigrateMemObjects(
        queue_, 1, &buffer, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr, nullptr);
    if (code != CL_SUCCESS) cl().clReleaseMemObject(buffer);
  }
  BRAZE_RETURN_IF_ERROR(check(code == CL_OUT_OF_RESOURCES ? CL_MEM_OBJECT_ALLOCATION_FAILURE : code,
                              "clCreateBuffer"));
  return buffers_.add(buffer);
}

// The driver keeps it until the queued work has finished.
void OpenClQueue::release_buffer(const std::byte* start) {
  cl().clReleaseMemObject(buffers_.remove(start));
}

// Some drivers take memory for each queued command, without limit.
absl::Status OpenClQueue::hold_back_host() {
  constexpr int64_t kLaunchesAhead = 2048;
  if (++launches_ % kLaunchesAhead != 0) return absl::OkStatus();
  if (earlier_launches_ != nullptr) BRAZE_RETURN_IF_ERROR(wait_for(earlier_launches_));
  BRAZE_ASSIGN_OR_RETURN(earlier_launches_, marker());
  return BRAZE_CL(clFlush, queue_);
}

absl::Status OpenClQueue::launch(const Launch& launch, absl::Span<uint64_t> words) {
  watch_this_thread();
  const auto enqueue = [&](cl_kernel kernel, int64_t blocks) -> absl::Status {
    std::array<size_t, 3> group{};
    std::array<size_t, 3> all{};
    for (size_t axis = 0; axis < all.size(); ++axis) {
      group[axis] = launch.block[axis];
      all[axis] = (axis == 0 ? blocks : launch.grid[axis]) * launch.block[axis];
    }
    const cl_uint axes = all[2] > 1 ? 3 : all[1] > 1 ? 2 : 1;
    BRAZE_RETURN_IF_ERROR(BRAZE_CL(clEnqueueNDRangeKernel, queue_, kernel, axes, nullptr,
                                   all.data(), group.data(), 0, nullptr, timed_event()));
    return hold_back_host();
  };
  return static_cast<const Program&>(*launch.kernel).launch(launch, words, buffers_, enqueue);
}

absl::Status OpenClQueue::copy(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 0 || to == from) return absl::OkStatus();
  const BufferPlace source = buffers_.find(from);
  const BufferPlace destination = buffers_.find(to);
  return BRAZE_CL(clEnqueueCopyBuffer, queue_, source.buffer, destination.buffer, source.offset,
                  destination.offset, bytes, 0, nullptr, timed_event());
}

absl::Status OpenClQueue::zero(std::byte* data, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  const BufferPlace place = buffers_.find(data);
  const cl_uint zeros = 0;
  const size_t pattern = (place.offset | bytes) % sizeof(zeros) == 0 ? sizeof(zeros) : 1;
  return BRAZE_CL(clEnqueueFillBuffer, queue_, place.buffer, &zeros, pattern, place.offset, bytes,
                  0, nullptr, timed_event());
}

absl::Status OpenClQueue::start_read(void* host, const std::byte* from, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  const BufferPlace place = buffers_.find(from);
  return BRAZE_CL(clEnqueueReadBuffer, queue_, place.buffer, CL_FALSE, place.offset, bytes, host, 0,
                  nullptr, nullptr);
}

absl::Status OpenClQueue::start_write(std::byte* to, const void* host, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  const BufferPlace place = buffers_.find(to);
  return BRAZE_CL(clEnqueueWriteBuffer, queue_, place.buffer, CL_FALSE, place.offset, bytes, host,
                  0, nullptr, nullptr);
}

absl::Status OpenClQueue::read(void* host, const std::byte* from, int64_t bytes) {
  BRAZE_RETURN_IF_ERROR(start_read(host, from, bytes));
  return finish_all();
}

absl::Status OpenClQueue::write(std::byte* to, const void* host, int64_t bytes) {
  BRAZE_RETURN_IF_ERROR(start_write(to, host, bytes));
  return finish_all();
}

absl::Status OpenClQueue::show_faults() {
  BRAZE_RETURN_IF_ERROR(read_flags());
  return finish_all();
}

absl::StatusOr<OpenClQueue::Place> OpenClQueue::new_page(Queue& /*queue*/) {
  BRAZE_ASSIGN_OR_RETURN(std::byte* const flags, create_buffer(sizeof(Page::on_host)));
  BRAZE_RETURN_IF_ERROR(zero(flags, sizeof(Page::on_host)));
  pages_.push_back({flags});
  return Place{reinterpret_cast<int32_t*>(flags), pages_.back().on_host.data()};
}

absl::Status OpenClQueue::read_flags() {
  for (Page& page : pages_)
    BRAZE_RETURN_IF_ERROR(start_read(page.on_host.data(), page.on_device, sizeof(page.on_host)));
  return absl::OkStatus();
}

absl::Status OpenClQueue::set_mark(Queue& /*queue*/) {
  BRAZE_RETURN_IF_ERROR(read_flags());
  BRAZE_ASSIGN_OR_RETURN(flags_mark_, marker());
  return absl::OkStatus();
}

absl::StatusOr<bool> OpenClQueue::has_passed_mark() {
  cl_int state = CL_QUEUED;
  BRAZE_RETURN_IF_ERROR(BRAZE_CL(clGetEventInfo, flags_mark_.get(),
                                 CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state,
                                 nullptr));
  if (state > CL_COMPLETE) return false;
  // Only waiting promises that the host sees what has been read.
  BRAZE_RETURN_IF_ERROR(wait_for(flags_mark_));
  return true;
}

}  // namespace braze::runtime::opencl
