// Sorts rows on a GPU. No block ever waits for another. There are three cases, of which the last
// two are a radix sort, least significant byte first:
//
// - A row that fits one block's shared memory is merged there, unless the next case is quicker.
// - A row that fits one block's registers stays there through all the passes.
// - A longer row takes three launches for each byte: every tile counts its digits, the counts are
//   summed over the tiles, and every tile moves its elements to their places.

#include <bit>
#include <limits>

#include "codegen/kernels/merge_sort.h"
#include "codegen/kernels/sort_kernels.h"
#include "codegen/kernels/steps.h"

namespace braze::codegen {
namespace {

class SortStep {
 public:
  SortStep(const ir::Plan& plan, ir::Step& step)
      : step_(step),
        target_(plan.target),
        tuning_(plan.target.tuning->simt),
        problem_(plan.graph, plan.graph[step.nodes.front()]),
        input_(buffer_binding(plan.graph[step.nodes.front()].operands[0])),
        result_(buffer_binding(step.nodes.front())),
        length_(literal_binding(problem_.length)),
        flip_(literal_binding(
            static_cast<int64_t>(problem_.flip & ir::highest(RadixTile::stored_type(problem_))))) {}

  void lower() {
    const bool fits_registers = problem_.length <= kDigits * tuning_.sort_items;
    const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(problem_.length));
    // Three quarters of the items serve the lengths just above a power of two.
    const bool is_nearly_full = 4 * problem_.length > 3 * size;
    const bool prefers_radix =
        fits_registers && problem_.length > tuning_.merged_length_per_byte * problem_.key_bytes &&
        problem_.key_bytes <= (is_nearly_full ? 4 : 2);
    if (!prefers_radix && launch_merge_sort()) return;
    if (fits_registers) {
      tiles_.threads = std::max(size / tuning_.sort_items, kSortWarp);
      tiles_.items = size / tiles_.threads;
      if (!is_nearly_full) tiles_.items = tiles_.items * 3 / 4;
      launch(kernel(SortKernel::kSortRows), problem_.rows, {input_, result_, length_, flip_});
      step_.launches[0].dynamic_shared_bytes = sort_rows_dynamic_bytes(problem_, tiles_);
    } else {
      launch_passes();
    }
  }

 private:
  using Kernel = std::shared_ptr<const ir::Kernel>;
  [[nodiscard]] Kernel kernel(SortKernel which) const {
    return sort_kernel(which, problem_, tiles_, target_);
  }

  void launch(Kernel kernel, int64_t blocks, std::vector<ir::Binding> bindings) {
    step_.launches.push_back(
        {.kernel = std::move(kernel), .parts = {{blocks, std::move(bindings)}}});
  }

  // Says whether a row fits a block.
  bool launch_merge_sort() {
    const auto sharers = static_cast<int64_t>(
        std::bit_ceil<uint64_t>(ir::ceil_div(problem_.length, tuning_.merge_items)));
    const MergeTiles tiles{.threads = std::max<int64_t>(sharers, tuning_.merge_threads),
                           .items = ir::ceil_div(problem_.length, sharers) | 1};
    if (tiles.threads > target_.max_threads_per_block ||
        tiles.shared_bytes(problem_) > target_.shared_bytes_per_block)
      return false;
    launch(std::make_shared<const ir::Kernel>(merge_sort_kernel(problem_, tiles)),
           ir::ceil_div(problem_.rows, tiles.threads / sharers),
           {input_, result_, literal_binding(problem_.size()), length_,
            literal_binding(std::countr_zero<uint64_t>(sharers)),
            literal_binding(ir::ceil_div(int64_t{1} << 31, problem_.length)), flip_});
    step_.launches[0].dynamic_shared_bytes = tiles.shared_bytes(problem_);
    return true;
  }

  ir::Binding reserve(int64_t bytes) {
    constexpr int64_t kAlignment = 256;
    const int64_t start = step_.scratch_bytes;
    step_.scratch_bytes += ir::round_up(bytes, kAlignment);
    return {ir::Binding::Kind::kScratch, start};
  }

  void launch_passes() {
    const int passes = problem_.key_bytes;
    if (problem_.length > std::numeric_limits<uint32_t>::max()) tiles_.position = DType::kU64;
    const int64_t position_bytes = byte_size(tiles_.position);
    const int64_t moved_position_bytes = problem_.gives_positions ? position_bytes : 0;
    // A key takes at least one register.
    const int64_t key_registers = std::max(problem_.key_bytes / 4, 1);
    tiles_.items =
        std::min(tuning_.sort_items / key_registers,
                 tuning_.sort_tile_bytes / kDigits / (4 * key_registers + moved_position_bytes));
    const int64_t tiles = ir::ceil_div(problem_.length, tiles_.size());
    const int64_t shares = std::min<int64_t>(
        std::bit_ceil<uint64_t>(ir::ceil_div(tiles, tuning_.sort_tiles_per_share)),
        tuning_.most_sort_shares);
    const int64_t blocks = problem_.rows * tiles;
    const ir::Binding counts = reserve(blocks * kDigits * position_bytes);
    const ir::Binding totals = reserve(problem_.rows * kDigits * position_bytes);

    // Passes take turns between two places, and the last writes to the first.
    const int64_t spare = passes > 1 ? problem_.size() : 0;
    const int64_t key_bytes = spare * problem_.key_bytes;
    const std::array keys = {problem_.gives_positions ? reserve(key_bytes) : result_,
                             reserve(key_bytes)};
    const std::array positions = {result_, reserve(spare * moved_position_bytes)};
    const Kernel count = kernel(SortKernel::kCountDigits);
    const Kernel sum = kernel(SortKernel::kSumCounts);
    const Kernel move = kernel(SortKernel::kMoveByDigit);
    for (int pass = 0; pass < passes; ++pass) {
      const int to = (passes - 1 - pass) % 2;
      const ir::Binding from = pass == 0 ? input_ : keys[1 - to];
      const ir::Binding shift = literal_binding(int64_t{kDigitBits} * pass);
      launch(count, blocks, {from, counts, length_, literal_binding(tiles), shift, flip_});
      launch(sum, problem_.rows * shares,
             {counts, totals, literal_binding(tiles), literal_binding(shares),
              literal_binding(ir::ceil_div(tiles, shares))});
      std::vector<ir::Binding> moved = {
          from, keys[to], counts, totals, length_, literal_binding(tiles), shift, flip_};
      if (problem_.gives_positions)
        moved.insert(moved.end(), {positions[1 - to], positions[to], result_});
      launch(move, blocks, std::move(moved));
    }
  }

  ir::Step& step_;
  const ir::Target& target_;
  const ir::SimtTuning& tuning_;
  ir::SortProblem problem_;
  SortTiles tiles_;
  ir::Binding input_;
  ir::Binding result_;
  ir::Binding length_;
  ir::Binding flip_;
};

}  // namespace

void lower_sort(const ir::Plan& plan, ir::Step& step) { SortStep(plan, step).lower(); }

}  // namespace braze::codegen
