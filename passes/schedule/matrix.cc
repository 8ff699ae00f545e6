#include "passes/schedule/matrix.h"

#include <numeric>
#include "absl/container/flat_hash_set.h"
#include "ir/accesses.h"
#include "ir/contraction.h"
#include "ir/matrix.h"
#include "ir/plan.h"
#include "passes/schedule/problem.h"
#include "passes/schedule/product_tiles.h"

namespace braze::passes {
namespace {

using ir::ceil_div;
using ir::NodeId;
using ir::Schedule;

// What the driver and a kernel's own small arrays take of a block's shared memory.
constexpr int64_t kSpareSharedBytes = 2 * ir::kTileAlignment;

int64_t largest_divisor(int64_t number, int64_t most) {
  int64_t divisor = std::clamp<int64_t>(most, 1, number);
  while (number % divisor != 0) --divisor;
  return divisor;
}

// The neighbours that a thread stores. Where rows are not aligned, a longer run would take several
// stores, and none of them coalesced.
int run_length(int64_t columns) {
  return static_cast<int>(std::gcd<int64_t>(columns, ir::kChunkHalves));
}

class MatrixScheduler {
 public:
  MatrixScheduler(const ir::Graph& graph, const ir::Group& group, const ir::Target& target,
                  std::vector<NodeId> contractions)
      : graph_(graph),
        group_(group),
        target_(target),
        tuning_(target.tuning->matrices),
        contractions_(std::move(contractions)),
        node_(graph[contractions_[0]]),
        count_(static_cast<int>(contractions_.size())),
        operand_type_(graph[node_.operands[0]].type.dtype),
        matrix_(schedule_.matrix) {}

  Schedule run() && {
    if (node_.op == ir::Op::kFusedAttention) {
      target_.is_simt() ? attention() : attention_in_lanes();
    } else if (node_.op == ir::Op::kScoreProduct) {
      score_product();
    } else if (const auto shape = ir::ProductShape::of(graph_, node_); shape.is_streamed) {
      streamed(shape);
    } else if (!waits_for_epilogue(shape) && find_stored_operands()) {
      pipelined(shape);
    } else {
      tiled(shape);
    }
    const int other_warps =
        matrix_.epilogue_warps > 0 ? ir::kWarpgroupWarps + matrix_.epilogue_warps : 0;
    schedule_.inner.threads = (matrix_.warps + other_warps) * target_.warp_size;
    return std::move(schedule_);
  }

 private:
  // How the largest input of a product's operand lies in memory.
  struct Layout {
    NodeId input = ir::kNoNode;
    bool is_transposed = false;
    int bits = 16;  // of it, for each element of the operand along the depth
  };

  [[nodiscard]] Layout layout_of(int side, int product = 0) const {
    constexpr int kRun = 32;
    const NodeId operand = graph_[contractions_[product]].operands[side];
    const int depth_axis = ir::depth_axis(operand_type_, side);
    ir::IndexPool pool;
    ir::Coordinates at = ir::any_element(pool, graph_[operand].type.shape);
    const std::vector<ir::Access> loads = ir::loads_behind(pool, graph_, group_, {{operand, at}});
    if (loads.empty()) return {};
    const ir::Access largest = std::ranges::max(
        loads, {}, [&](const ir::Access& load) { return graph_[load.node].type.bytes(); });
    const std::optional<int64_t> along = pool.stride(largest.index, at[depth_axis]);
    const std::optional<int64_t> across = pool.stride(largest.index, at[3 - depth_axis]);
    Layout layout{.input = largest.node,
                  .is_transposed = across == 1 || (!across && along && std::abs(*along) > 1)};
    const ir::Index first = pool.variable(3, graph_[operand].type.shape[depth_axis], kRun);
    std::vector<ir::Read> run;
    for (int i = 0; i < kRun; ++i) {
      at[depth_axis] = pool.add(first, pool.literal(i));
      run.push_back({operand, at});
    }
    absl::flat_hash_set<ir::Index> elements;
    for (const ir::Access& load : ir::loads_behind(pool, graph_, group_, std::move(run))) {
      if (load.node == largest.node) elements.insert(load.index);
    }
    layout.bits = std::max(1, static_cast<int>(elements.size()) * 8 *
                                  byte_size(graph_[largest.node].type.dtype) / kRun);
    return layout;
  }

