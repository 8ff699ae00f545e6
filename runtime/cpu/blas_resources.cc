#include "runtime/cpu/blas_resources.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "runtime/device/thread_pool.h"
#include "support/address_space.h"
#include "support/own_threads.h"
#include "support/status.h"

// OpenBLAS exports these without declaring them. They are weak, so other libraries link too.
namespace braze::runtime::openblas {
extern "C" {
[[gnu::weak]] extern int blas_num_threads;   // that it has, with the caller
[[gnu::weak]] extern int blas_cpu_number;    // that it uses; 0 until it is initialised
[[gnu::weak]] extern int blas_server_avail;  // 0 after a fork, which ends its threads
[[gnu::weak]] int blas_get_cpu_number();     // sets the first two from the environment
[[gnu::weak]] void goto_set_num_threads(int threads);
[[gnu::weak]] int openblas_get_parallel_();  // NOLINT(readability-identifier-naming)
[[gnu::weak]] void* blas_memory_alloc(int position);
[[gnu::weak]] void blas_memory_free(void* buffer);
}
}  // namespace braze::runtime::openblas

namespace braze::runtime {
namespace {

using namespace openblas;

constexpr int64_t kBlasBufferBytes = (int64_t{128} << 20) + 8192;
// A product on several threads takes half of this from malloc, and exits if that fails.
constexpr size_t kBlasJobBytes = size_t{1} << 20;
constexpr std::string_view kBlasPurpose = "map the 128 MiB that OpenBLAS works in";

[[gnu::no_sanitize("address", "thread", "undefined")]] bool has_openblas_buffers() {
  return blas_memory_alloc != nullptr && blas_memory_free != nullptr;
}

// The builds with OpenMP and without threads have none of their own.
[[gnu::no_sanitize("address", "thread", "undefined")]] bool has_openblas_threads() {
  constexpr int kPthreads = 1;
  return has_openblas_buffers() && &blas_num_threads != nullptr && &blas_cpu_number != nullptr &&
         &blas_server_avail != nullptr && blas_get_cpu_number != nullptr &&
         goto_set_num_threads != nullptr && openblas_get_parallel_ != nullptr &&
         openblas_get_parallel_() == kPthreads;
}

int64_t default_stack_bytes() {
  pthread_attr_t attributes;
  size_t bytes = 0;
  pthread_attr_init(&attributes);
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_destroy(&attributes);
  return static_cast<int64_t>(bytes);
}

// Unlike a Room, this makes no system call once the heap has grown.
bool has_heap_for_blas_job() {
  void* volatile job = std::malloc(kBlasJobBytes);
  const bool fits = job != nullptr;
  std::free(job);
  return fits;
}

class BlasResources {
 public:
  // OpenBLAS has been initialised with one thread. Without a cap it gets the others at once, since
  // the program may call it too.
  void start_late() {
    blas_num_threads = blas_cpu_number = 0;
    wanted_threads_ = blas_get_cpu_number();
    blas_num_threads = blas_cpu_number = 1;
    lacks_threads_ = wanted_threads_ > 1;
    if (support::address_space_cap() == support::kNoCap) add_threads();
  }

  absl::Status provide(BlasThreads threads) {
    if (for_callers_.load(std::memory_order_acquire) == 0) BRAZE_RETURN_IF_ERROR(map_first());
    if (threads == BlasThreads::kOnlyTheCaller || !has_openblas_threads()) return absl::OkStatus();
    if (have_threads_ended() || lacks_threads_) [[unlikely]] {
      const support::Lock lock(mutex_);
      if (have_threads_ended()) restart_threads();
      if (lacks_threads_) add_threads();
    }
    if (const int share = host_thread_share(); share > 0 && share < blas_cpu_number) {
      static const bool kIsChosen = std::getenv("OPENBLAS_NUM_THREADS") != nullptr;
      if (!kIsChosen) goto_set_num_threads(share);
    }
    if (blas_cpu_number == 1 || has_heap_for_blas_job()) return absl::OkStatus();
    for (const auto make_room : {support::release_caches, support::spend_reserve}) {
      make_room();
      if (has_heap_for_blas_job()) return absl::OkStatus();
    }
    return support::no_room_to("run the BLAS");
  }

  void take_buffer() {
    constexpr std::chrono::microseconds kPoll{50};
    while (!try_to_take(1)) {
      if (support::address_space_cap() == support::kNoCap) {
        const support::Lock lock(mutex_);
        map_buffers(1);
        ++for_callers_;
        return;
      }
      std::this_thread::sleep_for(kPoll);
    }
  }
  void give_back(int buffers) { free_.fetch_add(buffers, std::memory_order_release); }

 private:
  // More than OpenBLAS's table holds in any usual build.
  static constexpr size_t kMostBuffers = 1024;

  static bool have_threads_ended() { return std::atomic_ref(blas_server_avail).load() == 0; }

