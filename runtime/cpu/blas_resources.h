// Gets OpenBLAS its memory and threads before it needs them, because it cannot report a failure.
//
// Each of its threads, and each call in progress, takes a buffer of 128 MiB from one table. It maps
// a buffer when none is free, keeps it for good, and retries for ever if the mapping fails. It
// raises SIGINT if a thread cannot start. With any other BLAS, nothing here has an effect.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "support/fork_gate.h"

namespace braze::runtime {

enum class BlasThreads : uint8_t { kOnlyTheCaller, kMaybeSeveral };

// Comes before a step's calls, under the step's ForkGuard. kResourceExhausted if they would not
// fit.
absl::Status provide_for_blas(BlasThreads threads, const support::ForkGuard& guard);

// Lets this thread call the BLAS or LAPACK, after provide_for_blas(). Under a cap on address space
// it waits for another call's buffer rather than mapping one more.
class BlasBuffer {
 public:
  BlasBuffer();
  BlasBuffer(const BlasBuffer&) = delete;
  BlasBuffer& operator=(const BlasBuffer&) = delete;
  ~BlasBuffer();
};

}  // namespace braze::runtime
