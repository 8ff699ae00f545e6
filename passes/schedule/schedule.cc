#include "passes/schedule/schedule.h"

#include <algorithm>
#include <numeric>

#include "ir/accesses.h"
#include "ir/attributes.h"
#include "passes/schedule/matrix.h"
#include "passes/schedule/problem.h"
#include "passes/schedule/stencil.h"
#include "passes/schedule/transforms.h"

namespace braze::passes {
namespace {

using ir::Schedule;
using ir::Tile;

bool rows_are_contiguous(const ir::Domain& domain, const ir::Target& target) {
  return domain.axes.empty() || domain.axes.back().reduced ||
         domain.axes.back().extent <= target.tuning->schedule.short_axis;
}

Schedule starting_point(const ir::Graph& graph, const ir::Group& group,
                        const AccessPatterns& patterns) {
  Schedule schedule;
  for (const ir::Member& member : group.members) {
    if (kind(graph[member.node].op) == ir::OpKind::kReduction)
      schedule.kind = Schedule::Kind::kReduce;
  }
  if (count_scans(graph, group.members) > 0) schedule.kind = Schedule::Kind::kScan;
  for (const AccessPatterns::Axis& axis : patterns.axes) {
    if (!axis.reduced) schedule.rows.push_back({.extent = axis.extent});
  }
  schedule.inner.extent = group.domain.row_length();
  if (schedule.rows.empty()) return schedule;
  if (schedule.kind == Schedule::Kind::kElementwise) {
    schedule.inner = schedule.rows.back();
    schedule.rows.pop_back();
  } else if (!patterns.axes.back().reduced &&
             patterns.axes.back().extent <= patterns.tuning.short_axis) {
    schedule.rows.back().vector_width = static_cast<int>(schedule.rows.back().extent);
  }
  return schedule;
}

// Each point of a kRangeSum is a loop, so it has a thread to itself.
std::optional<Schedule> schedule_ranges(const ir::Graph& graph, const ir::Group& group,
                                        const ir::Target& target) {
  const auto sums_ranges = [&](const ir::Member& member) {
    return graph[member.node].op == ir::Op::kRangeSum;
  };
  const auto sum = std::ranges::find_if(group.members, sums_ranges);
  if (sum == group.members.end()) return std::nullopt;
  const auto lanes = static_cast<int>(group.domain.row_length());
  const int64_t columns = graph[sum->node].type.shape[1];
  const int threads = target.is_simt() ? target.tuning->segments.block_threads : lanes;
  Schedule schedule{.rule = target.is_simt() ? ir::ScheduleRule::kRanges
                                             : ir::ScheduleRule::kLanesAlongRows};
  if (lanes > 1) {
    schedule.kind = Schedule::Kind::kReduce;
    schedule.rows = {{.extent = group.domain.rows(), .threads = threads / lanes}};
    schedule.inner = {.extent = lanes, .threads = lanes};
  } else if (target.is_simt()) {
    // Spare threads then repeat the last row, so that every warp is whole.
    schedule.rows = {{.extent = group.domain.size(), .threads = threads}};
    // Unless it is told so, ptxas saves registers by making the loads wait for each other.
    const ir::SegmentTuning& tuning = target.tuning->segments;
    if (columns == 1 && group.work <= tuning.light_work)
      schedule.min_blocks_per_sm = tuning.light_blocks_per_sm;
  } else if (columns > 1) {
    schedule.rule = ir::ScheduleRule::kContiguousLanes;
    schedule.rows = {{.extent = group.domain.size() / columns}};
    schedule.inner = {.extent = columns,
                      .threads = power_of_two(columns, target.warp_size / 2, 2 * target.warp_size)};
  } else {
    // Lanes would all wait for the longest row, and gather even what a row has side by side.
    schedule.rule = ir::ScheduleRule::kScalarRanges;
    schedule.inner = {.extent = group.domain.size()};
    schedule.splits = ir::ceil_div(schedule.inner.extent, target.tuning->segments.rows_per_block);
  }
  return schedule;
}

Schedule schedule_by_kind(const ir::Graph& graph, const ir::Group& group, int64_t unrolled_work,
                          const ir::Target& target) {
  if (std::optional<Schedule> schedule = schedule_contraction(graph, group, target))
    return *std::move(schedule);
  // Fusion has made sure that they fit.
  if (!group.transforms.empty()) return *schedule_transforms(graph, group, target);
  if (std::optional<Schedule> schedule = schedule_ranges(graph, group, target))
    return *std::move(schedule);
  if (!group.stencil_stages.empty() || is_stencil(graph, group)) {
    // Fusion has made sure of a plan for a group with stages.
    if (std::optional<StencilPlan> plan = plan_stencil(graph, group, target))
      return std::move(plan->schedule);
  }
  Problem problem{graph, group, target, unrolled_work,
                  AccessPatterns::of(graph, group, target.tuning->schedule)};
  problem.start = starting_point(graph, group, problem.patterns);
  if (std::optional<Schedule> schedule = schedule_register_tiles(problem))
    return *std::move(schedule);
  if (!target.is_simt()) return schedule_cpu(problem);
  switch (problem.start.kind) {
    case Schedule::Kind::kReduce:
      if (std::optional<Schedule> schedule = schedule_pair_tiles(problem))
        return *std::move(schedule);
      return schedule_gpu_reduction(problem);
    case Schedule::Kind::kScan:
      return schedule_gpu_scan(problem);
    case Schedule::Kind::kElementwise:
      return schedule_gpu_elementwise(problem);
    case Schedule::Kind::kStencil:
    case Schedule::Kind::kFourier:
    case Schedule::Kind::kStreamedProduct:
    case Schedule::Kind::kTiledProduct:
    case Schedule::Kind::kPipelinedProduct:
    case Schedule::Kind::kAttention:
      break;
  }
  support::unreachable();
}

}  // namespace

int Problem::max_items() const {
  return static_cast<int>(
      std::bit_floor<uint64_t>(std::max<int64_t>(1, unrolled_work / group.work)));
}

const ir::Node* Problem::combining_scatter() const {
  const ir::Node& node = graph[group.members[0].node];
  return kind(node.op) == ir::OpKind::kScatter && info(node.op).combiner ? &node : nullptr;
}

bool Problem::scatters_runs_of(int64_t length) const {
  const ir::Node* scatter = combining_scatter();
  if (scatter == nullptr || scatter->type.rank() == 0) return false;
  const ir::Type& updates = graph[scatter->operands[1]].type;
  return updates.rank() > 0 && ir::axis_sources(*scatter).back() == updates.rank() - 1 &&
         updates.shape.back() >= length;
}

Tile Problem::computed_row() const {
  const int64_t length = start.inner.extent;
  const int most = std::min(ir::kPhiloxWords, 2 * max_items());
  return {.extent = length, .vector_width = static_cast<int>(std::gcd<int64_t>(length, most))};
}

Tile Problem::narrow_columns(int64_t extent, int least_threads, int most_each) const {
  // A block's stretch of a row starts and ends in sectors that it uses only in part, and so does
  // each access of a warp, although the L1 cache hides most of that.
  const double sector = simt().line_threads;
  const auto cost = [&](const Tile& tile) {
    return static_cast<double>(tile.count()) *
           (static_cast<double>(tile.span()) + sector * (2 + tile.repeats / 4.0));
  };
  Tile best{.extent = extent, .threads = least_threads};
  for (int threads = least_threads; threads <= target.warp_size; threads *= 2) {
    for (int repeats = 1; repeats <= std::min(most_each, simt().narrow_columns); ++repeats) {
      const Tile tile{.extent = extent, .threads = threads, .repeats = repeats};
      if (cost(tile) < cost(best)) best = tile;
    }
  }
  return best;
}

int count_scans(const ir::Graph& graph, absl::Span<const ir::Member> members) {
  return static_cast<int>(std::ranges::count_if(members, [&](const ir::Member& member) {
    return kind(graph[member.node].op) == ir::OpKind::kScan;
  }));
}

Tile* major_tile(Schedule& schedule) {
  const auto tile = std::find_if_not(schedule.rows.rbegin(), schedule.rows.rend(),
                                     [](const Tile& candidate) { return candidate.unrolled(); });
  return tile == schedule.rows.rend() ? nullptr : &*tile;
}

int row_items(const Schedule& schedule) {
  int items = 1;
  for (const Tile& tile : schedule.rows) items *= tile.vector_width * tile.repeats;
  return items;
}

void spread_threads(Schedule& schedule, size_t first, int threads) {
  if (schedule.rows.empty()) schedule.rows.emplace_back();
  for (size_t axis = first + 1; axis-- > 0;) {
    Tile& tile = schedule.rows[axis];
    const int64_t wanted = ir::ceil_div(tile.extent, int64_t{tile.vector_width} * tile.repeats);
    tile.threads = axis == 0 ? threads : power_of_two(wanted, 1, threads);
    threads /= tile.threads;
  }
}

Schedule choose_schedule(const ir::Graph& graph, const ir::Group& group, const ir::Target& target,
                         int64_t unrolled_work) {
  Schedule schedule = schedule_by_kind(graph, group, unrolled_work, target);
  if (schedule.kind == Schedule::Kind::kReduce && !target.blocks_cooperate)
    schedule.has_two_rounds = schedule.splits > 1;
  return schedule;
}

bool row_stays_close(const ir::Domain& domain, const ir::Target& target) {
  if (!target.is_simt()) return one_block_takes_a_row(domain, target);
  return domain.row_length() <= (rows_are_contiguous(domain, target)
                                     ? target.tuning->simt.max_plain_row
                                     : target.tuning->schedule.max_register_column);
}

bool one_block_scans_a_row(const ir::Domain& domain, const ir::Target& target) {
  const bool contiguous = rows_are_contiguous(domain, target);
  if (!target.is_simt()) {
    const ir::LaneTuning& tuning = target.tuning->lanes;
    return domain.size() <= tuning.least_scan_splits * tuning.chunk ||
           domain.rows() >= tuning.least_scan_splits * (contiguous ? 1 : target.warp_size);
  }
  const ir::SimtTuning& tuning = target.tuning->simt;
  const int64_t blocks = domain.rows() / (contiguous ? 1 : tuning.wide_vector);
  return domain.row_length() <= tuning.min_split_row ||
         blocks * (tuning.block_threads / target.warp_size) >=
             2 * tuning.scan_warps_per_sm * target.sm_count;
}

bool scan_needs_whole_rows(const ir::Graph& graph, absl::Span<const ir::Member> members) {
  return count_scans(graph, members) > 1 ||
         std::ranges::any_of(
             members, [&](const ir::Member& member) { return is_row_valued(graph, member); });
}

int bytes_of_column_sums(const ir::Graph& graph, absl::Span<const ir::Member> members) {
  int bytes = 0;
  for (const ir::Member& member : members) {
    if (member.per_column && !member.per_row)
      bytes += byte_size(ir::arithmetic_type(graph[graph[member.node].operands[0]].type.dtype));
  }
  return bytes;
}

bool can_sum_columns(const ir::Graph& graph, const ir::Domain& domain,
                     absl::Span<const ir::Member> members, const ir::Target& target) {
  const ir::SimtTuning& tuning = target.tuning->simt;
  const int64_t sums = std::max<int64_t>(ir::round_up(domain.row_length(), ir::kMaxAlignment),
                                         tuning.max_register_row_threads * tuning.row_items);
  return target.is_simt() && domain.rows() >= tuning.least_summed_rows_per_sm * target.sm_count &&
         domain.size() >= tuning.least_summed_elements_per_sm * target.sm_count &&
         sums * bytes_of_column_sums(graph, members) + 2 * tuning.reserved_shared_bytes <=
             target.shared_bytes_per_block;
}

bool one_block_takes_a_row(const ir::Domain& domain, const ir::Target& target) {
  const int64_t length = domain.row_length();
  const bool contiguous = rows_are_contiguous(domain, target);
  // Neighbouring columns go to one block, so it takes more of them to fill the device.
  const int64_t blocks = contiguous ? domain.rows() : domain.rows() / target.warp_size;
  if (!target.is_simt()) {
    return domain.size() <= target.tuning->lanes.chunk ||
           (blocks >= target.sm_count &&
            (contiguous || length <= target.tuning->schedule.max_register_column));
  }
  return row_stays_close(domain, target) ||
         blocks >= target.tuning->simt.unsplit_blocks_per_sm * target.sm_count ||
         (contiguous && length <= target.tuning->simt.max_resident_row &&
          blocks >= target.sm_count / 2);
}

}  // namespace braze::passes
