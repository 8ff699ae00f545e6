// A CPU block is a vector wide, or two. Its lanes lie on one axis, the densest that is long enough.
#include <numeric>
#include <utility>

#include "ir/attributes.h"
#include "passes/schedule/problem.h"
#include "passes/schedule/schedule.h"

namespace braze::passes {
namespace {

using ir::Schedule;
using ir::Tile;
using Rule = ir::ScheduleRule;

// How many stretches of a scatter's updates never meet, because they differ along leading axes that
// the result shares.
int64_t separate_stretches(const ir::Graph& graph, const ir::Node& scatter) {
  const ir::Dims& shape = graph[scatter.operands[1]].type.shape;
  int64_t count = 1;
  for (int64_t axis = 0; axis < std::ssize(shape); count *= shape[axis++]) {
    if (shape[axis] > 1 && std::ranges::count(ir::axis_sources(scatter), axis) == 0) break;
  }
  return count;
}

// Gives each core whole stretches, if its plain updates are then quicker than locked ones.
bool scatter_without_locks(const Problem& problem, Schedule& schedule) {
  const ir::Node* scatter = problem.combining_scatter();
  if (scatter == nullptr) return false;
  const ir::LaneTuning& tuning = problem.lanes();
  const int lanes = problem.target.warp_size;
  const int64_t size = problem.group.domain.size();
  int64_t stretches = separate_stretches(problem.graph, *scatter);
  if (size < stretches * lanes) stretches = 1;
  const double cores = tuning.scatter_cores;
  const double work = static_cast<double>(problem.group.work) / lanes;
  const double plain = tuning.plain_update_cycles / (problem.scatters_runs_of(lanes) ? lanes : 1);
  const bool is_contended = scatter->type.bytes() < tuning.least_shared_scatter_bytes;
  if ((work + plain) / std::min(cores, static_cast<double>(stretches)) >
      work / cores + tuning.locked_update_cycles / (is_contended ? 1 : cores))
    return false;
  if (size / stretches % schedule.inner.extent != 0) {
    schedule.rows = {{.extent = stretches}};
    schedule.inner = {.extent = size / stretches, .threads = lanes};
    schedule.splits = 1;
  }
  schedule.rule = Rule::kScatterWithoutLocks;
  schedule.blocks_in_turn = schedule.blocks() / stretches;
  return true;
}

// The axes that the lanes would run through, innermost first.
std::vector<int> walked_axes(const Problem& problem) {
  const bool reduces = problem.start.kind != Schedule::Kind::kElementwise;
  std::vector<int> axes;
  for (int axis = problem.patterns.rank(); axis-- > 0;) {
    if (problem.patterns.axes[axis].reduced == reduces) axes.push_back(axis);
  }
  return axes;
}

// Whether vectors for each line of the innermost axis, with their spare lanes, are quicker than
// lanes that run on from line to line, and so gather whatever does not lie as the domain does.
bool takes_lines_singly(const Problem& problem) {
  const AccessPatterns& patterns = problem.patterns;
  const std::vector<int> axes = walked_axes(problem);
  if (axes.size() < 2) return false;
  const int64_t length = patterns.axes[axes[0]].extent;
  const int lanes = problem.target.warp_size;
  const bool takes_half = length <= lanes / 2;
  // A reduction has no half vectors, and would leave most of its lanes idle.
  if (takes_half && problem.start.kind != Schedule::Kind::kElementwise) return false;
  double flat = 0;
  double single = 0;
  for (const AccessPatterns::Access& access : patterns.accesses) {
    int64_t dense = 1;
    bool is_flat = true;
    bool is_fixed = true;
    for (const int axis : axes) {
      is_flat &= access.strides[axis] == dense;
      is_fixed &= access.strides[axis] == 0;
      dense *= patterns.axes[axis].extent;
    }
    const double gathers = access.unrolled * std::max(access.element_bytes / 4, 1);
    flat += is_flat || is_fixed ? 0 : gathers;
    single += std::abs(access.strides[axes[0]].value_or(2)) > 1 ? gathers : 0;
  }
  if (problem.combining_scatter() != nullptr) {
    flat += 1;
    single += problem.scatters_runs_of(length) ? 0 : 1;
  }
  const ir::LaneTuning& tuning = problem.lanes();
  const auto vector_cycles = [&](double gathers) {
    return static_cast<double>(problem.group.work) / 2 + gathers * tuning.gather_cycles;
  };
  const double vectors = takes_half ? 0.5 : static_cast<double>(ir::ceil_div(length, lanes));
  return tuning.row_cycles + vector_cycles(single) * vectors <
         vector_cycles(flat) * static_cast<double>(length) / lanes;
}

// Whether the last axis only puts a few components side by side, each from operands that lie along
// the axis before it. A lane then takes all the components of one place.
bool stacks_components(const Problem& problem) {
  const AccessPatterns& patterns = problem.patterns;
  if (patterns.rank() < 2 || patterns.axes.back().extent > patterns.tuning.short_axis ||
      patterns.axes.back().extent > problem.max_items() ||
      patterns.axes[patterns.rank() - 2].extent < problem.target.warp_size)
    return false;
  // Lanes transpose pairs and fours in registers, but gather threes.
  const int against = patterns.axes.back().extent == 3 ? 3 : 1;
  int votes = 0;
  for (const AccessPatterns::Access& access : patterns.accesses) {
    const std::optional<int64_t> stride = access.strides[patterns.rank() - 2];
    if (access.is_input && stride != 0) votes += std::abs(stride.value_or(2)) == 1 ? 1 : -against;
  }
  return votes > 0 || (votes == 0 && problem.combining_scatter() != nullptr);
}

Schedule elementwise(const Problem& problem) {
  Schedule schedule = problem.start;
  const int lanes = problem.target.warp_size;
  schedule.rule = Rule::kContiguousLanes;
  schedule.inner.threads = lanes;
  if (stacks_components(problem)) {
    schedule.inner.vector_width = static_cast<int>(schedule.inner.extent);
    schedule.inner.extent *= schedule.rows.back().extent;
    schedule.rows.pop_back();
  } else if (schedule.inner.extent < lanes && !takes_lines_singly(problem)) {
    schedule.rows.clear();
    schedule.inner.extent = problem.group.domain.size();
  } else if (schedule.inner.extent <= lanes / 2 && !schedule.rows.empty()) {
    schedule.inner.threads = lanes / 2;
  }
  schedule.looped = true;
  schedule.splits = ir::ceil_div(schedule.inner.extent, problem.lanes().chunk);
  if (scatter_without_locks(problem, schedule) || schedule.inner.vector_width > 1) return schedule;

  // A transposed operand is read in several rows at once, which uses more of each cache line.
  for (size_t axis = 0; axis < schedule.rows.size(); ++axis) {
    Tile& tile = schedule.rows[axis];
    if (problem.is_dense_along(axis) && tile.extent >= lanes / 4 &&
        schedule.inner.extent >= lanes &&
        (tile.extent >= lanes || problem.patterns.axes[axis].traffic > 0)) {
      schedule.rule = Rule::kTransposedLanes;
      const auto most = static_cast<int>(
          std::bit_floor<uint64_t>(std::min<int64_t>({lanes, problem.max_items(), tile.extent})));
      (std::cmp_less(most, ir::kLeastCpuTransposedWidth) ? tile.repeats : tile.vector_width) = most;
      return schedule;
    }
  }
  if (problem.group.work > problem.lanes().long_chain &&
      problem.max_items() >= problem.lanes().least_steps &&
      schedule.inner.extent >= problem.lanes().least_steps * lanes) {
    schedule.inner.threads = 2 * lanes;
  }
  return schedule;
}

// Whether lanes along the row would gather, where lanes across `tile` would share each load.
bool only_rows_avoid_gathers(const Problem& problem, size_t tile) {
  const AccessPatterns& patterns = problem.patterns;
  int inner = 0;
  int across = 0;
  for (int axis = 0; axis < patterns.rank(); ++axis) {
    if (patterns.axes[axis].reduced) {
      inner = axis;
    } else if (problem.tile_of(axis) == tile) {
      across = axis;
    }
  }
  bool gathers = false;
  for (const AccessPatterns::Access& pattern : patterns.accesses) {
    if (pattern.strides[inner] == 0) continue;
    if (pattern.strides[across] != 0) return false;
    gathers |= pattern.strides[inner] != 1;
  }
  return gathers;
}

// Whether lanes across the rows would gather coordinates that lanes along a row find side by side.
bool points_lie_along_rows(const Problem& problem) {
  const AccessPatterns& patterns = problem.patterns;
  const AccessPatterns::Axis& last = patterns.axes.back();
  if (!last.reduced || last.extent <= 2 * problem.target.warp_size) return false;
  bool gathers = false;
  for (const AccessPatterns::Access& access : patterns.accesses) {
    if (access.strides.back() == 0) continue;
    if (access.strides.back() != 1) return false;
    gathers |= access.strides[patterns.rank() - 2].value_or(2) > 1;
  }
  return gathers;
}

// Such rows need no shuffles if each lane takes one, and no gathers either.
bool scans_computed_rows(const Problem& problem) {
  return problem.start.kind == Schedule::Kind::kScan && !problem.patterns.streams_rows() &&
         problem.group.domain.rows() >=
             problem.lanes().least_scan_splits * problem.target.warp_size;
}

// The tile whose rows become the lanes, or null if the lanes go along the row.
Tile* lane_tile(const Problem& problem, Schedule& schedule) {
  const int lanes = problem.target.warp_size;
  const int densest = problem.patterns.densest_axis();
  if (!problem.patterns.axes[densest].reduced) {
    Tile& tile = schedule.rows[problem.tile_of(densest)];
    if (tile.extent >= problem.lanes().least_lane_columns) return &tile;
  }
  Tile* major = major_tile(schedule);
  // With a short row, a long axis further out still fills the lanes.
  while (major != nullptr && major->extent < lanes / 2 && schedule.inner.extent < lanes / 2 &&
         major != schedule.rows.data())
    --major;
  if (major == nullptr || major->extent < lanes / 2) return nullptr;
  if (schedule.inner.extent < lanes || scans_computed_rows(problem)) return major;
  const bool across = problem.patterns.reuses_operands() && !points_lie_along_rows(problem) &&
                      (schedule.inner.extent <= problem.lanes().short_pair_row_vectors * lanes ||
                       only_rows_avoid_gathers(problem, major - schedule.rows.data()));
  return across ? major : nullptr;
}

// Each block stores the scan of its stretch, and then adds to it. So the kernel can store nothing
// else, and no rounded sums. A stretch's product could overflow where the running product does not.
bool can_split_scan(const Problem& problem) {
  if (scan_needs_whole_rows(problem.graph, problem.group.members)) return false;
  return std::ranges::all_of(problem.group.members, [&](const ir::Member& member) {
    const ir::Node& node = problem.graph[member.node];
    return !member.stored ||
           (node.op == ir::Op::kCumulativeSum && !ir::is_narrow_float(node.type.dtype));
  });
}

}  // namespace

Schedule schedule_cpu(const Problem& problem) {
  if (problem.start.kind == Schedule::Kind::kElementwise) return elementwise(problem);
  Schedule schedule = problem.start;
  const int lanes = problem.target.warp_size;
  const bool reduces = schedule.kind == Schedule::Kind::kReduce;
  // Vectors are wide, so a CPU has room for fewer unrolled points than a GPU thread.
  const int repeats =
      std::clamp(problem.max_items() / (lanes * row_items(schedule)), 1, problem.lanes().repeats);
  schedule.looped = true;
  if (Tile* tile = lane_tile(problem, schedule)) {
    schedule.rule = Rule::kLanesAcrossRows;
    schedule.inner_fastest = false;
    tile->threads = lanes;
    if (scans_computed_rows(problem)) {
      schedule.inner = problem.computed_row();
    } else if (schedule.inner.extent < lanes && problem.patterns.streams_rows() &&
               problem.patterns.axes[problem.patterns.densest_axis()].reduced &&
               schedule.inner.extent * row_items(schedule) <= problem.max_items() / 2) {
      // Each lane then loads its row whole, and the rows are transposed in registers.
      schedule.inner.vector_width = static_cast<int>(schedule.inner.extent);
    } else if (schedule.inner.extent > problem.patterns.tuning.short_row) {
      if (tile->extent % (lanes * repeats) == 0) {
        tile->repeats = repeats;
      } else if (!problem.patterns.axes[problem.patterns.densest_axis()].reduced) {
        // Each walk down the columns ends in a cache line that the next one fetches again.
        const int most = std::clamp(problem.max_items() / (lanes / 2 * row_items(schedule)), 1,
                                    problem.lanes().column_vectors);
        const int64_t vectors = ir::ceil_div(tile->extent, lanes);
        tile->repeats = static_cast<int>(ir::ceil_div(vectors, ir::ceil_div(vectors, most)));
      }
    }
  } else {
    schedule.rule = Rule::kLanesAlongRows;
    schedule.inner.threads = lanes;
    if (reduces && problem.patterns.draws_random_bits && problem.patterns.accesses.empty() &&
        schedule.inner.extent % ir::kPhiloxWords == 0) {
      schedule.inner.vector_width =
          ir::kPhiloxWords;  // a lane uses all the words of a Philox block
    } else if (reduces && takes_lines_singly(problem)) {
      schedule.line = problem.patterns.axes[walked_axes(problem)[0]].extent;
      if (schedule.line >= problem.lanes().least_steps * lanes * repeats)
        schedule.inner.repeats = repeats;
    } else if (reduces &&
               (schedule.rows.empty() ||
                schedule.inner.extent >= problem.lanes().least_steps * lanes * repeats)) {
      schedule.inner.repeats = repeats;
    }
  }
  if (schedule.row_tiles() >= problem.lanes().blocks_per_core * problem.target.sm_count)
    return schedule;
  const int64_t chunks = ir::ceil_div(
      schedule.inner.extent, problem.lanes().chunk / schedule.row_threads() / row_items(schedule));
  if (reduces && problem.group.passes() == 1) {
    schedule.splits = std::min(chunks, problem.lanes().max_splits);
    if (schedule.splits > 1) schedule.rule = Rule::kSplitLanes;
  } else if (!reduces && schedule.row_tiles() < problem.lanes().least_scan_splits &&
             chunks >= problem.lanes().least_scan_splits && can_split_scan(problem)) {
    schedule.rule = Rule::kChainedScan;
    schedule.splits = chunks;
  }
  return schedule;
}

}  // namespace braze::passes
