#include "passes/schedule/transforms.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "ir/accesses.h"
#include "passes/schedule/problem.h"

namespace braze::passes {
namespace {

using ir::FourierShape;
using ir::NodeId;
using ir::TransformStage;

// As few as can be, about equal, and the largest first.
std::vector<int> radices_of(int64_t length, int largest) {
  std::vector<int> primes;
  for (int factor = 2; length > 1; ++factor) {
    for (; length % factor == 0; length /= factor) primes.insert(primes.begin(), factor);
  }
  for (size_t passes = 1;; ++passes) {
    std::vector<int> radices(passes, 1);
    const bool fit = std::ranges::all_of(primes, [&](int prime) {
      int& smallest = *std::ranges::min_element(radices);
      smallest *= prime;
      return smallest <= std::max(largest, prime);
    });
    if (!fit) continue;
    std::ranges::sort(radices, std::greater());
    return radices;
  }
}

// Odd strides keep the threads that differ in one digit in different banks, or sets of a cache.
TransformStage layout_of(int64_t length, ir::DType dtype, const ir::FourierTuning& tuning) {
  TransformStage stage{
      .radices = radices_of(
          length, dtype == ir::DType::kF64 ? tuning.largest_f64_radix : tuning.largest_radix),
      .row_stride = 1};
  for (const int radix : stage.radices) {
    stage.strides.push_back(stage.row_stride);
    stage.row_stride = (stage.row_stride * radix) | 1;
  }
  return stage;
}

int64_t complex_bytes(ir::DType dtype) { return int64_t{2} * byte_size(dtype); }

// A CPU's lanes fill one line of its cache with each part.
int64_t least_rows(ir::DType dtype, bool is_across, const ir::Target& target) {
  if (!target.is_simt()) return target.warp_size * 4 / byte_size(dtype);
  return is_across ? target.tuning->fourier.least_line_bytes / complex_bytes(dtype) : 1;
}

// Of `rows` rows, with a CPU's tables of twiddle factors.
bool fits_block(int64_t elements, int64_t rows, ir::DType dtype, const ir::Target& target) {
  return elements * (rows + (target.is_simt() ? 0 : 2)) * complex_bytes(dtype) <=
         target.shared_bytes_per_block;
}

// Whether the largest input of a transform is denser from row to row than along its rows.
bool reads_across(const ir::Graph& graph, const ir::Group& group, NodeId id) {
  const ir::Node& node = graph[id];
  ir::IndexPool pool;
  const ir::Coordinates at = ir::any_element(pool, graph[node.operands[0]].type.shape);
  ir::Group own{.inputs = group.inputs};
  for (const NodeId transform : group.transforms) own.members.push_back({.node = transform});
  const std::vector<ir::Access> loads =
      ir::loads_behind(pool, graph, own, {{node.operands[0], at}, {node.operands[1], at}});
  const auto size_of = [&](const ir::Access& load) { return graph[load.node].type.size(); };
  const ir::Index row = at[FourierShape::of(node).inner > 1 ? 2 : 0];
  if (loads.empty() || row == ir::IndexPool::kZero) return false;
  const ir::Index index = std::ranges::max(loads, {}, size_of).index;
  const int64_t across = std::abs(pool.stride(index, row).value_or(0));
  return across > 0 && across < std::abs(pool.stride(index, at[1]).value_or(0));
}

int members_cost(const ir::Graph& graph, ir::Group group) {
  group.inputs.insert(group.inputs.end(), group.transforms.begin(), group.transforms.end());
  int cost = 0;
  for (const NodeId id : ir::computed_nodes(graph, group))
    cost += graph[id].op == ir::Op::kFourier ? 0 : info(graph[id].op).cost;
  return cost;
}

// Whether the members read the last transform only at their own places, if they have an element for
// each of its elements, or for each part.
bool reads_in_place(const ir::Graph& graph, const ir::Group& group) {
  const NodeId last = group.transforms.back();
  if (group.members[0].node == last) return true;
  const auto [outer, length, inner] = FourierShape::of(graph[last]);
  const int64_t parts = group.domain.size() / (outer * length * inner);
  if (parts > 2 || group.domain.size() != parts * outer * length * inner) return false;
  ir::Group readers = group;
  readers.inputs.insert(readers.inputs.end(), group.transforms.begin(), group.transforms.end());
  ir::sort_unique(readers.inputs);
  ir::IndexPool pool;
  const ir::Coordinates at = ir::any_element(pool, {outer, length, parts, inner});
  const ir::Index own = ir::flatten(pool, {at[0], at[1], at[3]}, {outer, length, inner});
  const ir::Point point =
      ir::Point::of(pool, group.domain, {}, {}, at, {outer, length, parts, inner});
  return std::ranges::all_of(ir::accesses(pool, graph, readers, point),
                             [&](const ir::Access& access) {
                               return access.node != last || pool.divide(access.index, 2) == own;
                             });
}

// Gives each stage its start, where no stage that is still read lies. Gives the size of one row.
int64_t place_stages(const ir::Graph& graph, const ir::Group& group,
                     std::vector<TransformStage>& stages) {
  const auto reads = [&](const std::vector<ir::Member>& members, NodeId source) {
    ir::Group reader{.members = members, .inputs = group.inputs};
    reader.inputs.insert(reader.inputs.end(), group.transforms.begin(), group.transforms.end());
    return std::ranges::any_of(ir::computed_nodes(graph, reader), [&](NodeId id) {
      return std::ranges::count(graph[id].operands, source) > 0;
    });
  };
  std::vector<ir::Member> remaining = group.members;
  std::vector<std::vector<size_t>> alive(stages.size());
  for (size_t i = stages.size(); i-- > 0;) {
    remaining.push_back({.node = group.transforms[i]});
    for (size_t earlier = 0; earlier < i; ++earlier) {
      if (reads(remaining, group.transforms[earlier])) alive[i].push_back(earlier);
    }
  }
  const int64_t slot = std::ranges::max(stages, {}, &TransformStage::row_stride).row_stride;
  int64_t size = 0;
  for (size_t i = 0; i < stages.size(); ++i) {
    const auto is_there = [&](size_t other) { return stages[other].start == stages[i].start; };
    while (std::ranges::any_of(alive[i], is_there)) stages[i].start += slot;
    size = std::max(size, stages[i].start + slot);
  }
  return size;
}

int64_t rows_of_gpu_block(const FourierShape& shape, ir::DType dtype, bool is_across,
                          const ir::Target& target) {
  const ir::FourierTuning& tuning = target.tuning->fourier;
  const int64_t row_bytes = shape.length * complex_bytes(dtype);
  int64_t rows = tuning.block_bytes / row_bytes;
  if (is_across) {
    rows = std::max(rows, std::min(tuning.line_bytes / complex_bytes(dtype),
                                   tuning.across_block_bytes / row_bytes));
  }
  rows = std::max(std::min(rows, shape.rows() / target.sm_count),
                  least_rows(dtype, is_across, target));
  return static_cast<int64_t>(std::bit_floor<uint64_t>(rows));
}

}  // namespace

bool suits_one_block(const FourierShape& shape, ir::DType dtype, const ir::Target& target) {
  const ir::FourierTuning& tuning = target.tuning->fourier;
  const int64_t rows = least_rows(dtype, shape.inner > 1, target);
  const bool are_few = 2 * shape.rows() < (target.is_simt() ? target.sm_count : rows);
  return shape.length <= tuning.longest &&
         !(are_few && shape.length >= tuning.least_split_length) &&
         fits_block(layout_of(shape.length, dtype, tuning).row_stride, rows, dtype, target);
}

std::optional<ir::Schedule> schedule_transforms(const ir::Graph& graph, const ir::Group& group,
                                                const ir::Target& target) {
  const ir::FourierTuning& tuning = target.tuning->fourier;
  const ir::DType dtype = graph[group.transforms[0]].type.dtype;
  FourierShape longest = FourierShape::of(graph[group.transforms[0]]);
  ir::Schedule schedule{
      .kind = ir::Schedule::Kind::kFourier,
      .rule = target.is_simt() ? ir::ScheduleRule::kSharedTransforms
                               : ir::ScheduleRule::kLaneTransforms,
      .inner = {.extent = group.domain.size() / longest.rows()},
      .inner_fastest = longest.inner * complex_bytes(dtype) < tuning.least_line_bytes};
  bool is_across = !schedule.inner_fastest;
  int64_t butterflies = 1;  // in a row's first pass
  for (const NodeId id : group.transforms) {
    const int64_t length = FourierShape::of(graph[id]).length;
    TransformStage& stage = schedule.transforms.emplace_back(layout_of(length, dtype, tuning));
    stage.loads_across = reads_across(graph, group, id);
    stage.is_filled = !target.is_simt() ||
                      (!stage.loads_across && length / stage.radices[0] < tuning.least_direct_run);
    is_across |= stage.loads_across;
    longest.length = std::max(longest.length, length);
    butterflies = std::max(butterflies, length / stage.radices[0]);
  }
  TransformStage& last = schedule.transforms.back();
  const int64_t last_run =
      FourierShape::of(graph[group.transforms.back()]).length / last.radices.back();
  last.ends_in_members = target.is_simt() && last.radices.size() > 1 &&
                         (!schedule.inner_fastest || last_run >= tuning.least_direct_run) &&
                         members_cost(graph, group) <= tuning.most_direct_cost &&
                         reads_in_place(graph, group);
  const int64_t row_size = place_stages(graph, group, schedule.transforms);
  const int64_t least = least_rows(dtype, longest.inner > 1, target);
  int64_t rows = target.is_simt() ? rows_of_gpu_block(longest, dtype, is_across, target) : least;
  while (rows > least && !fits_block(row_size, rows, dtype, target)) rows /= 2;
  if (!fits_block(row_size, rows, dtype, target)) return std::nullopt;
  for (TransformStage& stage : schedule.transforms) stage.start *= rows;
  schedule.shared_elements = row_size * rows;

  // Lanes have to be seen to be neighbours.
  const bool tiles_inner = !target.is_simt() && 2 * longest.inner >= rows;
  if (tiles_inner) schedule.rows.push_back({.extent = longest.outer});
  schedule.rows.push_back(
      {.extent = tiles_inner ? longest.inner : longest.rows(), .repeats = static_cast<int>(rows)});
  const int64_t turns = ir::ceil_div(rows * butterflies, tuning.most_threads);
  schedule.inner.threads = static_cast<int>(
      target.is_simt() ? ir::round_up(ir::ceil_div(rows * butterflies, turns), target.warp_size)
                       : rows);
  return schedule;
}

}  // namespace braze::passes
