// A product of two large operands, which may be computed in any way. A block takes a tile of the
// result, and each warp 16 of its rows. All threads fill the rings ahead of the products.
#include "codegen/matrix/kernels.h"
#include "codegen/matrix/results.h"
#include "codegen/matrix/rings.h"
#include "ir/contraction.h"

namespace braze::codegen {
namespace {

class TiledProduct {
 public:
  explicit TiledProduct(Context& context)
      : block_(context),
        tiles_(block_),
        rings_(block_),
        matrix_(block_.matrix),
        shape_(ir::ProductShape::of(context.graph, context.graph[block_.contractions[0]])),
        batch_(block_.bind(block_.batch, shape_.batches)) {}

  void lower() {
    std::vector<std::vector<Value>> sums;
    sums.reserve(block_.contractions.size());
    for (size_t i = 0; i < block_.contractions.size(); ++i)
      sums.push_back(block_.zeroed_variables(static_cast<int>(block_.schedule.rows[2].span() / 2),
                                             ir::type_of_sums(block_.operand_type), "sum"));
    // An asynchronous product still reads its tiles while the next one starts. Where another block
    // keeps the tensor cores busy, that stage is better spent on copying further ahead.
    const bool overlaps = matrix_.is_async && block_.schedule.min_blocks_per_sm <= 1;
    const int ahead = matrix_.stages - (overlaps ? 2 : 1);
    const Expr one = block_.number(1);
    block_.for_range(block_.number(0), block_.number(ahead), one, [&](Expr step) { fill(step); });
    block_.for_range(block_.number(0), steps(), one, [&](Expr step) {
      tiles_.await_copies(ahead - 1);
      if (!matrix_.is_async) fill(step + ahead);
      const Expr stage = rings_.stage(step);
      for (size_t i = 0; i < sums.size(); ++i)
        tiles_.multiply(sums[i], rings_.operand(i, 0, stage), rings_.operand(i, 1, stage),
                        matrix_.depth);
      if (matrix_.is_async) fill(step + ahead);
      tiles_.await_products(overlaps ? static_cast<int>(sums.size()) : 0, {});
    });
    for (const std::vector<Value>& own : sums) tiles_.await_products(0, own);
    tiles_.await_copies(0);
    TileResults results(block_);
    for (int i = 0; i < std::ssize(sums); ++i)
      results.put_rows(block_.number(0), block_.warp * ir::kWarpRows, i, sums[i]);
    results.finish();
  }

 private:
  Expr steps() { return block_.size("steps", ir::ceil_div(shape_.depth, matrix_.depth)); }

  void fill(Expr step) {
    for (const Rings::Ring& ring : rings_.all()) {
      const auto [row, column] = rings_.corner(ring, step.apply(Op::kMinimum, steps() - 1));
      const bool ends_with_depth = ir::depth_axis(block_.operand_type, ring.side) == 2;
      tiles_.fill(
          ring.first[rings_.stage(step)],
          {.operand = ring.operand,
           .batch = batch_,
           .first_row = row,
           .first_column = column,
           .is_transposed = matrix_.is_transposed[ring.product][ring.side] == ends_with_depth,
           .mask = (step < steps()).value()});
    }
    block_.issue(Code::kCommitCopies);
  }

  MatrixBlock block_;
  Tiles tiles_;
  Rings rings_;
  const ir::MatrixSchedule& matrix_;
  ir::ProductShape shape_;
  Index batch_;
};

}  // namespace

void lower_tiled_product(Context& context) { TiledProduct(context).lower(); }

}  // namespace braze::codegen
