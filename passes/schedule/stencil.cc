// A block computes one tile of the results. From the last stage back to the first, each stage's box
// is what the boxes of its readers reach, rounded up to whole patches. For a tile of 64 by 64 of a
// 3 by 3 stencil after a horizontal blur of 17 taps, the blur's box is 66 by 68, and that of the
// stage before it 66 by 84.
//
// The tile starts as one cache line and doubles, along whichever axis lowers the cost most, until
// it outgrows shared memory.
#include "passes/schedule/stencil.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <set>

#include "ir/accesses.h"
#include "ir/attributes.h"
#include "passes/schedule/patches.h"

namespace braze::passes {
namespace {

using ir::kNoAxis;
using ir::NodeId;
using ir::StencilStage;

class StencilTiler {
 public:
  StencilTiler(const ir::Graph& graph, const ir::Group& group, const ir::Target& target)
      : graph_(graph),
        group_(group),
        target_(target),
        tuning_(target.tuning->stencils),
        threads_(target.is_simt() ? target.tuning->simt.block_threads : target.warp_size),
        lanes_(target.is_simt() ? 1 : target.warp_size) {}

  std::optional<StencilPlan> run() && {
    if (!analyse_stages()) return std::nullopt;
    const ir::Dims& shape = stages_.back().footprint.shape;
    if (shape.back() < lanes_) return std::nullopt;
    ir::Dims tile(shape.size(), 1);
    const int element_bytes = byte_size(graph_[group_.members.back().node].type.dtype);
    const int64_t row_bytes =
        stages_.size() > 1 ? tuning_.least_row_bytes : tuning_.least_unstaged_row_bytes;
    tile.back() =
        std::min<int64_t>(std::bit_ceil<uint64_t>(shape.back()), row_bytes / element_bytes);
    std::optional<StencilPlan> best = lay_out(tile);
    while (best && 2 * ir::product(tile) <= tuning_.max_tile) {
      std::optional<StencilPlan> grown;
      size_t grown_axis = 0;
      for (size_t axis = tile.size(); axis-- > 0;) {
        if (tile[axis] >= shape[axis]) continue;
        ir::Dims larger = tile;
        larger[axis] *= 2;
        std::optional<StencilPlan> plan = lay_out(larger);
        if (!plan || (grown && plan->cost >= grown->cost)) continue;
        grown = std::move(plan);
        grown_axis = axis;
      }
      if (!grown) break;
      tile[grown_axis] *= 2;
      if (grown->cost < best->cost * (1 - tuning_.least_gain)) best = std::move(grown);
    }
    if (best) best->cost = with_memory_traffic(best->cost);
    return best;
  }

 private:
  struct Stage {
    std::vector<NodeId> nodes;
    Footprint footprint;
    std::vector<Patch> patches;
    int vector_width;
  };
  // What the stages that are laid out so far need of a value, relative to the tile's first element.
  using Need = std::vector<Footprint::Reach::Axis>;

  bool analyse_stages() {
    std::vector<std::vector<NodeId>> all = group_.stencil_stages;
    all.emplace_back();
    for (const ir::Member& member : group_.members) all.back().push_back(member.node);
    for (const std::vector<NodeId>& nodes : all) {
      std::optional<Footprint> footprint = Footprint::of(graph_, group_, nodes, *target_.tuning);
      if (!footprint) return false;
      for (const Footprint::Reach& reach : footprint->reaches) read_.insert(reach.source);
      std::vector<Patch> patches =
          candidate_patches(graph_, nodes, *footprint, &nodes == &all.back(), target_);
      const int width = widest_stencil_vector(graph_, nodes, *footprint, target_);
      stages_.push_back({nodes, *std::move(footprint), std::move(patches), width});
    }
    return true;
  }

  static void widen(Need& need, const Need& more) {
    if (need.empty()) need = more;
    for (size_t axis = 0; axis < more.size(); ++axis) {
      if (need[axis].follows != more[axis].follows) need[axis].follows = kNoAxis;
      need[axis].offsets = need[axis].offsets.joined(more[axis].offsets);
    }
  }

  // The box that covers `need`, before it is rounded up to patches.
  [[nodiscard]] StencilStage box_for(const Stage& stage, const Need& need) const {
    StencilStage box{.nodes = stage.nodes};
    for (const NodeId id : stage.nodes) {
      if (read_.contains(id)) box.shared.push_back(id);
    }
    const ir::Dims& shape = stage.footprint.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      StencilStage::Axis& own =
          box.axes.emplace_back(StencilStage::Axis{.extent = shape[axis],
                                                   .length = shape[axis],
                                                   .interior = stage.footprint.interior[axis]});
      if (need.empty() || need[axis].follows == kNoAxis) continue;
      const auto [low, high] = need[axis].offsets;
      if (high - low + 1 >= shape[axis]) continue;
      own.follows = need[axis].follows;
      own.start = low;
      own.length = high - low + 1;
    }
    return box;
  }

