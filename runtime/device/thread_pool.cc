// A caller posts its loop on a board, wakes some workers, and starts on the loop itself. So the
// loop ends however few workers there are, and several callers can share them.
//
// A loop is cut into one share for each thread, and each share into pieces. A thread starts on the
// same share in every loop, whose data may still be in its cache, and then helps with the others.
#include "runtime/device/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>

#include <bit>
#include "absl/container/fixed_array.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "support/address_space.h"
#include "support/fork_gate.h"
#include "support/own_threads.h"

namespace braze::runtime {
namespace {

// Some ten microseconds of vector code, which is what handing work to another thread can cost.
constexpr int64_t kLeastCostPerPiece = int64_t{1} << 17;
// Enough that a thread which starts late or runs slowly holds up little.
constexpr int64_t kPiecesPerShare = 32;
constexpr int64_t kWorkerStackBytes = int64_t{4} << 20;
// Waking a thread takes tens of microseconds, and the next loop often comes sooner than this.
constexpr std::chrono::microseconds kSpinTime{100};
// A pool that lacks workers tries again after this many loops.
constexpr uint32_t kLoopsBetweenAttempts = 64;

constinit std::atomic<int> thread_share = 0;

// 0 if it is not set.
absl::StatusOr<int> read_thread_count(int cores) {
  const char* text = std::getenv("BRAZE_NUM_THREADS");
  if (text == nullptr || *text == '\0') return 0;
  int threads = 0;
  if (!absl::SimpleAtoi(text, &threads) || threads < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("BRAZE_NUM_THREADS is \"", text, "\", but must be a whole number from 1 up"));
  }
  return std::min(threads, cores);
}

// A number that threads can wait on. std::atomic's own waiting keeps state outside the object,
// which a child of fork could not replace, and cannot wake a given number of threads.
struct alignas(64) Signal {
  void wait_while(uint32_t old) {
    // Yielding would give a busy machine's core away for a whole time slice, which no wake-up ends.
    constexpr int kPausesPerLook = 32;
    const auto end = std::chrono::steady_clock::now() + kSpinTime;
    do {
      for (int i = 0; i < kPausesPerLook; ++i) {
        if (value != old) return;
        _mm_pause();
      }
    } while (std::chrono::steady_clock::now() < end);
    ++sleepers;
    while (value == old) syscall(SYS_futex, &value, FUTEX_WAIT_PRIVATE, old, nullptr);
    --sleepers;
  }
  void wake(int threads) {
    if (sleepers > 0) syscall(SYS_futex, &value, FUTEX_WAKE_PRIVATE, threads);
  }

  std::atomic<uint32_t> value = 0;
  std::atomic<int> sleepers = 0;
};

class SharedLoop {
 public:
  using Body = absl::FunctionRef<void(int64_t, int64_t)>;

  SharedLoop(int64_t count, int64_t pieces, int shares, Body body)
      : body_(body),
        count_(count),
        per_share_(std::min(pieces / shares, kPiecesPerShare)),
        shares_(shares) {
    // Smaller pieces cost little once the threads are there, and even out the shares.
    constexpr int64_t kLeastPerShare = 4;
    per_share_ = std::max(per_share_, std::min(kLeastPerShare, (count + shares - 1) / shares));
  }

  // Returns once every piece has been started.
  void work(size_t thread) noexcept {
    if (_mm_getcsr() != arithmetic_mode_) _mm_setcsr(arithmetic_mode_);
    for (size_t i = 0; i < shares_.size(); ++i) {
      const size_t share = (thread + i) % shares_.size();
      std::atomic<int64_t>& taken = shares_[share].taken;
      while (taken.load(std::memory_order_relaxed) < per_share_) {
        const int64_t piece = taken.fetch_add(1, std::memory_order_relaxed);
        if (piece < per_share_) run(static_cast<int64_t>(share) * per_share_ + piece);
      }
    }
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> taken = 0;
  };
  static constexpr size_t kInlineShares = 64;

  void run(int64_t piece) const {
    const int64_t pieces = per_share_ * std::ssize(shares_);
    const auto start = [&](int64_t i) {
      return count_ / pieces * i + count_ % pieces * i / pieces;
    };
    const int64_t begin = start(piece);
    const int64_t end = start(piece + 1);
    if (begin < end) body_(begin, end);
  }

