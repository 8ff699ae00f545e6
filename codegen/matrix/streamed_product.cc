// A product with few tokens, which runs at the speed of memory. The weights are the `a` of a warp's
// products, and go from memory to registers as they lie there. That is possible because neither the
// order of the depth nor that of the weights' rows matters, if both operands agree: a lane takes a
// few neighbouring rows, and of each a run of neighbours along the depth. The warps of a block take
// different parts of the depth.
#include "codegen/lower/reducer.h"
#include "codegen/matrix/kernels.h"
#include "codegen/matrix/results.h"
#include "ir/contraction.h"

namespace braze::codegen {
namespace {

class StreamedProduct {
 public:
  explicit StreamedProduct(Context& context)
      : block_(context),
        context_(context),
        graph_(context.graph),
        b_(context.b),
        pool_(context.pool),
        shape_(ir::ProductShape::of(graph_, graph_[block_.contractions[0]])),
        side_(shape_.weights_operand()),
        lane_rows_(static_cast<int>(context.schedule.rows[1 + side_].span()) / 8),
        token_tiles_(static_cast<int>(context.schedule.rows[2 - side_].span()) / ir::kStepColumns),
        warp_depth_(block_.matrix.depth / block_.matrix.warps),
        batch_(block_.bind(block_.batch, shape_.batches)) {}

  void lower() {
    find_rows();
    for (size_t i = 0; i < block_.contractions.size() * lane_rows_ / 2 * token_tiles_; ++i)
      sums_.push_back(block_.zeroed_variables(4, DType::kF32, "sum"));
    const Expr first = block_.split * block_.matrix.depth + block_.warp * warp_depth_;
    const int64_t stride = context_.schedule.splits * block_.matrix.depth;
    if (shape_.depth <= stride) {
      // The weights are on their way while the block reduces its tokens.
      const Step step = start_step(first);
      reduce_tokens();
      finish_step(step);
    } else {
      reduce_tokens();
      const Expr end = block_.size("padded_depth", ir::round_up(shape_.depth, stride));
      block_.for_range(first, end, block_.size("step", stride),
                       [&](Expr depth) { finish_step(start_step(depth)); });
    }
    store();
  }

 private:
  using Pairs = std::vector<Value>;
  struct Step {
    std::vector<Position> depths;
    std::vector<Pairs> weights;  // by contraction, then by row
  };

  void find_rows() {
    const int64_t extent = side_ == 0 ? shape_.rows : shape_.columns;
    const Expr first =
        (side_ == 0 ? block_.first_row : block_.first_column) + block_.quad * lane_rows_;
    const auto together = static_cast<int>(std::gcd<int64_t>(lane_rows_, extent));
    for (int row = 0; row < lane_rows_; ++row) {
      const Index start =
          block_.clamped(first + (row - row % together), "weight", extent, together);
      rows_.push_back(pool_.add(start, pool_.literal(row % together)));
    }
    const Expr token = (side_ == 0 ? block_.first_column : block_.first_row) + block_.quad;
    for (int tile = 0; tile < token_tiles_; ++tile)
      tokens_.push_back(
          block_.clamped(token + int64_t{tile} * ir::kStepColumns, "token", shape_.tokens()));
  }

  Pairs pairs(NodeId product, int side, Index row, const std::vector<Position>& depths) {
    const auto at = [&](const Position& depth) {
      return side == 0 ? ir::Coordinates{batch_, row, depth.index}
                       : ir::Coordinates{batch_, depth.index, row};
    };
    Pairs result;
    for (size_t i = 0; i < depths.size(); i += 2) {
      result.push_back(
          block_.word(graph_[product].operands[side],
                      {{at(depths[i]), depths[i].mask}, {at(depths[i + 1]), depths[i + 1].mask}}));
    }
    return result;
  }

  Step start_step(Expr first) {
    const int run = block_.matrix.run;
    const int gap = ir::kQuadLanes * run;
    const Expr own = first + block_.place * run;
    Step step;
    for (int offset = 0; offset < warp_depth_; offset += gap) {
      if (shape_.depth % (context_.schedule.splits * block_.matrix.depth) != 0) {
        std::ranges::copy(block_.run_from(own + offset, run, "depth", shape_.depth),
                          std::back_inserter(step.depths));
        continue;
      }
      const Index start = block_.bind(own, shape_.depth - warp_depth_ + gap, run);
      for (int i = 0; i < run; ++i)
        step.depths.push_back({pool_.add(start, pool_.literal(offset + i))});
    }
    for (const NodeId product : block_.contractions) {
      for (const Index row : rows_) step.weights.push_back(pairs(product, side_, row, step.depths));
    }
    return step;
  }

  std::vector<Value>& sums(size_t contraction, int row, int tile) {
    return sums_[((contraction * lane_rows_ + row) / 2) * token_tiles_ + tile];
  }

