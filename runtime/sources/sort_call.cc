// Which kernels sort on a GPU. It is a radix sort, least significant byte first, in which no block
// ever waits for another.
#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "runtime/calls/solver_call.h"
#include "runtime/sources/hand_launch.h"
#include "runtime/sources/sort_sources.h"

namespace braze::runtime {
namespace {

using Argument = HandLaunch::Argument;
using enum Argument::Kind;

constexpr int64_t kWarp = 32;
// Up to this length, comparing every pair costs less than the passes do.
constexpr int64_t kLongestRanked = 64;
// Sixteen keys and their ranks fit a thread's registers.
constexpr int64_t kMostItems = 16;
// What the tile of a pass may take of a block's 48 KiB of shared memory.
constexpr int64_t kMostTileBytes = 36 << 10;
// Each block of sum_counts then still reads 16 adjacent bytes.
constexpr int64_t kMostShares = 64;
constexpr int64_t kTilesPerShare = 16;

Argument literal(int64_t value) { return {kLiteral, value}; }

class SortCall {
 public:
  SortCall(const ir::Graph& graph, ir::NodeId id)
      : problem_(graph, graph[id]),
        input_{kNode, 0, graph[id].operands[0]},
        result_{kNode, 0, id},
        length_(literal(problem_.length)),
        flip_(literal(static_cast<int64_t>(problem_.flip))) {}

  HandCall make() && {
    if (problem_.length <= kLongestRanked) {
      add(SortKernel::kRankShortRows, ir::ceil_div(problem_.rows, tile_.threads / problem_.length),
          {input_, result_, literal(problem_.size()), length_, flip_});
    } else if (problem_.length <= kSortDigits * kMostItems) {
      const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(problem_.length));
      tile_.threads = std::max(size / kMostItems, kWarp);
      tile_.items = size / tile_.threads;
      // Three quarters of the items serve the lengths just above a power of two.
      if (4 * problem_.length <= 3 * size) tile_.items = tile_.items * 3 / 4;
      add(SortKernel::kSortRows, problem_.rows, {input_, result_, length_, flip_});
    } else {
      add_passes();
    }
    return {.launches = std::move(launches_), .workspace_bytes = layout_.bytes()};
  }

 private:
  void add(SortKernel kernel, int64_t blocks, std::vector<Argument> arguments) {
    launches_.push_back({.source = sort_source(kernel, problem_, tile_),
                         .entry = sort_entry(kernel),
                         .grid = {blocks, 1, 1},
                         .block = {tile_.threads, 1, 1},
                         .arguments = std::move(arguments)});
  }

  Argument reserve(int64_t bytes) { return {kWorkspace, layout_.reserve<std::byte>(bytes)}; }

  void add_passes() {
    const int passes = problem_.key_bytes;
    tile_.position_bytes = problem_.length <= std::numeric_limits<uint32_t>::max() ? 4 : 8;
    const int moved_position_bytes = problem_.gives_positions ? tile_.position_bytes : 0;
    tile_.items = std::min(
        kMostItems, kMostTileBytes / kSortDigits / (std::max(passes, 4) + moved_position_bytes));
    if (passes == 8) tile_.items = std::min<int64_t>(tile_.items, kMostItems / 2);
    const int64_t tiles = ir::ceil_div(problem_.length, tile_.size());
    const int64_t shares = std::min<int64_t>(
        std::bit_ceil<uint64_t>(ir::ceil_div(tiles, kTilesPerShare)), kMostShares);
    const int64_t blocks = problem_.rows * tiles;
    const Argument counts = reserve(blocks * kSortDigits * tile_.position_bytes);
    const Argument totals = reserve(problem_.rows * kSortDigits * tile_.position_bytes);

    // Passes take turns between two places, and the last writes to the first.
    const int64_t spare = passes > 1 ? problem_.size() : 0;
    const int64_t key_bytes = spare * problem_.key_bytes;
    const std::array keys = {problem_.gives_positions ? reserve(key_bytes) : result_,
                             reserve(key_bytes)};
    const std::array positions = {problem_.gives_positions ? result_ : Argument(),
                                  reserve(spare * moved_position_bytes)};
    for (int pass = 0; pass < passes; ++pass) {
      const int to = (passes - 1 - pass) % 2;
      const Argument from = pass == 0 ? input_ : keys[1 - to];
      const Argument shift = literal(8 * pass);
      add(SortKernel::kCountDigits, blocks, {from, counts, length_, literal(tiles), flip_, shift});
      add(SortKernel::kSumCounts, problem_.rows * shares,
          {counts, totals, literal(tiles), literal(shares)});
      add(SortKernel::kMoveByDigit, blocks,
          {from, keys[to], positions[1 - to], positions[to], counts, totals, length_,
           literal(tiles), flip_, shift});
    }
  }

  ir::SortProblem problem_;
  Argument input_;
  Argument result_;
  Argument length_;
  Argument flip_;
  SortTile tile_;
  WorkspaceLayout layout_;
  std::vector<HandLaunch> launches_;
};

}  // namespace

HandCall sort_call(const ir::Graph& graph, ir::NodeId id) { return SortCall(graph, id).make(); }

}  // namespace braze::runtime
