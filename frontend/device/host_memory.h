// Turns a lack of the host's memory into OutOfMemory. The library's own `new` throws that too.
#pragma once

#include <new>

#include "braze/error.h"
#include "support/address_space.h"

namespace braze::frontend {

// At the current call. It works even if nothing can be allocated.
[[noreturn]] void fail_for_host_memory();

// For the places where failing is safe, and which all work soon passes.
inline void check_host_memory() {
  if (!support::has_reserve()) [[unlikely]]
    fail_for_host_memory();
}

// Gives the status of `work`, or kResourceExhausted if an allocation throws, so that the caller can
// try smaller plans.
template <class Work>
auto or_exhausted(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const OutOfMemory&) {
    return support::no_room_to("plan and run");
  } catch (const std::bad_alloc&) {  // from inside another library
    return support::no_room_to("plan and run");
  }
}

}  // namespace braze::frontend