  void set_tiles(const ir::Dims& extents, int rows, int columns, int vector_width, int64_t depth) {
    schedule_.rows = {
        {.extent = extents[0]},
        {.extent = extents[1], .repeats = rows},
        {.extent = extents[2], .vector_width = vector_width, .repeats = columns / vector_width}};
    schedule_.inner.extent = depth;
  }

  void split(int64_t wanted) {
    if (schedule_.row_tiles() <= ir::kArrivalCounterCount)
      schedule_.splits = std::max<int64_t>(wanted, 1);
    matrix_.may_split |= schedule_.splits > 1;
  }

  void note_weights_read_once(const ir::ProductShape& shape) {
    const int side = shape.weights_operand();
    if (schedule_.rows[2 - side].count() > 1) return;
    for (int product = 0; product < count_; ++product) {
      const Layout layout = layout_of(side, product);
      const int64_t size = graph_[node_.operands[side]].type.size();
      if (layout.input != ir::kNoNode &&
          8 * graph_[layout.input].type.bytes() >= size * layout.bits)
        matrix_.read_once.push_back(layout.input);
    }
  }

  // Little here depends on the number of weights' rows, so that the products of one input share a
  // kernel and a launch.
  void streamed(const ir::ProductShape& shape) {
    schedule_.kind = Schedule::Kind::kStreamedProduct;
    schedule_.rule = ir::ScheduleRule::kStreamedWeights;
    const int side = shape.weights_operand();
    const Layout layout = layout_of(side);
    const int tokens = power_of_two(shape.tokens(), ir::kStepColumns, tuning_.block_tokens);
    const int token_tiles = tokens / ir::kStepColumns;
    // More rows share each load of the tokens, and rows that are neighbours in memory share loads.
    int lane_rows = layout.is_transposed ? 8 : std::min(2 * token_tiles, 8);
    lane_rows = std::min(lane_rows, tuning_.lane_sums / (2 * token_tiles * count_));
    matrix_.run = layout.is_transposed
                      ? ir::kChunkHalves
                      : power_of_two(8 * ir::kChunkBytes / layout.bits, ir::kChunkHalves, 32);
    const int64_t runs = ceil_div(shape.depth, ir::kQuadLanes * matrix_.run);  // of a quad
    const int repeats =
        layout.is_transposed ? 1 : power_of_two(runs, 1, tuning_.lane_loads / (lane_rows * count_));
    const int rows = 8 * lane_rows;
    const int64_t plane_bytes = int64_t{sizeof(float)} * (side == 0 ? rows : tokens) *
                                ((side == 0 ? tokens : rows) * count_ + ir::kPlanePadding);
    const bool fills_gpu = shape.batches * ceil_div(std::max(shape.rows, shape.columns), rows) >=
                           tuning_.many_tiles_per_sm * target_.sm_count;
    const int most_warps =
        std::min<int>(fills_gpu ? tuning_.warps_with_many_tiles
                                : tuning_.streaming_warps / std::min(token_tiles, 2),
                      std::bit_floor<uint64_t>(tuning_.max_plane_bytes / plane_bytes));
    matrix_.planes = matrix_.warps = power_of_two(ceil_div(runs, repeats), 1, most_warps);
    matrix_.depth = matrix_.warps * repeats * ir::kQuadLanes * matrix_.run;
    const int width =
        power_of_two(rows * tokens / (matrix_.warps * target_.warp_size), 2, ir::kChunkHalves);
    set_tiles({shape.batches, shape.rows, shape.columns}, side == 0 ? rows : tokens,
              side == 0 ? tokens : rows, width, shape.depth);
    note_weights_read_once(shape);
    if (side == 1) matrix_.neighbours = schedule_.rows[1].count();
    const int64_t bytes = rows * shape.depth * count_ * layout.bits / 8;
    const int64_t blocks_per_sm = ceil_div(tuning_.streaming_warps, matrix_.warps);
    split(std::min({target_.sm_count * blocks_per_sm / schedule_.row_tiles(),
                    bytes / tuning_.least_split_bytes, ceil_div(shape.depth, matrix_.depth)}));
    // Without a budget, ptxas saves registers by delaying the loads.
    schedule_.min_blocks_per_sm =
        token_tiles * lane_rows * count_ > 16 ? 1 : std::min<int>(blocks_per_sm, 8);
  }

