#include <numeric>

#include "ir/plan.h"
#include "passes/scheduler.h"
#include "passes/tuning.h"

namespace braze::passes {
namespace {

using ir::ceil_div;
using ir::Schedule;
using ir::Tile;
using tuning::kBlockThreads;
using tuning::tune;

// Eight threads with a wide access each cover one cache line.
constexpr int kLineThreads = 8;
// The driver keeps this much for each block, and a kernel's own arrays need a little.
constexpr int64_t kReservedSharedBytes = 2048;

class ReductionScheduler {
 public:
  explicit ReductionScheduler(const Problem& problem)
      : problem_(problem),
        survey_(problem.survey),
        target_(problem.target),
        schedule_(problem.start),
        along_(schedule_.along),
        length_(along_.extent),
        one_pass_(problem.group.passes() == 1) {}

  Schedule run() && {
    const int densest = survey_.densest_axis();
    const Tile* major = major_tile(schedule_);
    if (one_pass_ && survey_.reuses_operands() && survey_.axes[densest].reduced &&
        major != nullptr && problem_.group.domain.rows() >= int64_t{16} * target_.processors) {
      share_loads_between_rows();
    } else if (!survey_.axes[densest].reduced) {
      columns(densest);
    } else if (length_ <= tuning::kShortRow && major != nullptr &&
 ((one_pass_ && tune("T_SHORT", 1)) || length_ <= tuning::kShortAxis)) {
      short_rows();
    } else {
      rows(densest);
    }
    return std::move(schedule_);
  }

 private:
  [[nodiscard]] int64_t resident_threads() const {
    return int64_t{target_.processors} * target_.max_threads_per_processor;
  }
  [[nodiscard]] int items_left() const {
    return std::max(1, problem_.max_items() / (row_items(schedule_) * along_.run * along_.repeats));
  }
  // How many times a thread should repeat its loads so far, to keep the memory system busy.
  [[nodiscard]] int repeats_to_fill(int most) const {
    const int bytes = survey_.loaded_bytes() * row_items(schedule_) * along_.run * along_.repeats;
    const int wanted =
        bytes == 0 ? tune("T_NOLOAD_REPEATS", 2) : tune("T_FLIGHT", tuning::kBytesInFlight) / bytes;
    return static_cast<int>(
        std::bit_floor<unsigned>(std::clamp(wanted, 1, std::min(most, items_left()))));
  }

  void spread_rows(int threads) {
    const Tile* major = major_tile(schedule_);
    if (threads > 1)
      spread_threads(schedule_, major == nullptr ? 0 : major - schedule_.rows.data(), threads);
  }

  // Splits rows until the blocks fill the device.
  void split_rows() {
    if (!one_pass_ || !schedule_.looped) return;
    const int64_t wanted =
        int64_t{tune("T_RESIDENT", 2048)} * target_.processors / schedule_.threads() / schedule_.row_tiles();
    const int64_t steps_each = schedule_.along_fastest ? 1 : 4;
    if (schedule_.row_tiles() > ir::kTicketCount || wanted < 2) return;
    schedule_.splits = std::min(wanted, ceil_div(along_.count(), steps_each));
  }

  // Arithmetic is the limit, so each load serves several rows, and a thread takes a whole row if
  // that leaves enough threads.
  void share_loads_between_rows() {
    Tile& major = *major_tile(schedule_);
    major.repeats = std::min(tune("T_REUSE", tuning::kReusedRows), items_left());
    schedule_.looped = true;
    const int64_t threads = problem_.group.domain.rows() / row_items(schedule_);
    if (threads * 4 < resident_threads() && length_ >= target_.warp_size) {
      along_.threads = target_.warp_size;
      if (length_ >= 8 * along_.threads) {
        along_.run = static_cast<int>(
            std::gcd<int64_t>(length_, std::min(tune("T_REUSE_RUN", 4), items_left())));
      }
    } else {
      along_.run = static_cast<int>(
          std::gcd<int64_t>(length_, std::min(tune("T_REUSE_RUN1", 2), items_left())));
    }
    spread_rows(tune("T_REUSE_THREADS", 128) / along_.threads);
    if (threads * along_.threads * 8 < resident_threads()) split_rows();
  }

