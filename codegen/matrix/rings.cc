#include "codegen/matrix/rings.h"

namespace braze::codegen {

Rings::Rings(MatrixBlock& block) : block_(block) {
  const int halves = block.matrix.depth / ir::per_half(block.operand_type);
  int64_t chunks = 0;
  for (size_t product = 0; product < block.contractions.size(); ++product) {
    for (const int side : {0, 1}) {
      if (find(product, side) != nullptr) continue;
      const auto across = static_cast<int>(block.schedule.rows[1 + side].span());
      SharedTile tile{block.number(chunks), across, halves};
      if (block.matrix.is_transposed[product][side]) std::swap(tile.rows, tile.columns);
      rings_.push_back(
          {product, side, block.context.graph[block.contractions[product]].operands[side], tile});
      chunks += int64_t{block.matrix.stages} * tile.chunks();
    }
  }
  block.context.dynamic_shared_bytes = chunks * ir::kChunkBytes;
}

const Rings::Ring* Rings::find(size_t product, int side) const {
  const NodeId operand = block_.context.graph[block_.contractions[product]].operands[side];
  const auto found = std::ranges::find_if(
      rings_, [&](const Ring& ring) { return ring.operand == operand && ring.side == side; });
  return found == rings_.end() ? nullptr : &*found;
}

Expr Rings::stage(Expr step) const {
  return (step.as(DType::kU32) % block_.matrix.stages).as(DType::kI32);
}

ProductOperand Rings::operand(size_t product, int side, Expr stage) const {
  const Ring& ring = *find(product, side);
  return {.tile = ring.first[stage],
          .is_transposed = block_.matrix.is_transposed[ring.product][side]};
}

std::pair<Expr, Expr> Rings::corner(const Ring& ring, Expr step) const {
  const Expr across = ring.side == 0 ? block_.first_row : block_.first_column;
  const Expr along = step * block_.matrix.depth;
  return block_.matrix.is_transposed[ring.product][ring.side] ? std::pair(along, across)
                                                              : std::pair(across, along);
}

}  // namespace braze::codegen
