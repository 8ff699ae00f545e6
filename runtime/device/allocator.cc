#include "runtime/device/allocator.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ir/graph.h"
#include "support/fork_gate.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

// Live and cached blocks together stay within this, or one and a half times the peak if that is
// more. A loop then finds its blocks again, and a sweep over sizes does not keep them all.
constexpr int64_t kFreelyHeldBytes = int64_t{256} << 20;

// A loop's state is a few blocks. Sorting thousands would cost more than its launches.
constexpr int64_t kMaxOrderedBlocks = 64;

int64_t padded(int64_t bytes) { return ir::round_up(bytes, ir::kMaxAlignment); }

// Eight classes to each doubling, so that at most a ninth of a large block is wasted.
int64_t size_class(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  const int64_t mask = std::max<int64_t>(step, 256) - 1;
  return (bytes + mask) & ~mask;
}

std::string size_text(int64_t bytes) {
  constexpr double kMebibyte = 1 << 20;
  if (bytes < (1 << 20)) return absl::StrCat(bytes, " bytes");
  return absl::StrFormat("%.1f MiB", static_cast<double>(bytes) / kMebibyte);
}

}  // namespace

Buffer Buffer::borrow(void* data, int64_t bytes, std::function<void()> on_release) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(data) | bytes | ir::kMaxAlignment;
  return Buffer(new Block{.data = static_cast<std::byte*>(data),
                          .bytes = bytes,
                          .alignment = 1 << std::countr_zero(bits),
                          .on_release = std::move(on_release)});
}

Buffer Buffer::borrow_read_only(const void* data, int64_t bytes, std::function<void()> on_release) {
  Buffer buffer = borrow(const_cast<void*>(data), bytes, std::move(on_release));
  buffer.block_->read_only = true;
  return buffer;
}

void Buffer::release(Block* block) noexcept {
  if (block->allocator != nullptr) {
    block->allocator->recycle(block);
    return;
  }
  if (block->on_release) block->on_release();
  delete block;
}

absl::StatusOr<Buffer> Allocator::allocate(int64_t bytes) {
  Buffer buffer;
  BRAZE_RETURN_IF_ERROR(allocate({bytes}, &buffer));
  return buffer;
}

absl::Status Allocator::allocate(absl::Span<const int64_t> sizes, Buffer* buffers) {
  const support::ForkGuard guard;
  std::unique_lock lock(mutex_, std::defer_lock);
  for (const int64_t bytes : sizes) {
    Buffer& buffer = *buffers++;
    if (bytes == 0) continue;
    if (!lock) lock.lock();
    if (padded(bytes) > limit() - usage_.in_use) return out_of_memory(bytes, usage_);
    const int64_t capacity = capacity_for(bytes);
    std::vector<Block*>& cached = bin_of(capacity).blocks;
    usage_.in_use += padded(bytes);
    if (cached.empty()) {
      lock.unlock();
      BRAZE_ASSIGN_OR_RETURN(buffer, allocate_new(bytes, capacity));
      continue;
    }
    buffer.block_ = cached.back();
    cached.pop_back();
    usage_.cached -= capacity;
    usage_.peak = std::max(usage_.peak, usage_.in_use);
    buffer.block_->bytes = bytes;
    buffer.block_->handles.store(1, std::memory_order_relaxed);
  }
  return absl::OkStatus();
}

// Under a limit nothing is rounded up, so that all of the budget can be used.
int64_t Allocator::capacity_for(int64_t bytes) const {
  return limit() == kNoLimit ? size_class(bytes) : padded(bytes);
}

inline Allocator::Bin& Allocator::bin_of(int64_t capacity) {
  if (last_bin_.first != capacity) last_bin_ = {capacity, &bins_[capacity]};
  return *last_bin_.second;
}

void Allocator::order_cached(absl::Span<const int64_t> sizes) {
  const support::Lock lock(mutex_);
  for (const int64_t bytes : sizes) {
    const auto bin = bytes == 0 ? bins_.end() : bins_.find(capacity_for(bytes));
    if (bin == bins_.end() || bin->second.is_ordered) continue;
    std::vector<Block*>& blocks = bin->second.blocks;
    const auto count = std::min(std::ssize(blocks), kMaxOrderedBlocks);
    std::ranges::sort(blocks.end() - count, blocks.end(), std::greater(), &Block::data);
    bin->second.is_ordered = true;
  }
}