  [[nodiscard]] int64_t bytes_of_stage(int rows, int columns) const {
    const bool shares_rows = graph_[contractions_.back()].operands[0] == node_.operands[0];
    return int64_t{byte_size(operand_type_)} * matrix_.depth *
           (rows * (shares_rows ? 1 : 2) + columns * count_);
  }

  // A pipeline has one epilogue under way in each SM, which is too little to keep memory busy with
  // its loads, unless the products take longer anyway.
  [[nodiscard]] bool waits_for_epilogue(const ir::ProductShape& shape) const {
    return shape.depth <= tuning_.shallow_depth && ir::is_half(operand_type_) &&
           std::ranges::any_of(group_.pointwise_inputs, [&](NodeId id) {
             return graph_[id].type.bytes() > target_.tuning->fusion.large_value;
           });
  }

  bool find_stored_operands() {
    if (!target_.instructions.async_products) return false;
    const auto is_input = [&](NodeId id) { return std::ranges::binary_search(group_.inputs, id); };
    std::vector<std::array<ir::StoredMatrices, 2>> operands(count_);
    for (int product = 0; product < count_; ++product) {
      for (const int side : {0, 1}) {
        const auto found =
            find_stored_matrices(graph_, graph_[contractions_[product]].operands[side],
                                 ir::depth_axis(operand_type_, side), is_input);
        if (!found || !is_input(found->base)) return false;
        operands[product][side] = *found;
      }
    }
    matrix_.operands = std::move(operands);
    return true;
  }

  void pipelined(ir::ProductShape shape) {
    schedule_.kind = Schedule::Kind::kPipelinedProduct;
    schedule_.rule = ir::ScheduleRule::kPipelinedTiles;
    matrix_.is_async = true;
    matrix_.staged =
        graph_[contractions_.back()].type == node_.type ? node_.type.dtype : ir::DType::kF32;
    shape.launch_columns = std::max(shape.launch_columns, count_ * shape.columns);
    TileProblem problem{shape, operand_type_, byte_size(matrix_.staged), count_};
    for (int product = 0; product < count_; ++product) {
      const auto& [left, right] = matrix_.operands[product];
      matrix_.is_transposed[product] = {left.is_transposed, right.is_transposed};
      problem.needs_panels |= right.is_transposed;
    }
    for (const NodeId id : ir::computed_nodes(graph_, group_)) {
      if (kind(graph_[id].op) == ir::OpKind::kElementwise)
        problem.epilogue_cost += info(graph_[id].op).cost;
    }
    const ProductTile tile = quickest_tile(problem, target_);
    const int columns = tile.columns / count_;
    matrix_.warps = matrix_.epilogue_warps = tile.rows / ir::kWarpRows;
    matrix_.depth = ir::kPanelHalves * ir::per_half(operand_type_);
    if (bytes_of_stage(tile.rows, columns) < tuning_.least_stage_bytes &&
        ir::is_half(operand_type_))
      matrix_.depth *= 2;
    const int64_t room =
        target_.shared_bytes_per_block - kSpareSharedBytes -
        int64_t{problem.result_bytes} * tile.rows * (tile.columns + ir::kPlanePadding);
    matrix_.stages = static_cast<int>(
        std::min<int64_t>(tuning_.max_pipeline_stages, room / bytes_of_stage(tile.rows, columns)));
    set_tiles({shape.batches, shape.rows, shape.columns}, tile.rows, columns,
              run_length(shape.columns), shape.depth);
    matrix_.neighbours =
        largest_divisor(shape.batches * schedule_.rows[1].count(), 2 * tuning_.neighbouring_tiles);
    schedule_.persistent_blocks = std::min<int64_t>(schedule_.row_tiles(), target_.sm_count);
    note_weights_read_once(shape);
    schedule_.min_blocks_per_sm = 1;
  }

