// Makes fork wait until no other thread is in the middle of something that the child would need.
//
// A child has only the thread that forked. A lock that another thread held would stay locked, and
// what it was changing would stay half changed. So such work runs under a ForkGuard, and fork
// closes a gate, waits for the guards of other threads to end, and opens the gate again in both
// processes.
//
//   const support::Lock lock(mutex_);  // instead of std::lock_guard
//   const support::ForkGuard guard;    // around a foreign library, or a claim on something shared
//
// The initialisation of a function's static has a guard without asking. Guards nest. The user's own
// code must not run under one, because it may wait for the thread that forks.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>

namespace braze::support {

// It takes no lock and no atomic instruction: the thread that forks pays for the ordering.
class ForkGuard {
 public:
  ForkGuard() : visitor_(enter()) {}
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() { leave(*visitor_); }

  // For a new thread that works only while another waits for it under a guard. It never stops at
  // the gate, which would keep that guard from ending.
  static void exempt_this_thread();

 private:
  friend class ForkGate;

  // A thread's count of guards, which only that thread writes.
  struct alignas(64) Visitor {
    std::atomic<int> depth = 0;
    std::atomic<bool> is_taken = true;
    std::atomic<const void*> thread = nullptr;
    Visitor* next = nullptr;
  };

  // A shared library reaches a thread-local variable through a call, which would cost more than all
  // the rest. So a small table, indexed by the thread's own address, comes first.
  static constexpr int kShortcutBits = 10;
  static std::atomic<Visitor*>& shortcut(const void* thread) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return shortcuts[reinterpret_cast<uintptr_t>(thread) * kGoldenRatio >> (64 - kShortcutBits)];
  }

  [[gnu::always_inline]] static Visitor* enter() {
    const void* thread = __builtin_thread_pointer();
    Visitor* visitor = shortcut(thread).load(std::memory_order_acquire);
    if (visitor == nullptr || visitor->thread.load(std::memory_order_relaxed) != thread)
        [[unlikely]]
      visitor = find_own();
    const int depth = visitor->depth.load(std::memory_order_relaxed);
    visitor->depth.store(depth + 1, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (is_closed.load(std::memory_order_acquire) && depth == 0) [[unlikely]]
      wait_outside(*visitor);
    return visitor;
  }
  static void leave(Visitor& visitor) {
    visitor.depth.store(visitor.depth.load(std::memory_order_relaxed) - 1,
                        std::memory_order_release);
  }
  static Visitor* find_own();
  static void wait_outside(Visitor& visitor);

  [[gnu::visibility("hidden")]] static inline constinit std::array<std::atomic<Visitor*>,
                                                                   1 << kShortcutBits> shortcuts{};
  [[gnu::visibility("hidden")]] static inline constinit std::atomic<bool> is_closed = false;

  Visitor* visitor_;
};

// Holds a mutex that no child of fork will find locked.
class Lock {
 public:
  explicit Lock(std::mutex& mutex) : lock_(mutex) {}

 private:
  ForkGuard guard_;
  std::lock_guard<std::mutex> lock_;
};

}  // namespace braze::support