  bool try_to_take(int buffers) {
    int free = free_.load(std::memory_order_relaxed);
    while (free >= buffers) {
      if (free_.compare_exchange_weak(free, free - buffers, std::memory_order_acquire)) return true;
    }
    return false;
  }

  // OpenBLAS gives out the first free buffer, so holding those that are known leads to new ones.
  void map_buffers(int count) {
    std::array<void*, kMostBuffers> held{};
    size_t holding = 0;
    while (count > 0 && holding < kMostBuffers && known_count_ < kMostBuffers) {
      void* buffer = blas_memory_alloc(0);
      if (buffer == nullptr) break;
      held[holding++] = buffer;
      if (std::count(known_.begin(), known_.begin() + known_count_, buffer) > 0) continue;
      known_[known_count_++] = buffer;
      --count;
    }
    while (holding > 0) blas_memory_free(held[--holding]);
  }

  absl::Status map_first() {
    const support::Lock lock(mutex_);
    if (for_callers_ > 0) return absl::OkStatus();
    const support::Room room;
    if (for_workers_ > 0 && have_threads_ended() && !room.for_mapping(kBlasBufferBytes, "").ok()) {
      // A fork has ended the threads, so a caller can have the buffer of one.
      blas_num_threads = for_workers_--;
      blas_cpu_number = std::min(blas_cpu_number, blas_num_threads);
      lacks_threads_ = true;
    } else {
      BRAZE_RETURN_IF_ERROR(room.for_mapping(kBlasBufferBytes, kBlasPurpose));
      map_buffers(1);
    }
    give_back(1);
    ++for_callers_;
    return absl::OkStatus();
  }

  // Their buffers are still mapped, but their stacks may not fit any more.
  void restart_threads() {
    const support::Room room;
    const int threads = 1 + room.affordable(blas_num_threads - 1, default_stack_bytes());
    if (threads < blas_num_threads) {
      wanted_threads_ = std::max(wanted_threads_, blas_cpu_number);
      blas_num_threads = threads;
      blas_cpu_number = std::min(blas_cpu_number, threads);
      lacks_threads_ = true;
    }
    const support::StartingOwnThreads naming;
    goto_set_num_threads(blas_cpu_number);
  }

  // Once for each value of the cap, or each call would take another part of what is left.
  void add_threads() {
    const int64_t cap = support::address_space_cap();
    const int callers = for_callers_;
    if (cap == last_cap_ || !try_to_take(callers)) return;
    last_cap_ = cap;
    const support::Room room;
    const int threads =
        blas_num_threads + room.affordable(std::max(0, wanted_threads_ - blas_num_threads),
                                           kBlasBufferBytes + default_stack_bytes());
    if (threads > blas_num_threads) {
      map_buffers(threads - 1 - for_workers_);
      for_workers_ = std::max(for_workers_, threads - 1);
      const support::StartingOwnThreads naming;
      goto_set_num_threads(threads);
    }
    lacks_threads_ = threads < wanted_threads_;
    give_back(callers);
  }

  std::atomic<int> for_callers_ = 0;  // buffers that are mapped for calls
  std::atomic<int> free_ = 0;         // those of them that no call is using
  std::atomic<bool> lacks_threads_ = false;

  std::mutex mutex_;  // for the rest
  int for_workers_ = 0;
  int wanted_threads_ = 0;
  int64_t last_cap_ = 0;
  std::array<void*, kMostBuffers> known_{};
  size_t known_count_ = 0;
};

constinit BlasResources blas_resources;
constinit bool has_held_threads_back = false;

void start_blas_threads() {
  if (has_held_threads_back) blas_resources.start_late();
}

}  // namespace

// OpenBLAS's constructor runs before any of Braze's, and starts a thread for each core. Under a cap
// those would never get their buffers, and exit would wait for them. Only the resolver of an
// indirect function runs earlier: while the loader relocates, before even a sanitizer has started.
extern "C" [[gnu::visibility("hidden"), gnu::no_sanitize("address", "thread", "undefined")]] auto
braze_hold_blas_threads_back() -> void (*)() {
  if (has_openblas_threads() && blas_cpu_number == 0) {
    blas_num_threads = blas_cpu_number = 1;
    has_held_threads_back = true;
  }
  return start_blas_threads;
}

namespace {

[[gnu::ifunc("braze_hold_blas_threads_back")]] void release_blas_threads();

[[gnu::constructor]] void take_charge_of_blas() { release_blas_threads(); }

}  // namespace

absl::Status provide_for_blas(BlasThreads threads, const support::ForkGuard& /*guard*/) {
  return has_openblas_buffers() ? blas_resources.provide(threads) : absl::OkStatus();
}

BlasBuffer::BlasBuffer() {
  if (has_openblas_buffers()) blas_resources.take_buffer();
}

BlasBuffer::~BlasBuffer() {
  if (has_openblas_buffers()) blas_resources.give_back(1);
}

}  // namespace braze::runtime
