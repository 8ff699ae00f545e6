// Which Philox streams a random draw takes: at once, or at each replay of a program being traced.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "braze/tensor.h"

namespace braze::frontend {

// The next unused stream of a generator.
using StreamCounter = std::shared_ptr<std::atomic<uint64_t>>;

// Reserves `count` streams, and gives the first as a u64[].
Tensor take_streams(const StreamCounter& counter, uint64_t count, Device device);

// While one lives, this thread's draws count from a placeholder, and leave their generator as it
// is.
class TracedDraws {
 public:
  struct Entry {
    StreamCounter counter;
    Tensor first;  // the placeholder
    uint64_t count = 0;
  };

  TracedDraws();
  TracedDraws(const TracedDraws&) = delete;
  TracedDraws& operator=(const TracedDraws&) = delete;
  ~TracedDraws();

  static bool active();
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

 private:
  friend Tensor take_streams(const StreamCounter& counter, uint64_t count, Device device);
  TracedDraws* outer_;
  std::vector<Entry> entries_;
};

}  // namespace braze::frontend
