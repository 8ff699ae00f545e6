#include <numeric>

#include "ir/plan.h"
#include "passes/schedule/problem.h"

namespace braze::passes {
namespace {

using ir::ceil_div;
using ir::Schedule;
using ir::Tile;
using Rule = ir::ScheduleRule;

class ReductionScheduler {
 public:
  explicit ReductionScheduler(const Problem& problem)
      : problem_(problem),
        patterns_(problem.patterns),
        target_(problem.target),
        tuning_(problem.simt()),
        schedule_(problem.start),
        inner_(schedule_.inner),
        length_(inner_.extent),
        one_pass_(problem.group.passes() == 1) {}

  Schedule run() && {
    const int densest = patterns_.densest_axis();
    const Tile* major = major_tile(schedule_);
    if (problem_.group.sums_columns()) {
      rows_and_columns();
    } else if (one_pass_ && patterns_.reuses_operands() && !patterns_.streams_long_rows() &&
               patterns_.axes[densest].reduced && major != nullptr &&
               problem_.group.domain.rows() >= tuning_.min_pair_rows_per_sm * target_.sm_count) {
      share_loads_between_rows();
    } else if (!patterns_.axes[densest].reduced) {
      columns(densest);
    } else if (length_ <= patterns_.tuning.short_row && major != nullptr &&
               (one_pass_ || length_ <= patterns_.tuning.short_axis)) {
      short_rows();
    } else {
      rows(densest);
    }
    return std::move(schedule_);
  }

 private:
  [[nodiscard]] int64_t resident_threads() const {
    return int64_t{target_.sm_count} * target_.max_threads_per_sm;
  }
  [[nodiscard]] int doubled(int threads) const {
    return std::min(2 * threads, target_.max_threads_per_block);
  }
  // The elements that a thread takes at once, as the schedule stands.
  [[nodiscard]] int items() const {
    return row_items(schedule_) * inner_.vector_width * inner_.repeats;
  }
  [[nodiscard]] int items_left() const { return std::max(1, problem_.max_items() / items()); }
  // How many times a thread should repeat its loads so far, to keep the memory system busy.
  [[nodiscard]] int repeats_to_fill(int most) const {
    const int bytes = patterns_.loaded_bytes() * items();
    const int wanted = bytes == 0 ? 2 : tuning_.bytes_in_flight / bytes;
    return static_cast<int>(
        std::bit_floor<unsigned>(std::clamp(wanted, 1, std::min(most, items_left()))));
  }

  // How many rows a thread can take, if each has a point of several coordinates to keep.
  [[nodiscard]] int most_points(int axis) const {
    double words = 1;
    for (const AccessPatterns::Access& access : patterns_.accesses) {
      if (access.is_input && access.strides[axis] != 0)
        words = std::max(words, access.unrolled * std::max(access.element_bytes / 4.0, 1.0));
    }
    return static_cast<int>(
        std::bit_floor(static_cast<unsigned>(std::max(tuning_.point_words / words, 1.0))));
  }

  void spread_rows(int threads) {
    const Tile* major = major_tile(schedule_);
    if (threads > 1)
      spread_threads(schedule_, major == nullptr ? 0 : major - schedule_.rows.data(), threads);
  }

  [[nodiscard]] bool loads_are_narrow() const {
    return inner_.vector_width * row_items(schedule_) <
           std::min(tuning_.wide_vector, patterns_.widest_vector());
  }

  [[nodiscard]] int64_t split_threads() const {
    if (patterns_.loaded_bytes() == 0 || patterns_.reuses_operands()) {
      return tuning_.split_arithmetic_threads;
    }
    if (schedule_.inner_fastest) {
      return loads_are_narrow() ? tuning_.split_arithmetic_threads : tuning_.split_row_threads;
    }
    const bool takes_several = std::ranges::max(schedule_.rows, {}, &Tile::repeats).repeats > 1;
    return loads_are_narrow() && !takes_several ? tuning_.split_narrow_column_threads
                                                : tuning_.split_column_threads;
  }

  // Splits rows until the blocks fill the device.
  void split_rows() {
    if (!one_pass_ || !schedule_.looped) return;
    const int64_t wanted =
        split_threads() * target_.sm_count / schedule_.threads() / schedule_.row_tiles();
    int64_t steps_each = schedule_.inner_fastest ? 1 : tuning_.min_split_column_steps;
    if (schedule_.inner_fastest && inner_.threads == 1)
      steps_each = target_.tuning->pairs.least_terms;
    if (schedule_.row_tiles() > ir::kArrivalCounterCount || wanted < 2) return;
    schedule_.splits = std::min(wanted, ceil_div(inner_.count(), steps_each));
    if (schedule_.splits > 1 && schedule_.rule != Rule::kAllPairs) {
      schedule_.rule = schedule_.inner_fastest ? Rule::kSplitRows : Rule::kSplitColumns;
    }
    // With no loads to wait for, registers are worth more than threads.
    if (patterns_.loaded_bytes() == 0)
      set_min_threads_per_sm(schedule_, schedule_.threads(), target_);
  }