  void take_row_in_one_thread() {
    if (length_ <= items_left()) {
      along_.run = static_cast<int>(length_);
    } else {
      schedule_.looped = true;
    }
  }

  // This many neighbouring short rows make up whole wide accesses.
  [[nodiscard]] int rows_in_a_run() const {
    const int wide = survey_.widest_run();
    return static_cast<int>(wide / std::gcd<int64_t>(length_, wide));
  }

  void short_rows() {
    take_row_in_one_thread();
    Tile& major = *major_tile(schedule_);
    const int together = rows_in_a_run();
    if ((length_ <= tuning::kShortAxis || tune("T_TOGETHER", 0)) && major.extent % together == 0 && together < major.extent && together <= items_left()) {
      major.run = together;
    }
    if (major.extent >= resident_threads()) major.repeats = repeats_to_fill(tune("T_SHORT_REPEATS", 2));
    spread_rows(kBlockThreads);
  }

  // The widest run that the rows allow. Rows that start or end unevenly become ragged.
  void choose_run(int axis) {
    const int wide = std::min(survey_.widest_run(), items_left());
    const Survey::Stream* densest = survey_.densest_stream(axis);
    const bool one_axis = survey_.axes[axis].extent == length_;
    const bool even = survey_.axes[axis].extent % wide == 0 &&
                      (densest == nullptr || survey_.wide_share(axis, wide) > 0.5);
    // A single long row is ragged even if it is even, so that one kernel serves all lengths.
    const bool any_length = schedule_.rows.empty() && one_pass_ && survey_.rank() == 1;
    if (wide > 1 && one_axis && length_ >= tuning::kMinRaggedRow && (!even || any_length)) {
      along_.run = wide;
      schedule_.ragged = true;
      if (densest != nullptr && row_items(schedule_) == 1) schedule_.aligned_to = densest->node;
    } else {
      along_.run = static_cast<int>(std::gcd<int64_t>(survey_.axes[axis].extent, wide));
    }
  }

  void rows(int axis) {
    const bool single = major_tile(schedule_) == nullptr;
    if (single && one_pass_ && length_ <= tuning::kMinSplitRow) {
      along_.threads = kBlockThreads;
      along_.repeats = std::min(4, items_left());
      schedule_.looped = true;
      return;
    }
    choose_run(axis);
    const int64_t runs = length_ / along_.run;
    const int wanted =
        std::max(1, tune("T_ROW_ITEMS", tuning::kRowItems) / (along_.run * row_items(schedule_)));
    const int most_threads =
        one_pass_ ? tune("T_ONE_PASS_THREADS", kBlockThreads) : tuning::kMaxBlockThreads;
    along_.threads =
        power_of_two(ceil_div(runs, wanted), power_of_two(runs, 1, kLineThreads), most_threads);
    if (schedule_.ragged) along_.threads = std::max(along_.threads, 2 * along_.run);
    if (single) along_.threads = std::max(along_.threads, target_.warp_size);
    const int64_t repeats = ceil_div(runs, along_.threads);
    if (repeats > std::min(wanted, items_left()) || (single && one_pass_)) return long_rows();

    if (!one_pass_ && along_.threads >= tune("T_SMEM_FROM", 2048)) return long_rows();
    along_.repeats = static_cast<int>(repeats);
    if (along_.threads >= 512) schedule_.min_blocks_per_processor = tune("T_ROW_RESIDENT", 2048) / along_.threads;
    if (single) return;
    if (along_.run * along_.repeats < 4 && major_tile(schedule_)->extent >= resident_threads()) {
      major_tile(schedule_)->repeats = repeats_to_fill(tune("T_TINY_REPEATS", 8));
    } else
    if (!schedule_.ragged &&
        problem_.group.domain.rows() * along_.threads >= 4 * resident_threads()) {
      major_tile(schedule_)->repeats = repeats_to_fill(tune("T_ROW_REPEATS", 2));
    }
    spread_rows(std::max(1, tune("T_ROW_BLOCK", kBlockThreads) / along_.threads));
  }