// The bytes already count as in use, so that other threads cannot take their part of the budget.
absl::StatusOr<Buffer> Allocator::allocate_new(int64_t bytes, int64_t capacity) {
  absl::Cleanup uncount = [&] {
    const support::Lock lock(mutex_);
    usage_.in_use -= padded(bytes);
  };
  auto block = std::make_unique<Block>();
  const Usage before = usage();
  const int64_t peak = std::max(before.peak, before.in_use);
  const int64_t room =
      std::min(limit(), std::max(kFreelyHeldBytes, peak + peak / 2)) - before.in_use;
  if (before.cached > room) shrink_cache(room);

  absl::StatusOr<std::byte*> data = source_.obtain(capacity);
  if (absl::IsResourceExhausted(data.status())) {
    release_cached();
    capacity = padded(bytes);
    data = source_.obtain(capacity);
  }

  if (!data.ok()) {
    std::move(uncount).Invoke();
    return absl::IsResourceExhausted(data.status()) ? out_of_memory(bytes, usage()) : data.status();
  }
  std::move(uncount).Cancel();
  block->data = *data;
  block->bytes = bytes;
  block->capacity = capacity;
  block->allocator = this;
  const support::Lock lock(mutex_);
  usage_.peak = std::max(usage_.peak, usage_.in_use);
  return Buffer(block.release());
}

void Allocator::recycle(Block* block) noexcept {
  try {
    const support::Lock lock(mutex_);
    usage_.in_use -= padded(block->bytes);
    Bin& bin = bin_of(block->capacity);
    bin.blocks.push_back(block);
    usage_.cached += block->capacity;
    bin.last_use = ++clock_;
    bin.is_ordered = false;
  } catch (const std::exception&) {  // the host has no room to list it
    source_.give_back(block->data, block->capacity);
    delete block;
  }
}

void Allocator::try_to_release_cached() {
  const support::ForkGuard guard;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  for (auto& [capacity, bin] : bins_) {
    for (Block* block : bin.blocks) {
      source_.give_back(block->data, capacity);
      delete block;
    }
    bin.blocks.clear();
  }
  usage_.cached = 0;
}

// The sizes that were used longest ago go first.
void Allocator::shrink_cache(int64_t bytes) {
  Block* unwanted = nullptr;  // a list that needs no memory, which may have run out
  {
    const support::Lock lock(mutex_);
    std::vector<std::pair<uint64_t, int64_t>> by_age;
    by_age.reserve(bins_.size());
    for (const auto& [capacity, bin] : bins_) by_age.emplace_back(bin.last_use, capacity);
    std::ranges::sort(by_age);
    last_bin_ = {};
    for (const auto& [last_use, capacity] : by_age) {
      std::vector<Block*>& blocks = bins_[capacity].blocks;
      for (; usage_.cached > bytes && !blocks.empty(); blocks.pop_back()) {
        blocks.back()->next = std::exchange(unwanted, blocks.back());
        usage_.cached -= capacity;
      }
      if (blocks.empty()) bins_.erase(capacity);
    }
  }
  while (unwanted != nullptr) {
    Block* block = std::exchange(unwanted, unwanted->next);
    source_.give_back(block->data, block->capacity);
    delete block;
  }
}

void Allocator::release_cached() {
  shrink_cache(0);
  source_.trim();
}

void Allocator::set_limit(int64_t bytes) {
  {
    const support::Lock lock(mutex_);
    limit_ = bytes;
  }
  if (bytes != kNoLimit) release_cached();
}

void Allocator::reset_peak() {
  const support::Lock lock(mutex_);
  usage_.peak = usage_.in_use;
}

Allocator::Usage Allocator::usage() const {
  const support::Lock lock(mutex_);
  return usage_;
}

absl::Status Allocator::out_of_memory(int64_t bytes, const Usage& usage) const {
  const bool past_limit = padded(bytes) > limit() - usage.in_use;
  const std::string cause =
      past_limit ? "the limit is " + size_text(limit())
      : padded(bytes) > source_.largest_block()
          ? "the device's largest buffer has " + size_text(source_.largest_block())
          : "the device has no room";
  return absl::ResourceExhaustedError(
      absl::StrCat("out of memory on ", device_name_, ": ", size_text(bytes), " more are needed, ",
                   size_text(usage.in_use), " are in use, and ", cause));
}

}  // namespace braze::runtime
