#include "codegen/matrix/visited_tiles.h"

#include "ir/contraction.h"

namespace braze::codegen {

// An entry is the tile's first key, which is even, plus 1 if the tile is partial.
VisitedTiles::VisitedTiles(MatrixBlock& block, NodeId table)
    : block_(block), list_(block.context.shared("visited", DType::kI32, 0)) {
  Context& context = block.context;
  Builder& b = block.b;
  const ir::Dims& shape = context.graph[table].type.shape;
  const int64_t splits = block.schedule.splits;
  const int64_t most = ir::ceil_div(shape[2], splits);
  start_ = block.number(context.dynamic_shared_bytes / int64_t{sizeof(int32_t)});
  context.dynamic_shared_bytes += most * int64_t{sizeof(int32_t)};
  const Memory total = context.shared("visited_count", DType::kI32, 1);
  b.if_then((block.warp == 0).value(), [&] {
    const Variable listed(b, block.number(0));
    block.for_range(
        block.number(0), block.size("most_tiles", most), block.number(context.warp_size),
        [&](Expr first) {
          const Expr tile = block.split + (first + block.lane) * block.size("splits", splits);
          const Position position = block.run_from(tile, 1, "key_tiles", shape[2])[0];
          const ir::Coordinates at = {block.bind(block.batch, shape[0]),
                                      block.bind(block.row_tile, shape[1]), position.index};
          const Expr visibility(b, block.values.at(table, at, position.mask));
          block.values.raise_faults();
          const Expr is_visited =
              Expr(b, position.mask) & (visibility != ir::FusedAttention::kHidden);
          const Expr alike = is_visited.as(DType::kU32).exchange(Code::kMatchBit, 0);
          const Expr lanes = is_visited.select(alike, alike.apply(Op::kNot));
          const Expr below = (lanes.like(1) << block.lane.as(DType::kU32)) - 1;
          const Expr first_key = tile * block.matrix.depth;
          const Expr is_partial =
              (visibility == ir::FusedAttention::kPartial) |
              (first_key + block.matrix.depth > block.size("keys", block.schedule.inner.extent));
          const Expr before = listed.get();
          block.store(list_,
                      start_ + before + (lanes & below).apply(Code::kPopCount).as(DType::kI32), 0,
                      {first_key + is_partial.as(DType::kI32)}, is_visited);
          listed.set(before + lanes.apply(Code::kPopCount).as(DType::kI32));
        });
    block.store(total, block.number(0), 0, {listed.get()}, block.lane == 0);
  });
  b.barrier();
  count_ = block.load(total, block.number(0), 0)[0].named("visited_tiles");
}

VisitedTiles::Entry VisitedTiles::operator[](Expr number) {
  const Expr exists = number < count_;
  const Expr entry = block_.load(list_, start_ + number, 0, 1, exists)[0];
  return {exists, (entry & -2).named("first_key"), (entry & 1) != 0};
}

}  // namespace braze::codegen
