#include "support/address_space.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"

namespace braze::support {
namespace {

// More than an operation, or an evaluation with a known plan, allocates in small pieces.
constexpr int64_t kReserveBytes = int64_t{4} << 20;
// Stays free for the stack, and for allocations inside other libraries.
constexpr int64_t kHeadroomBytes = int64_t{2} << 20;
// Optional things take at most one part in this many of what is free.
constexpr int64_t kPartsOfFreeSpace = 4;

// The heap is measured and reserved in pieces, so that the gaps in it count.
struct HeapPiece {
  static constexpr int64_t kBytes = int64_t{256} << 10;
  HeapPiece* next;
};

constinit std::mutex room_mutex;
constinit std::atomic<HeapPiece*> reserve = nullptr;
constinit std::atomic<void (*)()> cache_releaser = nullptr;

void free_pieces(HeapPiece* first) {
  while (first != nullptr) std::free(std::exchange(first, first->next));
}

// All of them, or null.
HeapPiece* take_pieces(int64_t bytes) {
  HeapPiece* first = nullptr;
  for (; bytes > 0; bytes -= HeapPiece::kBytes) {
    auto* piece = static_cast<HeapPiece*>(std::malloc(HeapPiece::kBytes));
    if (piece == nullptr) {
      free_pieces(first);
      return nullptr;
    }
    piece->next = std::exchange(first, piece);
  }
  return first;
}

bool can_map(int64_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return false;
  munmap(start, bytes);
  return true;
}

bool can_allocate(int64_t bytes) {
  if (can_map(bytes + kHeadroomBytes)) return true;
  HeapPiece* pieces = take_pieces(bytes);
  const bool fits = pieces != nullptr && can_map(kHeadroomBytes);
  free_pieces(pieces);
  return fits;
}

// glibc gives a thread a heap of 64 MiB. If that does not fit, it maps a page for each allocation.
bool takes_a_page_for_each_allocation() {
  constexpr size_t kUnusualBytes = 2000;  // too large for the thread's cache of freed blocks
  void* block = std::malloc(kUnusualBytes);
  const bool is_mapped = block == nullptr || malloc_usable_size(block) > 2 * kUnusualBytes;
  std::free(block);
  return is_mapped;
}

}  // namespace

int64_t address_space_cap() {
  rlim_t cap = kNoCap;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) cap = std::min(cap, limit.rlim_cur);
  }
  return static_cast<int64_t>(cap);
}

Room::Room() {
  if (address_space_cap() != kNoCap) lock_.emplace(room_mutex);
}

absl::Status Room::for_mapping(int64_t bytes, std::string_view purpose) const {
  if (!is_capped() || can_map(bytes + kHeadroomBytes)) return absl::OkStatus();
  release_caches();
  return can_map(bytes + kHeadroomBytes) ? absl::OkStatus() : no_room_to(purpose);
}

absl::Status Room::for_heap(int64_t bytes, std::string_view purpose) const {
  if (!is_capped()) return absl::OkStatus();
  constexpr int64_t kWasteOfPages = 8;
  if (takes_a_page_for_each_allocation()) return for_mapping(bytes * kWasteOfPages, purpose);
  if (can_allocate(bytes)) return absl::OkStatus();
  release_caches();
  return can_allocate(bytes) ? absl::OkStatus() : no_room_to(purpose);
}

int Room::affordable(int count, int64_t bytes_each) const {
  while (is_capped() && count > 0 && !can_map(count * bytes_each * kPartsOfFreeSpace)) --count;
  return count;
}

absl::Status no_room_to(std::string_view purpose) {
  if (!can_map(kHeadroomBytes)) spend_reserve();  // the message needs memory too
  const int64_t cap = address_space_cap();
  return absl::ResourceExhaustedError(absl::StrCat(
      "out of memory on the host: no room to ", std::string(purpose),
      cap == kNoCap ? "" : absl::StrCat(" under the process's cap of ", cap >> 20, " MiB")));
}

void set_cache_releaser(void (*release)()) { cache_releaser = release; }

void release_caches() {
  if (const auto release = cache_releaser.load()) release();
  malloc_trim(0);
}

void spend_reserve() {
  free_pieces(reserve.exchange(nullptr));
  is_reserve_spent = true;
}

bool take_reserve_back() {
  const ForkGuard guard;
  const auto take = [] {
    HeapPiece* pieces = take_pieces(kReserveBytes);
    if (pieces == nullptr || can_allocate(HeapPiece::kBytes)) return pieces;
    free_pieces(pieces);
    return static_cast<HeapPiece*>(nullptr);
  };
  HeapPiece* pieces = take();
  if (pieces == nullptr) {
    release_caches();
    pieces = take();
  }
  if (pieces == nullptr) return false;
  is_reserve_spent = false;
  free_pieces(reserve.exchange(pieces));
  return true;
}

}  // namespace braze::support
