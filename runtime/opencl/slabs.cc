#include "runtime/opencl/slabs.h"

#include <algorithm>
#include <bit>

#include "support/status.h"

namespace braze::runtime::opencl {

absl::StatusOr<std::byte*> Slabs::take(int64_t bytes,
                                       absl::FunctionRef<absl::StatusOr<std::byte*>()> new_slab) {
  constexpr uint64_t kAlignment = 256;
  const auto size = static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(bytes, kAlignment)));
  auto found = with_room_.lower_bound({size, nullptr});
  if (found == with_room_.end() || found->first != size) {
    BRAZE_ASSIGN_OR_RETURN(std::byte* const start, new_slab());
    slabs_[start].block_bytes = size;
    found = with_room_.emplace(size, start).first;
  }
  Slab& slab = slabs_[found->second];
  std::byte* block = found->second + slab.cut_bytes;
  if (slab.returned.empty()) {
    slab.cut_bytes += size;
  } else {
    block = slab.returned.back();
    slab.returned.pop_back();
  }
  if (slab.returned.empty() && slab.cut_bytes == kSlabBytes) with_room_.erase(found);
  return block;
}

std::byte* Slabs::put_back(std::byte* block) {
  const auto found = std::prev(slabs_.upper_bound(block));
  std::byte* const start = found->first;
  Slab& slab = found->second;
  slab.returned.push_back(block);
  if (std::ssize(slab.returned) * slab.block_bytes < slab.cut_bytes) {
    with_room_.emplace(slab.block_bytes, start);
    return nullptr;
  }
  with_room_.erase({slab.block_bytes, start});
  slabs_.erase(found);
  return start;
}

}  // namespace braze::runtime::opencl
