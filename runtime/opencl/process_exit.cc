#include "runtime/opencl/process_exit.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>

#include "runtime/opencl/queue.h"

namespace braze::runtime::opencl {
namespace {

constinit std::array<std::atomic<OpenClQueue*>, kMaxDevices> open_queues{};
constinit std::atomic<int> open_queue_count = 0;
constinit std::atomic<bool> builds_are_stopped = false;

void finish_queues() {
  for (OpenClQueue* queue : open_queues) {
    if (queue != nullptr)
      queue->submit([&](Queue& /*same*/) { return queue->finish_all(); }).IgnoreError();
  }
}

// A thread's own objects are the first that its exit() destroys.
struct ThreadWatch {
  ~ThreadWatch() {
    if (gettid() == getpid()) finish_queues();
  }
};

}  // namespace

// The library's atexit() is put off until its own end, which would be too late. on_exit() is not.
void finish_at_exit(OpenClQueue& queue) {
  const int number = open_queue_count++;
  open_queues[number] = &queue;
  on_exit(
      [](int /*status*/, void* own) {
        finish_queues();
        *static_cast<std::atomic<OpenClQueue*>*>(own) = nullptr;
        if (own == open_queues.data()) close();
      },
      &open_queues[number]);
}

void watch_this_thread() { thread_local const ThreadWatch kWatch; }

void stop_builds_at_exit() {
  [[maybe_unused]] static const int kRegistered = on_exit(
      [](int /*status*/, void* /*unused*/) {
        finish_queues();
        builds_are_stopped = true;
      },
      nullptr);
}

bool may_build() { return !builds_are_stopped; }

}  // namespace braze::runtime::opencl
