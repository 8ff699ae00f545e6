// A reduction of two operands that each lack one of the result's axes, as in a product or in the
// distances between two sets of points:
//
//   result[batch, i, j] = sum over k of f(a[batch, i, k], b[batch, j, k])
//
// A GPU thread keeps the results of several i and several j in its registers, so that each load
// serves a row or a column of that tile.
#include <numeric>

#include "passes/schedule/problem.h"

namespace braze::passes {
namespace {

using ir::ceil_div;
using ir::Schedule;
using ir::Tile;

// The axes i and j above.
std::optional<std::array<int, 2>> find_sides(const AccessPatterns& patterns) {
  std::vector<const AccessPatterns::Access*> terms;
  for (const AccessPatterns::Access& access : patterns.accesses) {
    bool moves = false;
    for (int axis = 0; axis < patterns.rank(); ++axis)
      moves |= patterns.axes[axis].reduced && access.strides[axis] != 0;
    if (moves) terms.push_back(&access);
  }
  const auto has = [&](int i, bool along_i, int j, bool along_j) {
    return std::ranges::any_of(terms, [&](const AccessPatterns::Access* access) {
      return (access->strides[i] != 0) == along_i && (access->strides[j] != 0) == along_j;
    });
  };
  for (int j = patterns.rank() - 1; j > 0; --j) {
    for (int i = j - 1; i >= 0 && !patterns.axes[j].reduced; --i) {
      if (!patterns.axes[i].reduced && has(i, true, j, false) && has(i, false, j, true) &&
          !has(i, true, j, true))
        return std::array{i, j};
    }
  }
  return std::nullopt;
}

class PairTiles {
 public:
  PairTiles(const Problem& problem, const std::array<int, 2>& sides)
      : problem_(problem),
        tuning_(problem.target.tuning->pairs),
        schedule_(problem.start),
        inner_(schedule_.inner),
        i_(schedule_.rows[problem.tile_of(sides[0])]),
        j_(schedule_.rows[problem.tile_of(sides[1])]),
        wanted_threads_(tuning_.threads_per_sm * problem.target.sm_count) {}

  Schedule run() && {
    schedule_.rule = ir::ScheduleRule::kRegisterTiles;
    schedule_.looped = true;
    schedule_.rows.back().vector_width = 1;
    choose_tile();
    share_terms();
    fill_block();
    unroll_terms();
    if (threads() < wanted_threads_ && schedule_.row_tiles() <= ir::kArrivalCounterCount) {
      schedule_.splits = std::max<int64_t>(
          std::min(wanted_threads_ / threads(), inner_.count() / tuning_.least_terms), 1);
    }
    set_min_threads_per_sm(schedule_, schedule_.threads(), problem_.target);
    return std::move(schedule_);
  }

 private:
  [[nodiscard]] int64_t threads() const { return schedule_.row_tiles() * schedule_.threads(); }

  [[nodiscard]] int64_t few_terms() const {
    return tuning_.few_terms / (i_.extent > tuning_.streamed_side ? 2 : 1);
  }

  // With at most so many threads, and then as few places for each as cover the axis.
  static void deal(Tile& tile, int most_each, int most_threads) {
    tile.threads = power_of_two(ceil_div(tile.extent, most_each), 1, most_threads);
    const int64_t tiles = ceil_div(tile.extent, int64_t{tile.threads} * most_each);
    tile.repeats = static_cast<int>(ceil_div(tile.extent, tiles * tile.threads));
  }

  // A tile shrinks until its results fit the registers, and the work fills the device.
  void choose_tile() {
    const int warp = problem_.target.warp_size;
    int words = 0;
    for (const ir::Member& member : problem_.group.members) {
      if (member.per_row) continue;
      const ir::Type& terms = problem_.graph[problem_.graph[member.node].operands[0]].type;
      words += byte_size(ir::arithmetic_type(terms.dtype)) > 4 ? 2 : 1;
    }
    const int64_t most =
        std::clamp<int64_t>(std::min(problem_.group.domain.size() / wanted_threads_ /
                                         std::min(inner_.extent, 4 * tuning_.least_terms),
                                     int64_t{tuning_.tile_words / words}),
                            1, problem_.max_items());
    // With few terms the stores count most, so neighbouring threads take neighbouring results.
    const bool stores_count = inner_.extent <= few_terms();
    int height = stores_count ? tuning_.tile_side / 2 : tuning_.tile_side;
    int width = stores_count
                    ? static_cast<int>(std::min<int64_t>(height, ceil_div(j_.extent, warp)))
                    : height;
    for (;; --(j_.repeats >= i_.repeats ? width : height)) {
      deal(j_, width, stores_count ? warp : tuning_.tile_side);
      deal(i_, height, tuning_.block_threads / j_.threads);
      if (i_.repeats * j_.repeats <= most) return;
    }
  }

