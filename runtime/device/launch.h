// The one way to launch a kernel, whether it is fused, a helper of a library call, or a user's.
#pragma once

#include <array>
#include <limits>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/kernel.h"
#include "ir/matrix.h"

namespace braze::runtime {

// Code that a device can run. It is unloaded once neither a plan nor the cache holds it.
class LoadedKernel {
 public:
  LoadedKernel() = default;
  LoadedKernel(const LoadedKernel&) = delete;
  LoadedKernel& operator=(const LoadedKernel&) = delete;
  virtual ~LoadedKernel() = default;
};
using KernelHandle = std::shared_ptr<const LoadedKernel>;

inline uint64_t word_of(const void* address) { return reinterpret_cast<uint64_t>(address); }

// All of a launch but its argument words.
struct Launch {
  static constexpr int64_t kMaxBlocks = std::numeric_limits<int32_t>::max();

  KernelHandle kernel;
  std::array<int64_t, 3> grid = {0, 1, 1};
  std::array<int64_t, 3> block = {1, 1, 1};
  int64_t dynamic_shared_bytes = 0;
  // The first block of each part, then the number of blocks.
  absl::InlinedVector<int64_t, 2> part_starts = {0};
  // The argument words are laid out as ir::Kernel::batch describes. Without one there is no header.
  int header_words = 0;
  int part_words = 0;
  std::vector<ir::TileMap> tile_maps;
  int64_t cost = 0;              // about how many scalar instructions all the blocks take
  bool in_order = false;         // a block may wait for earlier ones, so none starts before them
  std::vector<int64_t> in_turn;  // each part's ir::Schedule::blocks_in_turn, unless that is 0

  // `loaded` is the code of `source`. It has no parts yet.
  Launch(const ir::Kernel& source, KernelHandle loaded)
      : kernel(std::move(loaded)),
        block{source.threads, 1, 1},
        header_words(source.batch / 2),
        part_words(source.part_arguments()),
        tile_maps(ir::tile_maps(source)) {}

  void add_part(int64_t blocks) { part_starts.push_back(grid[0] += blocks); }
  [[nodiscard]] int64_t blocks() const { return part_starts.back(); }

  // The argument words of its parts, of which argument(part, number) gives each. A Word can be made
  // from a number.
  template <class Word>
  [[nodiscard]] std::vector<Word> lay_out(const ir::Kernel& source, auto argument) const {
    const int parts = static_cast<int>(part_starts.size()) - 1;
    const size_t count = source.argument_bytes() / sizeof(uint64_t);
    std::vector<Word> words;
    words.reserve(count);
    const auto start_of = [&](int part) -> uint64_t {
      return part < parts ? part_starts[part] : kMaxBlocks;
    };
    for (int part = 0; part < source.batch; part += 2)
      words.push_back(Word{start_of(part) | start_of(part + 1) << 32});
    for (int part = 0; part < parts; ++part) {
      for (int number = 0; number < part_words; ++number) words.push_back(argument(part, number));
    }
    words.resize(count - source.common_arguments);
    for (int number = part_words; number < std::ssize(source.arguments); ++number)
      words.push_back(argument(0, number));
    return words;
  }
};

}  // namespace braze::runtime
