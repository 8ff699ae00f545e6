// One device's memory budget, and the freed blocks that it keeps for reuse. A device's work is
// ordered, so a block can be handed out again while queued work still uses it.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/device/buffer.h"

namespace braze::runtime {

// Where blocks come from. Only try_to_release_cached() holds the allocator's lock in these.
class MemorySource {
 public:
  virtual ~MemorySource() = default;
  // Aligned to 256 bytes. kResourceExhausted if the device is full.
  virtual absl::StatusOr<std::byte*> obtain(int64_t bytes) = 0;
  virtual void give_back(std::byte* data, int64_t bytes) = 0;
  [[nodiscard]] virtual int64_t largest_block() const {
    return std::numeric_limits<int64_t>::max();
  }
  // Lets other users of the device have what was given back.
  virtual void trim() {}
};

class Allocator {
 public:
  static constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

  struct Usage {
    int64_t in_use = 0;
    int64_t peak = 0;
    int64_t cached = 0;
  };

  // The source and the allocator outlive every buffer.
  Allocator(MemorySource& source, std::string device_name)
      : source_(source), device_name_(std::move(device_name)) {}

  absl::StatusOr<Buffer> allocate(int64_t bytes);
  // Fills the empty `buffers`, taking the lock once if all their sizes are cached.
  absl::Status allocate(absl::Span<const int64_t> sizes, Buffer* buffers);
  // Makes the next blocks of these sizes depend on which are free, not on the order of their
  // release. A loop's addresses then soon come back.
  void order_cached(absl::Span<const int64_t> sizes);
  void set_limit(int64_t bytes);
  [[nodiscard]] int64_t limit() const { return limit_.load(std::memory_order_relaxed); }
  void reset_peak();
  void release_cached();  // lets other users of the device have the freed blocks
  [[nodiscard]] Usage usage() const;
  // Frees the cached blocks without allocating, unless the allocator is busy.
  void try_to_release_cached();

 private:
  friend class Buffer;
  using Block = Buffer::Block;
  struct Bin {
    std::vector<Block*> blocks;
    uint64_t last_use = 0;
    bool is_ordered = false;
  };

  [[nodiscard]] int64_t capacity_for(int64_t bytes) const;
  Bin& bin_of(int64_t capacity);
  absl::StatusOr<Buffer> allocate_new(int64_t bytes, int64_t capacity);
  void recycle(Block* block) noexcept;
  void shrink_cache(int64_t bytes);
  [[nodiscard]] absl::Status out_of_memory(int64_t bytes, const Usage& usage) const;

  MemorySource& source_;
  const std::string device_name_;
  mutable std::mutex mutex_;
  std::atomic<int64_t> limit_ = kNoLimit;  // written under the lock
  Usage usage_;
  uint64_t clock_ = 0;
  absl::flat_hash_map<int64_t, Bin> bins_;  // by capacity
  std::pair<int64_t, Bin*> last_bin_;       // blocks of one size tend to come together
};

}  // namespace braze::runtime