  Body body_;
  int64_t count_;
  int64_t per_share_;
  unsigned arithmetic_mode_ = _mm_getcsr();  // the caller's, so that no result depends on a thread
  absl::FixedArray<Share, kInlineShares> shares_;
};

// It is never destroyed: the destructors of globals may still compute.
class WorkerPool {
 public:
  void run(int64_t count, int64_t pieces, SharedLoop::Body body) {
    const int shares = static_cast<int>(std::min<int64_t>(pieces, 1 + hire()));
    SharedLoop loop(count, pieces, shares, body);
    auto* const place =
        std::ranges::find_if(board_, [](Place& place) { return !place.is_taken.exchange(true); });
    if (place == board_.end()) return body(0, count);  // the cores have enough to do
    place->loop = &loop;
    ++posted_.value;
    posted_.wake(shares - 1);
    loop.work(0);
    place->loop = nullptr;
    while (const uint32_t helpers = place->helpers.value) place->helpers.wait_while(helpers);
    place->is_taken = false;
  }

 private:
  struct Place {
    std::atomic<bool> is_taken = false;
    std::atomic<SharedLoop*> loop = nullptr;
    Signal helpers;  // workers that may be using the loop
  };

  // Starts the workers that are missing, if it can. Gives the number that there are.
  int hire() {
    const int wanted = *host_threads() - 1;
    if (workers_ >= wanted) return wanted;
    if (attempts_++ % kLoopsBetweenAttempts != 0) return workers_;
    const support::Lock lock(hiring_);
    const support::Room room;
    // What the present workers took counts too, or each attempt would take another part.
    int missing = room.affordable(wanted, kWorkerStackBytes) - workers_;
    const support::StartingOwnThreads naming;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kWorkerStackBytes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    const auto start = [](void* pool) -> void* { static_cast<WorkerPool*>(pool)->serve(); };
    for (pthread_t id{}; missing > 0 && pthread_create(&id, &attributes, start, this) == 0;
         --missing) {
      ++workers_;
    }
    pthread_attr_destroy(&attributes);
    return workers_;
  }

  [[noreturn]] void serve() {
    support::ForkGuard::exempt_this_thread();
    const size_t number = ++started_;
    while (true) {
      const uint32_t seen = posted_.value;
      for (Place& place : board_) {
        if (place.loop == nullptr) continue;
        ++place.helpers.value;
        if (SharedLoop* loop = place.loop) loop->work(number);
        if (--place.helpers.value == 0) place.helpers.wake(1);
      }
      posted_.wait_while(seen);
    }
  }

  std::array<Place, 16> board_;
  Signal posted_;
  std::mutex hiring_;
  std::atomic<int> workers_ = 0;
  std::atomic<size_t> started_ = 0;
  std::atomic<uint32_t> attempts_ = 0;
};

constinit WorkerPool worker_pool;

// A child of fork has none of the workers, so it starts again.
[[gnu::constructor]] void renew_pool_in_children() {
  pthread_atfork(nullptr, nullptr, [] { new (&worker_pool) WorkerPool; });
}

}  // namespace

CoreSet usable_cores() {
  std::array<cpu_set_t, CoreSet().size() / CPU_SETSIZE> sets{};
  if (sched_getaffinity(0, sizeof(sets), sets.data()) != 0) return 1;
  return std::bit_cast<CoreSet>(sets);
}

absl::StatusOr<int> host_threads() {
  static const auto kCores = static_cast<int>(usable_cores().count());
  static const auto* const kAsked = new absl::StatusOr<int>(read_thread_count(kCores));
  if (!kAsked->ok() || **kAsked > 0) return *kAsked;
  return host_thread_share() > 0 ? host_thread_share() : kCores;
}

void share_host_threads(int threads) { thread_share = threads; }
int host_thread_share() { return thread_share.load(std::memory_order_relaxed); }

void parallel_for(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t pieces = std::min(count, cost / kLeastCostPerPiece);
  if (pieces < 2 || *host_threads() == 1) {
    body(0, count);
    return;
  }
  const support::ForkGuard guard;
  worker_pool.run(count, pieces, body);
}

}  // namespace braze::runtime
