// Living under a cap on the process's memory (`ulimit -v` or `ulimit -d`).
//
// Much code cannot survive a failed allocation: LLVM, OpenBLAS, Abseil's hash tables, destructors
// and a growing stack. Two things keep failures away from it.
//
// - Work that needs much memory first asks for a Room, and does not start without one.
// - A small allocation that fails spends a reserve and succeeds. The next operation or evaluation
//   calls has_reserve(), and fails cleanly unless the reserve can be taken back.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "support/fork_gate.h"

namespace braze::support {

inline constexpr int64_t kNoCap = std::numeric_limits<int64_t>::max();

// In bytes. The program may change it at any time, so this asks the system.
int64_t address_space_cap();

// Under a cap, finds out whether some bytes are free, and keeps other Rooms waiting while it lives,
// so that two threads do not count on the same bytes. Without a cap it only asks for the cap.
// A thread has one at a time.
class Room {
 public:
  Room();

  [[nodiscard]] bool is_capped() const { return lock_.has_value(); }
  // For one new mapping, or for many calls of malloc. Both free what is cached if they have to.
  [[nodiscard]] absl::Status for_mapping(int64_t bytes, std::string_view purpose) const;
  [[nodiscard]] absl::Status for_heap(int64_t bytes, std::string_view purpose) const;
  // How many of `count` optional things, such as threads, to keep for good. They get a small part
  // of what is free, because tensors matter more.
  [[nodiscard]] int affordable(int count, int64_t bytes_each) const;

 private:
  std::optional<Lock> lock_;
};

// kResourceExhausted: "out of memory on the host: no room to <purpose>".
absl::Status no_room_to(std::string_view purpose);

// `release` frees memory that is only kept for reuse. It may be called within any allocation.
void set_cache_releaser(void (*release)());

// What to try, in this order, when an allocation has failed.
void release_caches();
void spend_reserve();

[[gnu::visibility("hidden")]] inline constinit std::atomic<bool> is_reserve_spent = true;
bool take_reserve_back();
inline bool has_reserve() {
  return !is_reserve_spent.load(std::memory_order_relaxed) || take_reserve_back();
}

}  // namespace braze::support