  // The share of a stage's patches that take, or whose warp takes, the path for borders.
  [[nodiscard]] double border_share(const StencilStage& box, const Patch& patch) const {
    double inside = 1;
    for (size_t i = 0; i < box.axes.size(); ++i) {
      const StencilStage::Axis& axis = box.axes[i];
      const int64_t together = i + 1 < box.axes.size()
                                   ? patch.extents[i]
                                   : std::min(axis.length, patch.extents[i] * target_.warp_size);
      const int64_t outside = ir::round_up(axis.interior.low, together) +
                              ir::round_up(axis.extent - 1 - axis.interior.high, together);
      inside *= std::max(0.0, 1 - static_cast<double>(outside) / static_cast<double>(axis.extent));
    }
    return 1 - inside;
  }

  // Rounds the box up to the cheapest patch, and gives what the stage costs a block.
  double choose_patch(const Stage& stage, bool is_last, StencilStage& box, int64_t& words) const {
    const size_t last = box.axes.size() - 1;
    const auto length_for = [&](const Patch& patch, size_t axis) {
      const int64_t length = box.axes[axis].length;
      if (axis < last) return ir::round_up(length, patch.extents[axis]);
      // Rows of whole vectors allow the readers wide loads.
      const bool is_padded = !is_last && length >= tuning_.least_padded_row;
      return ir::round_up(length, lanes_ * (is_padded ? stage.vector_width : patch.extents[axis]));
    };
    const Patch* best = &stage.patches.front();
    double least = std::numeric_limits<double>::infinity();
    for (const Patch& patch : stage.patches) {
      int64_t elements = 1;
      bool overlaps_next_tile = false;
      for (size_t axis = 0; axis <= last; ++axis) {
        elements *= length_for(patch, axis);
        overlaps_next_tile |= is_last && box.axes[axis].follows != kNoAxis &&
                              length_for(patch, axis) != box.axes[axis].length;
      }
      if (overlaps_next_tile) continue;
      // Warps without a patch use no instructions, but keep others from being resident.
      const int64_t size = ir::product(patch.extents);
      const int64_t turns = ir::round_up(elements / size, target_.warp_size) +
                            ir::round_up(elements / size, threads_);
      const double at_border =
          tuning_.border_cost * stage.patches.front().cost * static_cast<double>(size);
      const double cost =
          static_cast<double>(turns) / 2 * (patch.cost + border_share(box, patch) * at_border);
      if (cost >= least) continue;
      least = cost;
      best = &patch;
    }
    for (size_t axis = 0; axis <= last; ++axis) {
      box.axes[axis].length = length_for(*best, axis);
      box.axes[axis].patch = static_cast<int>(best->extents[axis]);
    }
    words = std::max(words, best->words);
    return least;
  }

  static Need need_of(const StencilStage& reader, const Footprint::Reach& reach) {
    Need need(reach.axes.size());
    for (size_t axis = 0; axis < need.size(); ++axis) {
      const auto& [follows, offsets] = reach.axes[axis];
      if (follows == kNoAxis) continue;
      const StencilStage::Axis& own = reader.axes[follows];
      need[axis] = {own.follows,
                    {own.start + offsets.low, own.start + own.length - 1 + offsets.high}};
    }
    return need;
  }

  [[nodiscard]] double bytes_in(NodeId id, const Need& need) const {
    const ir::Type& type = graph_[id].type;
    double bytes = byte_size(type.dtype);
    for (size_t axis = 0; axis < need.size(); ++axis) {
      const ir::Range& offsets = need[axis].offsets;
      bytes *= static_cast<double>(std::min(type.shape[axis], offsets.high - offsets.low + 1));
    }
    return bytes;
  }

  [[nodiscard]] ir::Schedule empty_schedule(const ir::Dims& tile) const {
    using enum ir::ScheduleRule;
    const bool has_stages = stages_.size() > 1;
    ir::Schedule schedule{.kind = ir::Schedule::Kind::kStencil,
                          .rule = target_.is_simt() ? (has_stages ? kHaloTiles : kPatches)
                                                    : (has_stages ? kLaneHaloTiles : kLanePatches),
                          .inner = {.threads = threads_}};
    for (size_t axis = 0; axis < tile.size(); ++axis) {
      const int64_t extent = stages_.back().footprint.shape[axis];
      schedule.rows.push_back(
          {.extent = extent, .repeats = static_cast<int>(std::min(tile[axis], extent))});
    }
    schedule.stages.resize(stages_.size());
    return schedule;
  }

