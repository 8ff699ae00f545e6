// Small blocks share buffers, since a driver charges a launch for each buffer that it is given.
#pragma once

#include <cstddef>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace braze::runtime::opencl {

// A slab is a buffer that is cut into blocks of one size, which is a power of two.
class Slabs {
 public:
  static constexpr int64_t kLargestBlock = 128 << 10;
  static constexpr int64_t kSlabBytes = 1 << 20;

  absl::StatusOr<std::byte*> take(int64_t bytes,
                                  absl::FunctionRef<absl::StatusOr<std::byte*>()> new_slab);
  // Gives the block's slab if that is now empty, for the caller to release, and otherwise null.
  std::byte* put_back(std::byte* block);

 private:
  struct Slab {
    int64_t block_bytes = 0;
    int64_t cut_bytes = 0;
    std::vector<std::byte*> returned;
  };

  absl::btree_map<std::byte*, Slab> slabs_;                    // by their starts
  absl::btree_set<std::pair<int64_t, std::byte*>> with_room_;  // block_bytes, and the start
};

}  // namespace braze::runtime::opencl
