#include "runtime/distributed/lapses.h"

#include <atomic>

#include "support/fork_gate.h"

namespace braze::runtime {
namespace {

constinit std::mutex mutex;
constinit std::atomic<int64_t> failures = 0;

Lapses& lapses() {
  static auto* const kLapses = new Lapses;  // the job of the program's exit reads it
  return *kLapses;
}

}  // namespace

Lapses own_lapses() {
  const support::Lock lock(mutex);
  return lapses();
}

void note_lapse(std::string call) {
  const support::Lock lock(mutex);
  lapses() = {lapses().count + 1, std::move(call)};
  ++failures;
}

void note_shared_failure() { ++failures; }

int64_t failures_noted() { return failures; }

}  // namespace braze::runtime