  // The cost is that of the instructions and of the traffic between the caches.
  [[nodiscard]] std::optional<StencilPlan> lay_out(const ir::Dims& tile) const {
    ir::Schedule schedule = empty_schedule(tile);
    std::map<NodeId, Need> needs;
    double cost = tuning_.patch_cost * threads_ * static_cast<double>(stages_.size());
    double shared_bytes = 0;
    int64_t words = 0;
    for (size_t i = stages_.size(); i-- > 0;) {
      const Stage& stage = stages_[i];
      const bool is_last = i + 1 == stages_.size();
      Need need;
      for (int axis = 0; is_last && axis < std::ssize(tile); ++axis)
        need.push_back({axis, {0, tile[axis] - 1}});
      for (const NodeId id : stage.nodes) widen(need, needs[id]);
      StencilStage& box = schedule.stages[i] = box_for(stage, need);
      cost += choose_patch(stage, is_last, box, words);
      for (const NodeId id : box.shared) {
        shared_bytes += static_cast<double>(box.size() * byte_size(graph_[id].type.dtype));
      }
      if (shared_bytes > static_cast<double>(tuning_.max_shared_bytes)) return std::nullopt;
      for (const Footprint::Reach& reach : stage.footprint.reaches)
        widen(needs[reach.source], need_of(box, reach));
    }
    for (const NodeId input : group_.inputs)
      cost += tuning_.cached_byte_cost * bytes_in(input, needs[input]);
    if (target_.is_simt() && words <= tuning_.max_patch_words)
      schedule.min_blocks_per_sm = tuning_.blocks_per_sm;
    const int64_t blocks =
        std::max(schedule.blocks(), int64_t{tuning_.least_blocks_per_sm} * target_.sm_count);
    return StencilPlan{std::move(schedule), cost * static_cast<double>(blocks)};
  }

  // Memory and arithmetic overlap, but never completely.
  [[nodiscard]] double with_memory_traffic(double work) const {
    const ir::FusionTuning& fusion = target_.tuning->fusion;
    double bytes = 0;
    for (const NodeId input : group_.inputs)
      bytes += static_cast<double>(graph_[input].type.bytes());
    for (const ir::Member& member : group_.members)
      bytes += static_cast<double>(graph_[member.node].type.bytes());
    const double traffic = bytes * fusion.byte_cost;
    return fusion.launch_cost + std::max(work, traffic) +
           tuning_.exposed_share * std::min(work, traffic);
  }

  const ir::Graph& graph_;
  const ir::Group& group_;
  const ir::Target& target_;
  const ir::StencilTuning& tuning_;
  int threads_;
  int64_t lanes_;  // the neighbouring elements that one element of a patch stands for
  std::vector<Stage> stages_;
  std::set<NodeId> read_;  // from memory of either kind
};

bool is_fixed_shift(const ir::Graph& graph, const ir::Node& node) {
  if (node.op == ir::Op::kRoll) return graph.is_fixed(ir::shift_slot(node));
  if (node.op != ir::Op::kSlice || ir::picks_random_word(graph, node)) return false;
  for (int axis = 0; axis < node.type.rank(); ++axis) {
    if (graph.is_fixed(ir::window_axis(node, axis).slot)) return true;
  }
  return false;
}

}  // namespace

std::optional<StencilPlan> plan_stencil(const ir::Graph& graph, const ir::Group& group,
                                        const ir::Target& target) {
  return StencilTiler(graph, group, target).run();
}

bool is_stencil(const ir::Graph& graph, const ir::Group& group) {
  if (graph.fixed_slots.empty()) return false;
  const bool is_elementwise = std::ranges::all_of(group.members, [&](const ir::Member& member) {
    const ir::OpKind sort = kind(graph[member.node].op);
    return !member.writes_in_place && (sort == ir::OpKind::kElementwise ||
                                       sort == ir::OpKind::kView || sort == ir::OpKind::kSource);
  });
  return is_elementwise && std::ranges::any_of(ir::computed_nodes(graph, group), [&](NodeId id) {
           return is_fixed_shift(graph, graph[id]);
         });
}

}  // namespace braze::passes
