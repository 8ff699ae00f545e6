// OpenCL's buffers have no addresses, and the rest of Braze adds offsets to addresses. So each gets
// one that is made up of its number. No processor can follow it.
#pragma once

#include <cstddef>
#include <mutex>
#include <vector>

#include "runtime/opencl/loader.h"

namespace braze::runtime::opencl {

struct BufferPlace {
  cl_mem buffer = nullptr;
  size_t offset = 0;  // in bytes
};

// For the thread that has the device's queue.
class BufferTable {
 public:
  static constexpr int kOffsetBits = 40;
  static constexpr uint64_t kMostBuffers = uint64_t{1} << 22;

  [[nodiscard]] bool is_full() const { return unused_.empty() && buffers_.size() == kMostBuffers; }

  std::byte* add(cl_mem buffer) {
    if (unused_.empty()) {
      unused_.push_back(buffers_.size());
      buffers_.emplace_back();
    }
    const uint64_t number = unused_.back();
    unused_.pop_back();
    buffers_[number] = buffer;
    return reinterpret_cast<std::byte*>((kMostBuffers + number) << kOffsetBits);
  }

  cl_mem remove(const std::byte* start) {
    const uint64_t number = number_of(reinterpret_cast<uint64_t>(start));
    unused_.push_back(number);
    ++removals_;
    return std::exchange(buffers_[number], nullptr);
  }

  // An empty value has the address 0, and no buffer.
  [[nodiscard]] BufferPlace find(uint64_t address) const {
    const uint64_t number = number_of(address);
    if (number >= buffers_.size()) return {};
    return {buffers_[number], address & ((uint64_t{1} << kOffsetBits) - 1)};
  }
  [[nodiscard]] BufferPlace find(const void* address) const {
    return find(reinterpret_cast<uint64_t>(address));
  }

  // Until this changes, equal addresses mean the same buffer.
  [[nodiscard]] uint64_t removals() const { return removals_; }

 private:
  static uint64_t number_of(uint64_t address) { return (address >> kOffsetBits) - kMostBuffers; }

  std::vector<cl_mem> buffers_;
  std::vector<uint64_t> unused_;
  uint64_t removals_ = 0;
};

}  // namespace braze::runtime::opencl
