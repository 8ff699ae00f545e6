#include "codegen/lower/transposed_tiles.h"

namespace braze::codegen {

TransposedTiles::TransposedTiles(Context& context, Tiling& tiling, Values& values)
    : context_(context), tiling_(tiling), values_(values) {
  Builder& b = context.b;
  Addressing& addressing = context.addressing;
  const ir::Schedule& schedule = context.schedule;
  const ir::Tile& across = schedule.rows[schedule.transposed_tile];
  const ir::Tile& along = schedule.inner;
  first_across_ = b.scale_by(tiling.tile_number(schedule.transposed_tile), across.span());
  first_along_ = b.scale_by(tiling.split(), along.span());
  const auto clamped = [&](Value first, Value distance, const ir::Tile& tile) {
    return addressing.bind(b.compute(Op::kMinimum, b.offset(first, distance),
                                     addressing.size("last", tile.extent - 1)),
                           tile.extent);
  };
  for (const NodeId id : schedule.transposed) {
    tiles_.push_back(
        context.shared("tile", context.graph[id].type.dtype, across.span() * (along.span() + 1)));
  }

  // All loads come before the first store.
  std::vector<std::pair<Value, std::vector<Value>>> elements;
  const int lanes = std::min(static_cast<int>(across.span()), along.threads);
  const int lines = schedule.threads() / lanes;
  Row row = tiling.rows()[0];
  for (int64_t line = 0; line < along.span(); line += lines) {
    const Value down = b.offset_by(tiling.thread_digit(lanes, lines), line);
    const Vector position{.start = clamped(first_along_, down, along)};
    for (int64_t lane = 0; lane < across.span(); lane += lanes) {
      const Value beside = b.offset_by(tiling.thread_digit(1, lanes), lane);
      row.at[schedule.transposed_tile] = clamped(first_across_, beside, across);
      std::vector<Value>& own = elements.emplace_back(slot_of(beside, down), 0).second;
      for (const NodeId id : schedule.transposed)
        own.push_back(values.of(id, tiling.site(row, position)));
    }
  }
  for (const auto& [slot, own] : elements) {
    for (size_t i = 0; i < own.size(); ++i)
      addressing.store_now(tiles_[i], slot, 0, kNoValue, own[i]);
  }
  values.raise_faults();
  b.barrier();
}

// One column of padding keeps a line's elements in different banks.
Value TransposedTiles::slot_of(Value across, Value along) const {
  Builder& b = context_.b;
  return b.offset(b.scale_by(across, context_.schedule.inner.span() + 1), along);
}

void TransposedTiles::read(absl::Span<const Vector> vectors) {
  Builder& b = context_.b;
  Addressing& addressing = context_.addressing;
  const ir::Schedule& schedule = context_.schedule;
  for (const Row& row : tiling_.rows()) {
    const Value across =
        b.difference(addressing.emit(row.at[schedule.transposed_tile]), first_across_);
    for (const Vector& vector : vectors) {
      const Value slot = slot_of(across, b.difference(addressing.emit(vector.start), first_along_));
      for (size_t i = 0; i < tiles_.size(); ++i) {
        values_.provide(schedule.transposed[i], tiling_.site(row, vector),
                        addressing.load_now(tiles_[i], slot, 0));
      }
    }
  }
}

}  // namespace braze::codegen
