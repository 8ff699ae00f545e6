// Temporal blocking with overlapped halos. If each element of the state reads only neighbours
// within a radius r, a block that loads a tile can run s steps before the error from the tile's
// edge has travelled s r elements inwards. More steps save launches and memory traffic, and waste
// more of the tile, so a cost model chooses both.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

#include "ir/attributes.h"
#include "passes/loops/schedules.h"
#include "passes/loops/step_walk.h"

namespace braze::passes {
namespace {

using ir::LoopKernel;
using ir::NodeId;

class TileSearch {
 public:
  TileSearch(const StepGraph& step, const ir::Target& target)
      : step_(step),
        graph_(step.graph),
        target_(target),
        tuning_(target.tuning->loops),
        kernel_(step.kernel),
        walk_(step, tuning_.max_work),
        units_(target.is_simt() ? target.sm_count : 1) {}

  Obstacle run(LoopSchedule& schedule) && {
    if (!find_grid() || !find_radii()) return kNoStencil;
    measure_work();
    // Step by step, each grid that changes takes about one launch.
    const auto launches =
        std::ranges::count_if(kernel_.carried, [&](const LoopKernel::Carried& carried) {
          return carried.is_tiled && graph_[carried.next].op != ir::Op::kParameter;
        });
    best_seconds_ =
        tuning_.least_tile_gain *
        (static_cast<double>(launches) * tuning_.launch_seconds + memory_seconds(1) +
         (target_.is_simt() ? 0
                            : points() * instructions_ / tuning_.instructions_per_second_per_sm));
    target_.is_simt() ? deal_threads(0, 1) : fill_cache(tile_.size() - 1, 1);
    if (steps_ == 0) return "tiles with halos would be no faster";
    kernel_.tile = best_;
    for (size_t axis = 0; axis < best_.size(); ++axis) {
      kernel_.threads *= best_[axis].threads;
      kernel_.blocks *= ir::ceil_div(kernel_.grid[axis], best_[axis].interior());
    }
    kernel_.cost = std::min<int64_t>(ir::product(kernel_.grid), int64_t{1} << 40) * steps_ *
                   std::max<int64_t>(walk_.work, 1);
    schedule.work = walk_.work;
    schedule.steps_per_run = steps_;
    schedule.step.kernel = std::move(kernel_);
    return {};
  }

 private:
  bool find_grid() {
    ir::Dims& grid = kernel_.grid;
    for (const LoopKernel::Carried& carried : kernel_.carried) {
      const ir::Type& type = graph_[carried.value].type;
      if (type.size() > ir::product(grid)) grid = type.shape;
    }
    int64_t uniform = 0;
    for (LoopKernel::Carried& carried : kernel_.carried) {
      const ir::Type& type = graph_[carried.value].type;
      carried.is_tiled = type.shape == grid;
      if (carried.is_tiled) {
        state_bytes_ += ir::byte_size(type.dtype);
      } else {
        carried.share = {.inner = type.size()};
        uniform += type.size();
      }
    }
    return !grid.empty() && std::ssize(grid) <= tuning_.max_tile_rank &&
           uniform <= tuning_.max_state_words / 2;
  }

