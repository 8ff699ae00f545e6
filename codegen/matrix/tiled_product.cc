// A product of two large operands. A block takes a tile of the result, and each warp 16 of its
// rows. The operands pass through a ring of tiles in shared memory, which is filled ahead of the
// products.
#include "codegen/matrix/kernels.h"
#include "codegen/matrix/results.h"
#include "codegen/matrix/tiles.h"
#include "ir/contraction.h"

namespace braze::codegen {
namespace {

class TiledProduct {
 public:
  explicit TiledProduct(Context& context)
      : block_(context),
        tiles_(block_),
        graph_(context.graph),
        matrix_(block_.matrix),
        shape_(ir::ProductShape::of(graph_, graph_[block_.contractions[0]])),
        batch_(block_.bind(block_.batch, shape_.batches)) {
    int chunks = 0;
    for (const NodeId product : block_.contractions) {
      for (const int side : {0, 1}) {
        const NodeId operand = graph_[product].operands[side];
        if (ring_of(operand, side) != nullptr) continue;
        const auto across = static_cast<int>(context.schedule.rows[1 + side].span());
        SharedTile tile{block_.number(chunks), across, matrix_.depth};
        if (matrix_.is_transposed[side]) std::swap(tile.rows, tile.columns);
        rings_.push_back({operand, side, tile});
        chunks += matrix_.stages * tile.chunks();
      }
    }
    context.dynamic_shared_bytes = int64_t{chunks} * ir::kChunkBytes;
  }

  void lower() {
    std::vector<std::vector<Value>> sums;
    sums.reserve(block_.contractions.size());
    for (size_t i = 0; i < block_.contractions.size(); ++i)
      sums.push_back(block_.zeroed_variables(static_cast<int>(block_.schedule.rows[2].span() / 2),
                                             DType::kF32, "sum"));
    // An asynchronous product still reads its tiles while the next one starts.
    const int ahead = matrix_.stages - (matrix_.is_async ? 2 : 1);
    const Expr one = block_.number(1);
    block_.for_range(block_.number(0), block_.number(ahead), one, [&](Expr step) { fill(step); });
    block_.for_range(block_.number(0), steps(), one, [&](Expr step) {
      tiles_.await_copies(ahead - 1);
      if (!matrix_.is_async) fill(step + ahead);
      for (size_t i = 0; i < sums.size(); ++i)
        tiles_.multiply(sums[i], operand(i, 0, step), operand(i, 1, step), matrix_.depth);
      if (matrix_.is_async) fill(step + ahead);
      tiles_.await_products(static_cast<int>(sums.size()), {});
    });
    for (const std::vector<Value>& own : sums) tiles_.await_products(0, own);
    tiles_.await_copies(0);
    TileResults results(block_);
    for (int i = 0; i < std::ssize(sums); ++i)
      results.put_rows(block_.number(0), block_.warp * ir::kWarpRows, i, sums[i]);
    results.finish();
  }

 private:
  struct Ring {
    NodeId operand;
    int side;
    SharedTile first;
  };

  [[nodiscard]] const Ring* ring_of(NodeId operand, int side) const {
    const auto found = std::ranges::find_if(
        rings_, [&](const Ring& ring) { return ring.operand == operand && ring.side == side; });
    return found == rings_.end() ? nullptr : &*found;
  }

  Expr steps() { return block_.size("steps", ir::ceil_div(shape_.depth, matrix_.depth)); }

  [[nodiscard]] SharedTile tile_at(const Ring& ring, Expr step) const {
    return ring.first[(step.as(DType::kU32) % matrix_.stages).as(DType::kI32)];
  }

  ProductOperand operand(size_t contraction, int side, Expr step) {
    const Ring& ring = *ring_of(graph_[block_.contractions[contraction]].operands[side], side);
    return {.tile = tile_at(ring, step), .is_transposed = matrix_.is_transposed[side]};
  }

  void fill(Expr step) {
    for (const Ring& ring : rings_) {
      const bool is_transposed = matrix_.is_transposed[ring.side];
      TileSource source{.operand = ring.operand,
                        .batch = batch_,
                        .first_row = ring.side == 0 ? block_.first_row : block_.first_column,
                        .first_column = step.apply(Op::kMinimum, steps() - 1) * matrix_.depth,
                        .is_transposed = is_transposed == (ring.side == 0),
                        .mask = (step < steps()).value()};
      if (is_transposed) std::swap(source.first_row, source.first_column);
      tiles_.fill(tile_at(ring, step), source);
    }
    block_.issue(Code::kCommitCopies);
  }

  MatrixBlock block_;
  Tiles tiles_;
  const ir::Graph& graph_;
  const ir::MatrixSchedule& matrix_;
  ir::ProductShape shape_;
  Index batch_;
  std::vector<Ring> rings_;
};

}  // namespace

void lower_tiled_product(Context& context) { TiledProduct(context).lower(); }

}  // namespace braze::codegen