  void tiled(const ir::ProductShape& shape) {
    schedule_.kind = Schedule::Kind::kTiledProduct;
    schedule_.rule = ir::ScheduleRule::kProductTiles;
    matrix_.is_async = target_.instructions.async_products;
    matrix_.warps = tuning_.tile_rows / ir::kWarpRows;
    matrix_.depth = ir::kPanelHalves * ir::per_half(operand_type_);
    matrix_.staged = ir::type_of_sums(operand_type_);
    for (int product = 0; product < count_ && ir::is_half(operand_type_); ++product) {
      matrix_.is_transposed[product] = {layout_of(0, product).is_transposed,
                                        layout_of(1, product).is_transposed};
    }
    const int64_t row_tiles = shape.batches * ceil_div(shape.rows, tuning_.tile_rows);
    int columns = (ir::is_float8(operand_type_) ? 1 : 2) * tuning_.lane_sums / count_;
    // A narrow tile's start and epilogue are long beside its products, so two blocks overlap
    // theirs.
    const bool shares_sm =
        waits_for_epilogue(shape) ||
        (matrix_.is_async && ir::is_half(operand_type_) && count_ == 1 &&
         shape.columns <= tuning_.narrow_columns && row_tiles >= 2 * target_.sm_count);
    if (shares_sm) columns = std::min(columns, tuning_.shallow_columns);
    const auto stage_bytes = [&] { return bytes_of_stage(tuning_.tile_rows, columns); };
    const int64_t room = target_.shared_bytes_per_block - kSpareSharedBytes;
    const int least_stages = matrix_.is_async ? 3 : 2;
    while (columns > ir::kPanelHalves &&
           (row_tiles * ceil_div(shape.columns, columns) < target_.sm_count ||
            2 * shape.columns <= columns || least_stages * stage_bytes() > room ||
            int64_t{sizeof(float)} * tuning_.tile_rows * (columns * count_ + ir::kPlanePadding) >
                room)) {
      columns /= 2;
    }
    matrix_.stages =
        shares_sm ? least_stages
                  : static_cast<int>(std::min<int64_t>(tuning_.max_stages, room / stage_bytes()));
    set_tiles({shape.batches, shape.rows, shape.columns}, tuning_.tile_rows, columns,
              run_length(shape.columns), shape.depth);
    matrix_.neighbours = largest_divisor(row_tiles, tuning_.neighbouring_tiles);
    schedule_.min_blocks_per_sm = shares_sm ? tuning_.shallow_blocks_per_sm : 1;
  }

  void attention_in_lanes() {
    const auto form = ir::FusedAttention::of(node_);
    const ir::Dims& logits = graph_[node_.operands[ir::FusedAttention::kLogits]].type.shape;
    const int64_t columns = node_.type.shape[3];
    schedule_.kind = Schedule::Kind::kAttention;
    schedule_.rule = ir::ScheduleRule::kLaneQueries;
    matrix_.warps = 1;
    matrix_.starts_at_end = true;
    matrix_.depth = static_cast<int>(form.key_tile);
    set_tiles({logits[0], logits[1], columns}, static_cast<int>(form.row_tile),
              static_cast<int>(columns), 1, logits[2]);
  }