  // Threads share a tile's terms if an operand is read about once and lies along them, or if the
  // tiles are too few.
  void share_terms() {
    const AccessPatterns& patterns = problem_.patterns;
    schedule_.inner_fastest = patterns.axes[patterns.densest_axis()].reduced;
    const bool streams =
        schedule_.inner_fastest && std::min(i_.extent, j_.extent) <= tuning_.streamed_side;
    const int64_t for_device =
        wanted_threads_ * i_.repeats * j_.repeats / problem_.group.domain.rows();
    const int64_t wanted =
        std::max<int64_t>(for_device, streams ? problem_.simt().line_threads : 1);
    inner_.threads = static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(
        std::min(wanted, inner_.extent / tuning_.least_terms), 1, tuning_.block_threads)));
    while (schedule_.threads() > tuning_.block_threads) {
      const bool has_spare = inner_.threads > problem_.simt().line_threads;
      const bool is_large = i_.extent > tuning_.streamed_side && i_.threads > 1;
      (has_spare && !is_large ? inner_ : i_.threads > 1 ? i_ : j_).threads /= 2;
    }
  }

  // Spare threads go to the long side, or else to the batch.
  void fill_block() {
    for (auto tile = schedule_.rows.rbegin(); tile != schedule_.rows.rend(); ++tile) {
      const bool is_side = &*tile == &i_ || &*tile == &j_;
      if (is_side) tile->threads *= spare_threads_for(*tile);
    }
    for (auto tile = schedule_.rows.rbegin(); tile != schedule_.rows.rend(); ++tile)
      tile->threads *= spare_threads_for(*tile);
    const int warp = problem_.target.warp_size;
    if (schedule_.threads() < warp) schedule_.rows[0].threads *= warp / schedule_.threads();
  }

  [[nodiscard]] int spare_threads_for(const Tile& tile) const {
    return power_of_two(tile.count(), 1, tuning_.block_threads / schedule_.threads());
  }

  void unroll_terms() {
    const AccessPatterns& patterns = problem_.patterns;
    const int room = problem_.max_items() / row_items(schedule_);
    const int64_t run = std::ranges::find_if(patterns.axes.rbegin(), patterns.axes.rend(),
                                             &AccessPatterns::Axis::reduced)
                            ->extent;
    const int most = std::bit_floor<unsigned>(std::min(room, patterns.widest_vector()));
    if (inner_.threads == 1 && inner_.extent <= std::min<int64_t>(room, few_terms())) {
      inner_.vector_width = static_cast<int>(inner_.extent);
      schedule_.looped = false;
    } else if (schedule_.inner_fastest && run % most == 0) {
      inner_.vector_width = most;
    } else {
      inner_.repeats = std::min(room, row_items(schedule_) > tuning_.tile_words / 2 ? 2 : 4);
    }
  }

  const Problem& problem_;
  const ir::PairTuning& tuning_;
  Schedule schedule_;
  Tile& inner_;
  Tile& i_;
  Tile& j_;
  int64_t wanted_threads_;
};

}  // namespace

std::optional<Schedule> schedule_pair_tiles(const Problem& problem) {
  const AccessPatterns& patterns = problem.patterns;
  const auto is_result = [&](const ir::Member& member) {
    return is_row_valued(problem.graph, member);
  };
  if (problem.group.passes() > 1 || problem.group.sums_columns() ||
      !std::ranges::all_of(problem.group.members, is_result))
    return std::nullopt;
  const std::optional<std::array<int, 2>> sides = find_sides(patterns);
  if (!sides) return std::nullopt;
  // Every schedule unrolls a short last axis, which serves as well if the other side is long.
  const auto [i, j] = *sides;
  if (j == patterns.rank() - 1 && patterns.axes[j].extent <= patterns.tuning.short_axis &&
      patterns.axes[i].extent > problem.target.tuning->pairs.streamed_side)
    return std::nullopt;
  return PairTiles(problem, *sides).run();
}

}  // namespace braze::passes
