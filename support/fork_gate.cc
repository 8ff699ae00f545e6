#include "support/fork_gate.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <new>
#include <thread>

namespace braze::support {

// The side of the thread that forks.
class ForkGate {
 public:
  using Visitor = ForkGuard::Visitor;

  static void install() {
    pthread_key_create(&ending, [](void* visitor) {
      own = nullptr;
      vacate(*static_cast<Visitor*>(visitor));
    });
    pthread_atfork(close, open, open_in_child);
    is_installed = true;
  }

  // Visitors are reused and never freed, so the list can be read without a lock.
  static Visitor* enrol() {
    Visitor* visitor = visitors;
    while (visitor != nullptr && visitor->is_taken.exchange(true)) visitor = visitor->next;
    if (visitor == nullptr) {
      visitor = new (std::nothrow) Visitor{.next = visitors};
      if (visitor == nullptr) return exempt();  // a destructor may be asking, and cannot throw
      while (!visitors.compare_exchange_weak(visitor->next, visitor)) {
      }
    }
    if (is_installed) {
      pthread_setspecific(ending, visitor);
      visitor->thread = __builtin_thread_pointer();
      ForkGuard::shortcut(visitor->thread) = visitor;
    }
    return visitor;
  }

  // It is in no list, and always inside.
  static Visitor* exempt() {
    static constinit thread_local Visitor visitor = {.depth = 1};
    return &visitor;
  }

  static void wait_outside(Visitor& visitor) {
    do {
      visitor.depth = 0;
      while (ForkGuard::is_closed) std::this_thread::sleep_for(kPoll);
      visitor.depth = 1;
    } while (ForkGuard::is_closed);
  }

  // A guard whose two ends are in different functions.
  static void enter() {
    Visitor& visitor = *ForkGuard::find_own();
    if (visitor.depth++ == 0 && ForkGuard::is_closed) wait_outside(visitor);
  }
  static void leave() { ForkGuard::leave(*own); }

  static inline constinit thread_local Visitor* own = nullptr;

 private:
  static constexpr std::chrono::microseconds kPoll{100};
  static constexpr std::chrono::milliseconds kFirstPatience{100};

  static void vacate(Visitor& visitor) {
    visitor.thread = nullptr;
    visitor.depth = 0;
    visitor.is_taken = false;
  }

  static bool has_other(bool (*is_wanted)(const Visitor&)) {
    for (const Visitor* visitor = visitors; visitor != nullptr; visitor = visitor->next) {
      if (visitor != own && is_wanted(*visitor)) return true;
    }
    return false;
  }

  // After this, each other thread has either seen the closed gate or published its depth.
  static void order_other_threads() {
    if (!has_other([](const Visitor& visitor) { return visitor.is_taken.load(); })) return;
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) != 0 ||
        syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0) {
      std::this_thread::sleep_for(10 * kPoll);  // far longer than a store stays in its buffer
    }
  }

  static bool empties_within(std::chrono::milliseconds patience) {
    const auto end = std::chrono::steady_clock::now() + patience;
    while (has_other([](const Visitor& visitor) { return visitor.depth > 0; })) {
      if (std::chrono::steady_clock::now() > end) return false;
      std::this_thread::sleep_for(kPoll);
    }
    return true;
  }

  static void close() {
    // A signal handler may fork under a guard. The others could then be waiting for this thread.
    if (own != nullptr && own->depth > 0) return;
    const int saved_errno = errno;
    forking.lock();
    enter();  // the application's own handlers may use Braze
    has_closed = true;
    for (auto patience = kFirstPatience;; patience *= 2) {
      ForkGuard::is_closed = true;
      order_other_threads();
      if (empties_within(patience)) break;
      // A thread at the gate may hold a foreign lock that one inside is waiting for.
      ForkGuard::is_closed = false;
      std::this_thread::sleep_for(10 * kPoll);
    }
    errno = saved_errno;
  }

  static void open() {
    if (!has_closed) return;
    has_closed = false;
    ForkGuard::is_closed = false;
    leave();
    forking.unlock();
  }

  static void open_in_child() {
    for (Visitor* visitor = visitors; visitor != nullptr; visitor = visitor->next) {
      if (visitor != own) vacate(*visitor);
    }
    open();
  }

  static inline constinit std::atomic<Visitor*> visitors = nullptr;
  static inline constinit std::mutex forking;
  static inline constinit thread_local bool has_closed = false;
  static inline constinit pthread_key_t ending = 0;
  static inline constinit bool is_installed = false;
};

namespace {

// Handlers that were installed later prepare earlier. So this one stops Braze's calls of OpenBLAS
// before that library's own handler ends its threads.
[[gnu::constructor]] void install_fork_gate() { ForkGate::install(); }

}  // namespace

void ForkGuard::exempt_this_thread() { ForkGate::own = ForkGate::exempt(); }

ForkGuard::Visitor* ForkGuard::find_own() {
  if (ForkGate::own == nullptr) ForkGate::own = ForkGate::enrol();
  return ForkGate::own;
}

void ForkGuard::wait_outside(Visitor& visitor) { ForkGate::wait_outside(visitor); }

// The linker's --wrap sends the first initialisation of each function's static here, LLVM's too.
int real_begin_static(int64_t* flag) asm("__real___cxa_guard_acquire");
void real_end_static(int64_t* flag) asm("__real___cxa_guard_release");
void real_abandon_static(int64_t* flag) asm("__real___cxa_guard_abort");
int begin_static(int64_t* flag) asm("__wrap___cxa_guard_acquire");
void end_static(int64_t* flag) asm("__wrap___cxa_guard_release");
void abandon_static(int64_t* flag) asm("__wrap___cxa_guard_abort");

int begin_static(int64_t* flag) {
  ForkGate::enter();
  const int must_initialise = real_begin_static(flag);
  if (must_initialise == 0) ForkGate::leave();
  return must_initialise;
}

void end_static(int64_t* flag) {
  real_end_static(flag);
  ForkGate::leave();
}

void abandon_static(int64_t* flag) {
  real_abandon_static(flag);
  ForkGate::leave();
}

}  // namespace braze::support
