// The host's threads. They are Braze's own, because oneTBB's do not come back in a child of fork,
// and end the process if one of them cannot start.
#pragma once

#include <cstdint>

#include <bitset>
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace braze::runtime {

using CoreSet = std::bitset<16384>;
CoreSet usable_cores();  // by this thread; the first, if that is not known

// BRAZE_NUM_THREADS, read once, but no more than the cores that this process may use. Without the
// variable it is all of them, or the share.
absl::StatusOr<int> host_threads();
// For a rank that has its cores in common with others. The share is 0 until it is set.
void share_host_threads(int threads);
int host_thread_share();

// Calls body(begin, end) on pieces of [0, count), on several threads if that pays. `cost` is about
// how many scalar instructions all of it takes. The CPU device must be open. `body` does not throw,
// and under a cap on address space does not allocate: a thread's first allocation takes 64 MiB of
// it.
void parallel_for(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> body);

}  // namespace braze::runtime
