#include "ir/matrix.h"

#include <algorithm>

namespace braze::ir {

TileMap TileMap::of(const Kernel& kernel, const Instruction& copy) {
  const auto argument = [&](int operand) { return kernel.body[copy.operands[operand]].target; };
  return {.buffer = copy.target,
          .rows = argument(TileCopy::kRows),
          .columns = argument(TileCopy::kColumns),
          .pitch = argument(TileCopy::kPitch),
          .panel_rows = argument(TileCopy::kPanelRows),
          .element_bytes = byte_size(copy.dtype)};
}

std::vector<TileMap> tile_maps(const Kernel& kernel) {
  std::vector<TileMap> maps;
  for (const Instruction& instruction : kernel.body) {
    if (instruction.code != Code::kCopyTile) continue;
    const TileMap map = TileMap::of(kernel, instruction);
    if (std::ranges::count(maps, map) == 0) maps.push_back(map);
  }
  return maps;
}

}  // namespace braze::ir