  void attention() {
    const auto form = ir::FusedAttention::of(node_);
    const ir::Dims& logits = graph_[node_.operands[ir::FusedAttention::kLogits]].type.shape;
    const int64_t head = graph_[node_.operands[ir::FusedAttention::kQueries]].type.shape[2];
    const int64_t columns = ir::round_up(node_.type.shape[3], ir::kPanelHalves);
    const bool decodes = form.row_tile == ir::kWarpRows;
    schedule_.kind = Schedule::Kind::kAttention;
    schedule_.rule = decodes ? ir::ScheduleRule::kSplitKeys : ir::ScheduleRule::kAttentionTiles;
    matrix_.is_async = !decodes && target_.instructions.async_products;
    matrix_.warps = decodes ? ir::kWarpgroupWarps : static_cast<int>(form.row_tile) / ir::kWarpRows;
    matrix_.planes = decodes ? matrix_.warps : 1;
    matrix_.depth = static_cast<int>(form.key_tile);
    matrix_.starts_at_end = true;
    // One kernel serves every length of a cache.
    matrix_.may_split = decodes;
    set_tiles({logits[0], logits[1], node_.type.shape[3]}, static_cast<int>(form.row_tile),
              static_cast<int>(columns), decodes ? 2 : ir::kChunkHalves, logits[2]);
    matrix_.neighbours = largest_divisor(logits[0], tuning_.cached_key_bytes * form.heads_per_key /
                                                        (2 * logits[2] * (head + columns)));
    const int64_t to_fill = target_.sm_count *
                            (decodes ? tuning_.decoding_blocks_per_sm : 8 / matrix_.warps) /
                            schedule_.row_tiles();
    split(std::min(
        {to_fill,
         decodes ? ceil_div(logits[2], form.key_tile) : logits[2] / tuning_.max_untabled_keys,
         tuning_.max_key_splits}));
    // As many as the registers hold.
    const int64_t widest = std::max(head, columns);
    const int warps_per_sm = widest <= ir::kPanelHalves ? 16 : 8;
    schedule_.min_blocks_per_sm = decodes ? 1 : warps_per_sm / matrix_.warps;
  }

  void score_product() {
    const auto form = ir::ScoreProduct::of(node_);
    const ir::Dims& result = node_.type.shape;
    const ir::Dims extents = {result[0], result[1], result[3]};
    const int64_t keys = graph_[node_.operands[ir::ScoreProduct::kValues]].type.shape[1];
    const auto rows = static_cast<int>(form.row_tile);
    schedule_.kind = Schedule::Kind::kAttention;
    matrix_.depth = static_cast<int>(form.key_tile);
    matrix_.starts_at_end = !form.is_transposed;
    if (!target_.is_simt()) {
      schedule_.rule = ir::ScheduleRule::kLaneScores;
      matrix_.warps = 1;
      return set_tiles(extents, rows, static_cast<int>(result[3]), 1, keys);
    }
    schedule_.rule = ir::ScheduleRule::kScoreTiles;
    matrix_.is_async = target_.instructions.async_products;
    matrix_.warps = rows / ir::kWarpRows;
    const int64_t columns = ir::round_up(result[3], ir::kPanelHalves);
    set_tiles(extents, rows, static_cast<int>(columns), ir::kChunkHalves, keys);
    matrix_.neighbours =
        largest_divisor(result[0], tuning_.cached_key_bytes / (4 * keys * columns));
    split(std::min({target_.sm_count * 8 / matrix_.warps / schedule_.row_tiles(),
                    keys / tuning_.max_untabled_keys, tuning_.max_key_splits}));
    const int64_t registers = count_ * columns / 2 + form.key_tile + tuning_.spare_score_registers;
    schedule_.min_blocks_per_sm = std::max<int>(
        1, tuning_.registers_per_sm / (registers * matrix_.warps * target_.warp_size));
  }

  const ir::Graph& graph_;
  const ir::Group& group_;
  const ir::Target& target_;
  const ir::MatrixTuning& tuning_;
  std::vector<NodeId> contractions_;
  const ir::Node& node_;  // the first
  int count_;
  ir::DType operand_type_;
  Schedule schedule_;
  ir::MatrixSchedule& matrix_;
};

}  // namespace

std::optional<Schedule> schedule_contraction(const ir::Graph& graph, const ir::Group& group,
                                             const ir::Target& target) {
  std::vector<NodeId> contractions;
  for (const ir::Member& member : group.members) {
    if (kind(graph[member.node].op) == ir::OpKind::kContraction)
      contractions.push_back(member.node);
  }
  if (contractions.empty()) return std::nullopt;
  return MatrixScheduler(graph, group, target, std::move(contractions)).run();
}

}  // namespace braze::passes