  // Arithmetic is the limit, so each load serves several rows, and a thread takes a whole row if
  // that leaves enough threads.
  void share_loads_between_rows() {
    schedule_.rule = Rule::kAllPairs;
    Tile& major = *major_tile(schedule_);
    major.repeats = std::min({tuning_.reused_rows, items_left(), most_points(0)});
    schedule_.looped = true;
    const int64_t threads = problem_.group.domain.rows() / row_items(schedule_);
    // Lanes along a row of long points would each load from another cache line.
    const bool has_long_points =
        std::ranges::any_of(patterns_.accesses, [&](const AccessPatterns::Access& access) {
          return access.strides[patterns_.densest_axis()] > patterns_.tuning.short_row;
        });
    if (threads * tuning_.pair_underfill < resident_threads() && length_ >= target_.warp_size &&
        !has_long_points) {
      inner_.threads = target_.warp_size;
      if (length_ >= 2 * tuning_.wide_vector * inner_.threads) {
        inner_.vector_width = static_cast<int>(
            std::gcd<int64_t>(length_, std::min(tuning_.wide_vector, items_left())));
      }
    } else {
      inner_.vector_width = static_cast<int>(
          std::gcd<int64_t>(length_, std::min(tuning_.wide_vector / 2, items_left())));
    }
    spread_rows(tuning_.pair_block_threads / inner_.threads);
    if (threads * inner_.threads * (has_long_points ? 1 : 2) * tuning_.pair_underfill <
        resident_threads())
      split_rows();
    if (inner_.threads == 1) set_min_threads_per_sm(schedule_, 2 * tuning_.block_threads, target_);
  }

  void take_row_in_one_thread() {
    if (length_ <= items_left()) {
      inner_.vector_width = static_cast<int>(length_);
    } else {
      schedule_.looped = true;
    }
  }

  // A thread takes whole rows. Its stores would cover parts of sectors if they were not tiny.
  void short_rows() {
    schedule_.rule = Rule::kShortRows;
    take_row_in_one_thread();
    Tile& major = *major_tile(schedule_);
    // Neighbouring rows make up whole wide accesses.
    const int wide = patterns_.widest_vector();
    const auto together = static_cast<int>(wide / std::gcd<int64_t>(length_, wide));
    if (length_ <= patterns_.tuning.short_axis && major.extent % together == 0 &&
        together < major.extent && together <= items_left()) {
      major.vector_width = together;
    }
    if (major.extent >= resident_threads()) major.repeats = repeats_to_fill(2);
    spread_rows(tuning_.block_threads);
  }

  // The widest vector that the rows allow. Rows that start or end unevenly become ragged.
  void choose_vector_width(int axis) {
    const int wide = std::min(patterns_.widest_vector(), items_left());
    const AccessPatterns::Access* densest = patterns_.densest_access(axis);
    const bool one_axis = patterns_.axes[axis].extent == length_;
    const bool even = patterns_.axes[axis].extent % wide == 0 &&
                      (densest == nullptr || patterns_.is_mostly_wide(axis, wide));
    // A single long row is ragged even if it is even, so that one kernel serves all lengths.
    const bool any_length = schedule_.rows.empty() && one_pass_ && patterns_.rank() == 1;
    if (wide > 1 && one_axis && length_ >= tuning_.min_ragged_row && (!even || any_length)) {
      inner_.vector_width = wide;
      schedule_.ragged = true;
      if (densest != nullptr && row_items(schedule_) == 1) schedule_.aligned_to = densest->node;
    } else {
      inner_.vector_width = static_cast<int>(std::gcd<int64_t>(patterns_.axes[axis].extent, wide));
    }
  }