  void finish_step(const Step& step) {
    for (int tile = 0; tile < token_tiles_; ++tile) {
      for (size_t c = 0; c < block_.contractions.size(); ++c) {
        const Pairs tokens = pairs(block_.contractions[c], 1 - side_, tokens_[tile], step.depths);
        for (size_t i = 0; i < tokens.size(); i += 2) {
          for (int row = 0; row < lane_rows_; row += 2) {
            const Pairs& upper = step.weights[c * lane_rows_ + row];
            const Pairs& lower = step.weights[c * lane_rows_ + row + 1];
            std::vector<Value> operands = {upper[i],     lower[i],  upper[i + 1],
                                           lower[i + 1], tokens[i], tokens[i + 1]};
            std::ranges::copy(sums(c, row, tile), std::back_inserter(operands));
            block_.issue(Code::kMultiply, static_cast<int64_t>(block_.operand_type), operands);
          }
        }
      }
    }
    block_.values.raise_faults();
  }

  // A warp takes the row.
  Value reduce_row(NodeId id, Expr row) {
    constexpr int kRun = 8;
    constexpr int kRunsAtOnce = 8;
    const ir::Node& node = graph_[id];
    const int64_t length = ir::reduced_length(graph_, node);
    const int64_t gap = int64_t{kRun} * context_.warp_size;
    const int64_t span = gap * std::min<int64_t>(kRunsAtOnce, ir::ceil_div(length, gap));
    const ir::Coordinates at = ir::reshape(pool_, {block_.bind(row, node.type.size())},
                                           {node.type.size()}, node.type.shape);
    const Reducer reducer(context_, id);
    const StateVariable total(b_, reducer.identity());
    block_.for_range(
        block_.lane * kRun, block_.size("length", length), block_.number(span), [&](Expr first) {
          State state = total.read();
          for (int64_t offset = 0; offset < span; offset += gap) {
            for (const Position& position :
                 block_.run_from(first + offset, kRun, "length", length)) {
              const Value mask = length % span == 0 ? kNoValue : position.mask;
              const Term term{block_.values.at(
                  node.operands[0], ir::reduced_position(pool_, graph_, node, at, position.index),
                  mask)};
              state = select(b_, mask, reducer.add(state, {term}), state);
            }
          }
          total.write(state);
          block_.values.raise_faults();
        });
    return reducer.finish(reducer.across_lanes(total.read(), context_.warp_size));
  }

  // Fusion has left the reductions of a norm to each block. See passes/fuse/contractions.h.
  void reduce_tokens() {
    const int64_t longest_unrolled = context_.target.tuning->fusion.max_inline_reduction;
    block_.values.take_from([this](NodeId id, const ir::Coordinates& at, Value /*mask*/) {
      const auto found = reduced_.find(id);
      if (found == reduced_.end()) return kNoValue;
      // The array does not change any more, but a pure load could move above its barrier.
      return context_.addressing.load_now(
          found->second, context_.addressing.emit(ir::flatten(pool_, at, graph_[id].type.shape)),
          0);
    });
    for (const NodeId id : ir::computed_nodes(graph_, context_.group)) {
      const ir::Node& node = graph_[id];
      if (kind(node.op) != ir::OpKind::kReduction ||
          ir::reduced_length(graph_, node) <= longest_unrolled)
        continue;
      const Memory rows = context_.shared("reduced", node.type.dtype,
                                          context_.target.tuning->matrices.max_prologue_rows);
      block_.for_range(block_.warp, block_.size("reduced_rows", node.type.size()),
                       block_.number(block_.matrix.warps), [&](Expr row) {
                         block_.store(rows, row, 0, {{b_, reduce_row(id, row)}}, block_.lane == 0);
                       });
      b_.barrier();
      reduced_.emplace(id, rows);
    }
  }

  void store() {
    TileResults results(block_);
    const Expr first_row = block_.quad * lane_rows_;
    for (size_t c = 0; c < block_.contractions.size(); ++c) {
      for (int tile = 0; tile < token_tiles_; ++tile) {
        const Expr token = block_.place * 2 + int64_t{tile} * ir::kStepColumns;
        const auto sum = [&](int row, int which) {
          return Expr(b_, b_.read(sums(c, row, tile)[row % 2 * 2 + which]));
        };
        for (int i = 0; i < (side_ == 0 ? lane_rows_ : 2); ++i) {
          Exprs neighbours;
          for (int j = 0; j < (side_ == 0 ? 2 : lane_rows_); ++j)
            neighbours.push_back(side_ == 0 ? sum(i, j) : sum(j, i));
          results.put(block_.warp, (side_ == 0 ? first_row : token) + i,
                      side_ == 0 ? token : first_row, static_cast<int>(c), neighbours);
        }
      }
    }
    results.finish();
  }

  MatrixBlock block_;
  Context& context_;
  const ir::Graph& graph_;
  Builder& b_;
  ir::IndexPool& pool_;
  ir::ProductShape shape_;
  int side_;  // the weights' operand
  int lane_rows_;
  int token_tiles_;
  int warp_depth_;  // of one step
  Index batch_;
  std::vector<Index> rows_;
  std::vector<Index> tokens_;
  std::vector<std::vector<Value>> sums_;
  absl::flat_hash_map<NodeId, Memory> reduced_;
};

}  // namespace

void lower_streamed_product(Context& context) { StreamedProduct(context).lower(); }

}  // namespace braze::codegen
