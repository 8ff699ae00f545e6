// What tracing keeps for each thread. A shared library reaches a thread-local variable through a
// call, so it is all in one, which a function looks up once and passes on.
#pragma once

#include <cstddef>
#include <cstdint>

namespace braze::frontend {

class Call;
class PendingList;

// Spare memory for nodes.
struct NodePool {
  struct Spare {
    Spare* next;
  };
  Spare* first = nullptr;
  int room = 0;
  bool opened = false;
};

// What a thread knows of its pending work. See auto_eval.h for how it is used.
struct PendingWork {
  PendingList* list = nullptr;
  bool has_ended = false;  // the thread's destructors have run
  uint64_t body = 0;       // the innermost TraceScope of a loop's body, which takes every operation
  uint64_t clock = 0;      // the last Node::order

  // Dropped tensors that pending work may be keeping alive, as sums of Node::share: those that
  // were found by the last survey, and those dropped since. A new thread looks once, for what
  // threads that have ended left behind.
  float pinned = 1;
  float dropped = 0;
  bool has_dropped_more = true;  // since the last allocation
  // The bytes of those that have outlived an evaluation, and the clock at that evaluation.
  double outlived = 0;
  uint64_t outlived_at = 0;

  int64_t largest = 0;      // no pending operation has more elements
  size_t left_pending = 0;  // operations that the last attempt to store them has left
  bool needs_survey = false;
};

// It has no destructor, because global and thread-local tensors may be dropped after the thread's
// destructors have run.
struct ThreadState {
  const Call* outermost = nullptr;
  const char* scope = "";  // see scoped_name.h
  NodePool pool;
  PendingWork work;
  uint64_t effects = 0;     // that it has recorded; see effects.h
  uint64_t generation = 0;  // see deferred.h
};

[[gnu::visibility("hidden")]] inline constinit thread_local ThreadState thread_state;

inline ThreadState& this_thread() {
  ThreadState* state = &thread_state;
  asm("" : "+r"(state));  // GCC would otherwise look it up again at each use
  return *state;
}

}  // namespace braze::frontend