  void rows(int axis) {
    const bool single = major_tile(schedule_) == nullptr;
    if (single && one_pass_ && length_ <= tuning_.min_split_row) {
      schedule_.rule = Rule::kOneBlock;
      inner_.threads = tuning_.block_threads;
      inner_.repeats = std::min(tuning_.max_loop_repeats / 2, items_left());
      schedule_.looped = true;
      return;
    }
    choose_vector_width(axis);
    const int64_t vectors = length_ / inner_.vector_width;
    const int wanted =
        std::max(1, tuning_.row_items / (inner_.vector_width * row_items(schedule_)));
    const int most_threads = one_pass_ ? tuning_.block_threads : tuning_.max_register_row_threads;
    inner_.threads = power_of_two(ceil_div(vectors, wanted),
                                  power_of_two(vectors, 1, tuning_.line_threads), most_threads);
    if (schedule_.ragged) inner_.threads = std::max(inner_.threads, 2 * inner_.vector_width);
    if (single) inner_.threads = std::max(inner_.threads, target_.warp_size);
    const int64_t repeats = ceil_div(vectors, inner_.threads);
    if (repeats > std::min(wanted, items_left()) || (single && one_pass_)) return long_rows();

    schedule_.rule = Rule::kRowsInRegisters;
    inner_.repeats = static_cast<int>(repeats);
    if (inner_.threads == tuning_.max_register_row_threads) {
      set_min_threads_per_sm(schedule_, tuning_.register_row_blocks * inner_.threads, target_);
    }
    if (single) return;
    const bool tiny = inner_.vector_width * inner_.repeats < tuning_.wide_vector;
    if (!schedule_.ragged && problem_.group.domain.rows() * inner_.threads >=
                                 tuning_.waves_for_several_rows * resident_threads()) {
      major_tile(schedule_)->repeats = repeats_to_fill(tiny ? tuning_.max_loop_repeats : 2);
    }
    spread_rows(std::max(1, tuning_.block_threads / inner_.threads));
    // With tiny rows, a thread's loads for all of its rows should be under way before the first
    // shuffle waits for one. ptxas issues them early only if it has a register budget. The budget
    // would spill with more elements or with 64-bit ones, and it slows a kernel of a single pass.
    if (!one_pass_ && tiny && major_tile(schedule_)->repeats > 1 &&
        patterns_.widest_vector() >= tuning_.wide_vector && items() <= tuning_.row_items) {
      set_min_threads_per_sm(schedule_, tuning_.register_row_blocks * tuning_.block_threads,
                             target_);
    }
  }

  void long_rows() {
    schedule_.rule = Rule::kLongRows;
    schedule_.looped = true;
    if (one_pass_) {
      const bool is_long =
          length_ / inner_.vector_width >= tuning_.block_row_vectors * tuning_.block_threads;
      if (major_tile(schedule_) == nullptr || is_long) inner_.threads = tuning_.block_threads;
    } else if (inner_.threads >= tuning_.block_threads) {
      inner_.threads =
          length_ > tuning_.max_plain_row ? doubled(tuning_.block_threads) : tuning_.block_threads;
      keep_row_in_shared_memory();
    }
    inner_.repeats = repeats_to_fill(schedule_.cached.empty() ? tuning_.max_loop_repeats : 2);
    spread_rows(std::max(1, tuning_.block_threads / inner_.threads));
    split_rows();
  }

  // A thread has the same columns in each of its rows, so no row is ragged.
  void rows_and_columns() {
    schedule_.rule = Rule::kRowsAndColumns;
    const int items = std::min(tuning_.row_items, items_left());
    inner_.vector_width = static_cast<int>(std::gcd<int64_t>(
        patterns_.axes.back().extent, std::min(patterns_.widest_vector(), items)));
    const int64_t vectors = length_ / inner_.vector_width;
    const int most_repeats = items / inner_.vector_width;
    const int threads = tuning_.max_register_row_threads;
    inner_.threads = power_of_two(ceil_div(vectors, most_repeats), 1, threads);
    inner_.repeats =
        static_cast<int>(std::min<int64_t>(most_repeats, ceil_div(vectors, inner_.threads)));
    schedule_.looped = inner_.count() > 1;
    const int64_t bytes = length_ * (threads / inner_.threads) *
                          bytes_of_column_sums(problem_.graph, problem_.group.members);
    const bool two_fit =
        2 * (bytes + 2 * tuning_.reserved_shared_bytes) <= target_.shared_bytes_per_sm;
    if (schedule_.looped) {
      if (!two_fit) inner_.threads = doubled(threads);
      inner_.repeats = std::max(1, inner_.repeats / 2);
    }
    spread_threads(schedule_, schedule_.rows.size() - 1, std::max(1, threads / inner_.threads));
    schedule_.min_blocks_per_sm = two_fit ? 2 : 1;
    schedule_.persistent_blocks = std::min<int64_t>(
        schedule_.row_tiles(), int64_t{schedule_.min_blocks_per_sm} * target_.sm_count);
  }