  bool find_radii() {
    const ir::Dims& grid = kernel_.grid;
    const ir::Coordinates point = ir::any_element(walk_.pool, grid);
    // What every thread works out for itself comes first, and may not read the grid.
    for (const bool tiled : {false, true}) {
      for (const LoopKernel::Carried& carried : kernel_.carried) {
        if (carried.is_tiled != tiled) continue;
        if (!(tiled ? walk_.add(carried.next, point) : walk_.add(carried.next, carried.share, 0))) {
          return false;
        }
      }
    }
    tile_.resize(grid.size());
    absl::flat_hash_set<std::pair<NodeId, ir::Dims>> columns;
    for (const LoopKernel::Carried& carried : kernel_.carried) {
      if (!carried.is_tiled && !walk_.reaches_only(carried.value, carried.share, 0)) return false;
      for (const StepWalk::Element& element : walk_.elements) {
        if (!carried.is_tiled || element.node != carried.value) continue;
        ir::Dims column;
        for (size_t axis = 0; axis < grid.size(); ++axis) {
          const auto shift =
              ir::shift_between(walk_.pool, point[axis], element.at[axis], grid[axis]);
          if (!shift) return false;
          tile_[axis].radius = std::max(tile_[axis].radius, std::abs(shift->distance));
          tile_[axis].wraps |= shift->wraps;
          if (axis > 0) column.push_back(shift->distance);
        }
        (columns.emplace(element.node, column).second ? shared_bytes_ : reused_bytes_) +=
            std::max(4, ir::byte_size(graph_[element.node].type.dtype));
      }
    }
    return true;
  }

  void measure_work() {
    shared_bytes_ += state_bytes_;
    absl::flat_hash_set<NodeId> counted;
    for (const LoopKernel::Carried& carried : kernel_.carried) counted.insert(carried.value);
    for (const StepWalk::Element& element : walk_.elements) {
      const ir::Node& node = graph_[element.node];
      // Tests of bounds leave the loop, and a selection remains.
      const int cost = ir::kind(node.op) == ir::OpKind::kView ? std::min(ir::info(node.op).cost, 1)
                                                              : ir::info(node.op).cost;
      const bool reduces = ir::kind(node.op) == ir::OpKind::kReduction;
      const int64_t terms = reduces ? 2 * ir::reduced_length(graph_, node) : 1;  // with their loads
      instructions_ +=
          static_cast<double>(terms) * cost * (ir::byte_size(node.type.dtype) == 8 ? 2 : 1);
      if (node.op == ir::Op::kParameter && counted.insert(element.node).second) {
        captured_bytes_ += std::min<double>(1, static_cast<double>(node.type.size()) / points()) *
                           ir::byte_size(node.type.dtype);
      }
    }
  }

  [[nodiscard]] double points() const { return static_cast<double>(ir::product(kernel_.grid)); }

  // To read `overlap` times the grid, and write it once.
  [[nodiscard]] double memory_seconds(double overlap) const {
    const double bytes = points() * (2 * state_bytes_ + captured_bytes_);
    const bool is_cached = bytes <= static_cast<double>(tuning_.cached_bytes);
    return (bytes + (overlap - 1) * points() * (state_bytes_ + captured_bytes_) / 2) /
           (tuning_.bytes_per_second_per_sm * units_ * (is_cached ? tuning_.cache_gain : 1));
  }

  void deal_threads(size_t axis, int threads) {
    if (axis == tile_.size()) return try_points(threads);
    const auto whole = static_cast<int64_t>(std::bit_ceil<uint64_t>(kernel_.grid[axis]));
    // Rows of a warp keep the loads coalesced.
    const int least =
        axis + 1 < tile_.size() ? 1 : static_cast<int>(std::min<int64_t>(whole, target_.warp_size));
    for (int count = least; count <= whole && count * threads <= target_.max_threads_per_block;
         count *= 2) {
      tile_[axis].threads = count;
      deal_threads(axis + 1, count * threads);
    }
  }

  void try_points(int threads) {
    if (threads < target_.warp_size) return;
    const auto axis =
        std::ranges::find_if(kernel_.grid, [](int64_t extent) { return extent > 1; }) -
        kernel_.grid.begin();
    // An odd number of neighbours along the last axis keeps the threads in different banks.
    const bool is_last = axis + 1 == std::ssize(tile_);
    for (int points = 1; points <= tuning_.max_tile_points; points += is_last ? 2 : points) {
      const int64_t size = int64_t{threads} * points;
      if (size * state_bytes_ > tuning_.max_tile_bytes ||
          (points > 1 && size * walk_.work > tuning_.max_tile_work)) {
        break;
      }
      tile_[axis].points = points;
      for (int64_t steps = 2; steps <= tuning_.max_tile_steps; steps *= 2)
        try_steps(threads, size, steps);
    }
    tile_[axis].points = 1;
  }

