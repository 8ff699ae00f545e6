// A shared handle on memory of one device.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

namespace braze::runtime {

class Allocator;

// The default handle is the buffer of no bytes, on every device. Dropping the last handle never
// waits or fails, also while queued work still uses the memory.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer& other) noexcept : block_(other.block_) {
    if (block_ != nullptr) block_->handles.fetch_add(1, std::memory_order_relaxed);
  }
  Buffer(Buffer&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Buffer() {
    // Nobody can copy the only handle, so dropping it needs no atomic write.
    if (block_ != nullptr && (block_->handles.load(std::memory_order_acquire) == 1 ||
                              block_->handles.fetch_sub(1, std::memory_order_acq_rel) == 1)) {
      release(block_);
    }
  }

  // Memory that belongs to someone else. `on_release`, if set, runs when the last handle goes.
  static Buffer borrow(void* data, int64_t bytes, std::function<void()> on_release = {});
  static Buffer borrow_read_only(const void* data, int64_t bytes,
                                 std::function<void()> on_release = {});

  // An address on the device, which on the CPU can be read directly.
  [[nodiscard]] std::byte* data() const { return block_ == nullptr ? nullptr : block_->data; }
  [[nodiscard]] int64_t bytes() const { return block_ == nullptr ? 0 : block_->bytes; }
  // For ir::ParameterInfo.
  [[nodiscard]] int alignment() const { return block_ == nullptr ? 16 : block_->alignment; }
  [[nodiscard]] bool is_borrowed() const {
    return block_ != nullptr && block_->allocator == nullptr;
  }
  // Whether it is borrowed, and the application may free it at any time.
  [[nodiscard]] bool may_dangle() const { return is_borrowed() && !block_->on_release; }
  [[nodiscard]] bool is_read_only() const { return block_ != nullptr && block_->read_only; }
  [[nodiscard]] bool overlaps(const Buffer& other) const {
    return data() < other.data() + other.bytes() && other.data() < data() + bytes();
  }
  // Whether the memory is ours and this is its only handle, so that a plan may overwrite it.
  [[nodiscard]] bool solely_owned() const {
    return block_ != nullptr && block_->allocator != nullptr &&
           block_->handles.load(std::memory_order_acquire) == 1;
  }

 private:
  friend class Allocator;
  struct Block {
    std::byte* data = nullptr;
    int64_t bytes = 0;
    int64_t capacity = 0;
    std::atomic<int64_t> handles = 1;
    int alignment = 16;
    bool read_only = false;
    Allocator* allocator = nullptr;  // null for borrowed memory
    std::function<void()> on_release;
    Block* next = nullptr;  // among those that the allocator is giving back
  };

  explicit Buffer(Block* block) : block_(block) {}
  static void release(Block* block) noexcept;

  Block* block_ = nullptr;
};

}  // namespace braze::runtime