  void keep_row_in_shared_memory() {
    int64_t bytes = 0;
    for (const ir::NodeId input : problem_.group.pointwise_inputs) {
      bytes +=
          ir::round_up(length_, ir::kMaxAlignment) * byte_size(problem_.graph[input].type.dtype);
    }
    if (row_items(schedule_) > 1 || bytes == 0 ||
        bytes + tuning_.reserved_shared_bytes > target_.shared_bytes_per_block) {
      return;
    }
    schedule_.rule = Rule::kRowsInSharedMemory;
    schedule_.cached = problem_.group.pointwise_inputs;
    // As many threads as an SM holds, however few blocks its shared memory has room for.
    const int64_t blocks = target_.shared_bytes_per_sm / (bytes + tuning_.reserved_shared_bytes);
    if (blocks <= 1) inner_.threads = target_.max_threads_per_block;
    set_min_threads_per_sm(schedule_, blocks > 1 ? 2 * inner_.threads : inner_.threads, target_);
  }

  // Neighbouring threads take neighbouring rows.
  void columns(int axis) {
    schedule_.inner_fastest = false;
    const size_t index = problem_.tile_of(axis);
    Tile& tile = schedule_.rows[index];
    if (row_items(schedule_) == 1) {
      const int wide = std::min({patterns_.widest_vector(), items_left(), most_points(axis),
                                 (one_pass_ ? 2 : 1) * tuning_.wide_vector});
      tile.vector_width = static_cast<int>(std::gcd<int64_t>(tile.extent, wide));
    }
    const int64_t across = problem_.group.domain.rows() / row_items(schedule_);
    const int most = std::clamp(tuning_.column_items / row_items(schedule_), 1, items_left());
    const int line_threads = tuning_.line_threads * tuning_.wide_vector /
                             std::min(tuning_.wide_vector, tile.vector_width);
    int threads = tuning_.block_threads;
    if (length_ <= patterns_.tuning.short_row ||
        (patterns_.has_windows && length_ <= items_left())) {
      schedule_.rule = Rule::kShortColumns;
      take_row_in_one_thread();
    } else if (!one_pass_ && ceil_div(length_, most) <= tuning_.block_threads / 2) {
      schedule_.rule = Rule::kColumnsInRegisters;
      inner_.threads = power_of_two(ceil_div(length_, most), 1, target_.max_threads_per_block);
      inner_.repeats = static_cast<int>(ceil_div(length_, inner_.threads));
      threads = std::clamp(inner_.threads * line_threads, tuning_.block_threads,
                           tuning_.max_register_row_threads);
    } else {
      schedule_.rule = Rule::kLongColumns;
      schedule_.looped = true;
      const bool is_heavy = problem_.group.work > tuning_.light_column_work;
      const bool wants_many =
          length_ >= tuning_.long_column && !(one_pass_ && (loads_are_narrow() || is_heavy));
      inner_.repeats = std::min(tuning_.max_loop_repeats / (wants_many ? 1 : 2), items_left());
      const int line = power_of_two(tile.extent / tile.vector_width, 1,
                                    one_pass_ ? 2 * line_threads : tuning_.line_threads);
      const int64_t to_fill = ceil_div(resident_threads(), across);
      inner_.threads =
          power_of_two(std::min(to_fill, ceil_div(length_, inner_.repeats)), 1, threads / line);
      if (!one_pass_) inner_.threads = threads / line;
      if (one_pass_ && row_items(schedule_) == 1 && inner_.threads > 1 &&
          tile.extent > tuning_.line_threads) {
        tile = problem_.narrow_columns(tile.extent, tuning_.line_threads, items_left());
        inner_.threads =
            power_of_two(std::min(to_fill * tile.repeats, ceil_div(length_, inner_.repeats)), 1,
                         threads / tile.threads);
      }
    }
    spread_threads(schedule_, index, threads / inner_.threads);
    split_rows();
    if (tile.vector_width >= tuning_.wide_vector) budget_column_registers();
  }

  // Where threads are few, each needs the registers for all of a step's loads.
  void budget_column_registers() {
    if (schedule_.splits > 1 || patterns_.reuses_operands()) {
      set_min_threads_per_sm(schedule_, tuning_.split_column_threads, target_);
    } else if (one_pass_ && schedule_.looped) {
      const int64_t blocks = ceil_div(schedule_.row_tiles(), target_.sm_count);
      if (blocks * schedule_.threads() <= tuning_.split_column_threads)
        set_min_threads_per_sm(schedule_, static_cast<int>(blocks) * schedule_.threads(), target_);
    }
  }

  const Problem& problem_;
  const AccessPatterns& patterns_;
  const ir::Target& target_;
  const ir::SimtTuning& tuning_;
  Schedule schedule_;
  Tile& inner_;
  int64_t length_;
  bool one_pass_;
};

}  // namespace

Schedule schedule_gpu_reduction(const Problem& problem) {
  return ReductionScheduler(problem).run();
}

}  // namespace braze::passes