  // A CPU's tile has whole lanes along its last axis, and its first takes the room that is left.
  void fill_cache(size_t axis, int64_t inner) {
    LoopKernel::TileAxis& tile = tile_[axis];
    tile.threads = axis + 1 == tile_.size() ? target_.warp_size : 1;
    const int64_t room = tuning_.max_tile_bytes / (2 * state_bytes_) / inner / tile.threads;
    const int64_t needed = ir::ceil_div(
        kernel_.grid[axis] + (tile.wraps ? tuning_.max_tile_steps * tile.radius : 0), tile.threads);
    for (int64_t points = std::min(room, needed); points > 0; points -= ir::ceil_div(points, 8)) {
      tile.points = static_cast<int>(points);
      if (axis > 0) {
        fill_cache(axis - 1, inner * tile.extent());
      } else if (fits_stack()) {
        for (int64_t steps = 2; steps <= tuning_.max_tile_steps; steps *= 2)
          try_steps(target_.warp_size, inner * tile.extent(), steps);
        return;
      }
    }
  }

  bool fits_stack() {
    kernel_.tile = tile_;
    return kernel_.cached_elements() * state_bytes_ <= tuning_.max_tile_bytes;
  }

  void try_steps(int threads, int64_t size, int64_t steps) {
    double blocks = 1;
    for (size_t axis = 0; axis < tile_.size(); ++axis) {
      LoopKernel::TileAxis& tile = tile_[axis];
      const bool is_whole = !tile.wraps && tile.extent() >= kernel_.grid[axis];
      tile.halo = is_whole ? 0 : tile.radius * steps;
      if (tile.interior() <= 0 || tile.radius >= tile.extent()) return;
      blocks *= static_cast<double>(ir::ceil_div(kernel_.grid[axis], tile.interior()));
    }
    const double blocks_per_sm = std::ceil(blocks / units_);

    const double moved = target_.is_simt() ? shared_bytes_ + reused_bytes_ / tile_[0].points : 0;
    const double point_seconds =
        std::max(instructions_, moved) / tuning_.instructions_per_second_per_sm;
    const double waves =
        std::ceil(blocks_per_sm / std::max(1, target_.max_threads_per_block / threads));
    const double step_seconds = blocks_per_sm * static_cast<double>(size) * point_seconds +
                                waves * tuning_.tile_step_seconds;
    const auto taken =
        static_cast<double>(step_.known_count > 0 ? std::min(steps, step_.known_count) : steps);
    const double seconds = (2 * tuning_.launch_seconds +
                            memory_seconds(blocks * static_cast<double>(size) / points())) /
                               taken +
                           step_seconds;
    if (seconds >= best_seconds_) return;
    best_seconds_ = seconds;
    best_ = tile_;
    steps_ = steps;
  }

  const StepGraph& step_;
  const ir::Graph& graph_;
  const ir::Target& target_;
  const ir::LoopTuning& tuning_;
  LoopKernel kernel_;
  StepWalk walk_;
  int units_;  // the cores of a CPU are not known, so its model is of one

  // For one point.
  int state_bytes_ = 0;
  double captured_bytes_ = 0;
  double shared_bytes_ = 0;  // an SM moves about one for each instruction that it could issue
  double reused_bytes_ = 0;  // which a thread's other points load too
  double instructions_ = 0;

  std::vector<LoopKernel::TileAxis> tile_;
  std::vector<LoopKernel::TileAxis> best_;
  double best_seconds_ = 0;  // for each step
  int64_t steps_ = 0;
};

}  // namespace

Obstacle schedule_time_tiles(LoopSchedule& schedule, const ir::Target& target) {
  if (!schedule.step.kernel.streams.empty()) return kNoStencil;
  return TileSearch(schedule.step, target).run(schedule);
}

}  // namespace braze::passes