  void long_rows() {
    schedule_.looped = true;
    if (one_pass_) {
      const bool is_long = length_ / along_.run >= int64_t{16} * kBlockThreads;
      if (major_tile(schedule_) == nullptr || is_long)
        along_.threads = tune("T_LONG_THREADS", kBlockThreads);
    } else if (along_.threads >= kBlockThreads) {
      along_.threads = tune("T_SHARED_THREADS", length_ > tuning::kMaxRegisterRow ? 512 : 256);
      keep_row_in_shared_memory();
    }
    along_.repeats = repeats_to_fill(schedule_.cached.empty() ? 8 : 2);
    spread_rows(std::max(1, kBlockThreads / along_.threads));
    split_rows();
  }

  void keep_row_in_shared_memory() {
    int64_t bytes = 0;
    for (const ir::NodeId input : problem_.group.pointwise_inputs) {
      bytes +=
          ir::round_up(length_, ir::kMaxAlignment) * byte_size(problem_.graph[input].type.dtype);
    }
    if (row_items(schedule_) > 1 || bytes == 0 ||
        bytes + kReservedSharedBytes > target_.shared_bytes_per_block) {
      return;
    }
    schedule_.cached = problem_.group.pointwise_inputs;
    // As many threads as a processor holds, however few blocks its shared memory has room for.
    const int64_t blocks = target_.shared_bytes_per_processor / (bytes + kReservedSharedBytes);
    if (blocks <= tune("T_SHARED_WIDE", 1)) along_.threads = tuning::kMaxBlockThreads;
    schedule_.min_blocks_per_processor = static_cast<int>(std::min<int64_t>(blocks, 2));
    if (along_.threads * 2 > target_.max_threads_per_processor)
      schedule_.min_blocks_per_processor = 0;
  }

  // Neighbouring threads take neighbouring rows.
  void columns(int axis) {
    schedule_.along_fastest = false;
    const size_t index = problem_.tile_of(axis);
    Tile& tile = schedule_.rows[index];
    if (row_items(schedule_) == 1) {
      const int wide = std::min({survey_.widest_run(), items_left(), one_pass_ ? 8 : 4});
      tile.run = static_cast<int>(std::gcd<int64_t>(tile.extent, wide));
    }
    const int64_t across = problem_.group.domain.rows() / row_items(schedule_);
    const int most = std::min(std::max(1, std::min(tune("T_COLUMN_CAP", one_pass_ ? 16 : 32), tune(one_pass_ ? "T_COLUMN_ITEMS1" : "T_COLUMN_ITEMS", one_pass_ ? 64 : 32) / row_items(schedule_))), items_left());
    int threads = kBlockThreads;
    if (length_ <= tuning::kShortRow) {
      take_row_in_one_thread();
    } else if (!one_pass_ &&
               ceil_div(length_, most) <= tuning::kMaxRegisterColumn / tuning::kColumnItems) {
      along_.threads = power_of_two(ceil_div(length_, most), 1, tuning::kMaxBlockThreads);
      along_.repeats = static_cast<int>(ceil_div(length_, along_.threads));
      threads = std::clamp(along_.threads * kLineThreads * 4 / std::min(4, tile.run), kBlockThreads, tune("T_COLUMN_MAX", 512));
    } else {
      schedule_.looped = true;
      along_.repeats = std::min(most, tune("T_COLUMN_MULT", 4) * repeats_to_fill(most));
      while (along_.repeats > 4 && along_.repeats * 8 > length_) along_.repeats /= 2;
      const int line = power_of_two(tile.extent / tile.run, 1,
                                    one_pass_ ? tune("T_COLUMN_LINE", 8) * 4 / std::min(4, tile.run) : kLineThreads);
      const int64_t to_fill = ceil_div(tune("T_COLUMN_FILL", 1) * resident_threads(), across);
      along_.threads =
          power_of_two(std::min(to_fill, ceil_div(length_, along_.repeats)), 1, threads / line);
      if (!one_pass_) along_.threads = threads / line;
    }
    spread_threads(schedule_, index, threads / along_.threads);
    split_rows();
  }

  const Problem& problem_;
  const Survey& survey_;
  const ir::Target& target_;
  Schedule schedule_;
  Tile& along_;
  int64_t length_;
  bool one_pass_;
};

}  // namespace

Schedule schedule_gpu_reduction(const Problem& problem) {
  return ReductionScheduler(problem).run();
}

}  // namespace braze::passes
