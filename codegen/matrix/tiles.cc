#include "codegen/matrix/tiles.h"

#include "codegen/matrix/pairs.h"

namespace braze::codegen {
namespace {

using ir::kPanelChunks;
using ir::kPanelHalves;
using ir::kStepDepth;

constexpr int kChunkWords = 4;

// The load whose four words these are, in order, or kNoValue.
Value whole_load(const Builder& b, const Exprs& pairs) {
  Value load = kNoValue;
  for (int i = 0; i < kChunkWords; ++i) {
    const ir::Instruction& lane = b[pairs[i].value()];
    if (lane.code != Code::kLane || lane.immediate != i || (i > 0 && lane.operands[0] != load))
      return kNoValue;
    load = lane.operands[0];
  }
  return b[load].space == ir::Space::kGlobal ? load : kNoValue;
}

}  // namespace

Tiles::Tiles(MatrixBlock& block)
    : block_(block), b_(block.b), words_(block.context.shared("tiles", DType::kU32, 0)) {
  // The shuffle shows the compiler that a warp has one value, as the address of a tile needs.
  if (block.matrix.is_async)
    warpgroup_ = (block.warp >> 2).exchange(Code::kShuffleFrom, 0).named("warpgroup");
}

int Tiles::rows_at_once() const { return block_.schedule.threads() / kPanelChunks; }

Exprs Tiles::own_chunks(const SharedTile& tile) {
  const Expr own = (block_.thread ^ (block_.thread >> 3 & (kPanelChunks - 1))).named("own_chunk");
  const Expr first = tile.start + own;
  Exprs chunks;
  for (int chunk = 0; chunk < tile.chunks(); chunk += block_.schedule.threads())
    chunks.push_back(first + chunk);
  return chunks;
}

Exprs Tiles::load_chunk(Expr chunk) {
  return block_.load(words_, chunk * kChunkWords, 0, kChunkWords);
}

void Tiles::store_chunk(Expr chunk, const Exprs& pairs) {
  block_.store(words_, chunk * kChunkWords, 0, pairs);
}

// Zero times a value is NaN unless the value is finite.
Expr Tiles::plus_zero_times(Expr pair, Expr before) {
  return {b_,
          fma_pairs(b_, block_.operand_type, pair.value(), pair.like(0).value(), before.value())};
}

Expr Tiles::owns_non_finite(const SharedTile& tile) {
  Expr all = block_.number(0).as(DType::kU32);
  for (const Expr& chunk : own_chunks(tile)) {
    for (const Expr& pair : load_chunk(chunk)) all = plus_zero_times(pair, all);
  }
  return all != 0;
}

void Tiles::clear_non_finite(const SharedTile& tile) {
  const Expr first = own_chunks(tile)[0];
  block_.for_range(first, first + tile.chunks(), block_.number(block_.schedule.threads()),
                   [&](Expr chunk) {
                     Exprs pairs = load_chunk(chunk);
                     for (Expr& pair : pairs) {
                       const Expr flags = plus_zero_times(pair, pair.like(0));
                       for (const int64_t half : {0xffffL, 0xffff0000L})
                         pair = ((flags & half) != 0).select(pair & ~half, pair);
                     }
                     store_chunk(chunk, pairs);
                   });
}

void Tiles::pack(const Exprs& sums, absl::Span<const Value> pairs) {
  for (size_t i = 0; i < pairs.size(); ++i) {
    b_.write(pairs[i], b_.pure({.code = Code::kPackHalves,
                                .dtype = DType::kU32,
                                .immediate = static_cast<int64_t>(block_.operand_type),
                                .operands = {sums[2 * i].value(), sums[2 * i + 1].value()}}));
  }
}

void Tiles::fill(const SharedTile& tile, const TileSource& source) {
  const ir::Dims& shape = block_.context.graph[source.operand].type.shape;
  const int64_t rows = shape[source.is_transposed ? 2 : 1];
  const int64_t columns = shape[source.is_transposed ? 1 : 2];
  const Expr own_row = source.first_row + (block_.thread >> 3);
  const int per_half = ir::per_half(block_.operand_type);
  const int per_chunk = per_half * ir::kChunkHalves;
  const Expr own_column = source.first_column + (block_.thread & (kPanelChunks - 1)) * per_chunk;
  std::vector<Exprs> contents;
  for (int64_t panel = 0; panel < tile.columns; panel += kPanelHalves) {
    std::vector<Position> run =
        block_.run_from(own_column + panel * per_half, per_chunk, "width", columns);
    if (columns % (int64_t{per_half} * tile.columns) == 0) {
      for (Position& column : run) column.mask = kNoValue;
    }
    for (int below = 0; below < tile.rows; below += rows_at_once()) {
      const Position row = block_.run_from(own_row + below, 1, "height", rows)[0];
      std::vector<MatrixBlock::Element> elements;
      elements.reserve(run.size());
      for (const Position& column : run) {
        elements.push_back({source.is_transposed
                                ? ir::Coordinates{source.batch, column.index, row.index}
                                : ir::Coordinates{source.batch, row.index, column.index},
                            b_.both(column.mask, row.mask)});
      }
      Exprs& words = contents.emplace_back();
      const size_t per_word = per_chunk / kChunkWords;
      for (size_t i = 0; i < run.size(); i += per_word)
        words.emplace_back(b_, block_.word(source.operand, {&elements[i], per_word}));
    }
  }
  block_.values.raise_faults();
  const Exprs chunks = own_chunks(tile);
  for (size_t i = 0; i < chunks.size(); ++i) {
    const Value load = whole_load(b_, contents[i]);
    if (load == kNoValue) {
      store_chunk(chunks[i], contents[i]);
      continue;
    }
    ir::Instruction copy = b_[load];
    copy.code = Code::kCopyAsync;
    copy.operands[1] = b_.both(copy.operands[1], source.mask);
    copy.operands.push_back(chunks[i].value());
    b_.effect(std::move(copy));
  }
}

void Tiles::await_copies(int batches, const std::function<void()>& in_between) {
  block_.issue(Code::kAwaitCopies, batches);
  if (in_between) in_between();
  if (block_.matrix.is_async) block_.issue(Code::kFenceShared);
  b_.barrier();
}

// The lane names the chunk `column_chunk`, or the next one, of `row`.
std::vector<Value> Tiles::load_matrices(const SharedTile& tile, Expr row, int column_chunk,
                                        Expr next_chunk, bool is_transposed) {
  const Expr in_row = next_chunk ^ (block_.lane & (kPanelChunks - 1)) ^ column_chunk % kPanelChunks;
  const Expr chunk = tile.start + (row * kPanelChunks + in_row) +
                     column_chunk / kPanelChunks * tile.panel_chunks();
  const Value loaded = b_.effect({.code = Code::kLoadMatrices,
                                  .dtype = DType::kU32,
                                  .width = kChunkWords,
                                  .immediate = is_transposed ? 1 : 0,
                                  .operands = {chunk.value()}});
  std::vector<Value> pairs(kChunkWords);
  for (int i = 0; i < kChunkWords; ++i)
    pairs[i] =
        b_.pure({.code = Code::kLane, .dtype = DType::kU32, .immediate = i, .operands = {loaded}});
  return pairs;
}

std::vector<Value> Tiles::a_in_registers(const ProductOperand& a, int step) {
  if (!a.tile) {
    std::vector<Value> pairs;
    for (const Value variable : a.pairs.subspan(size_t{4} * step, 4))
      pairs.push_back(b_.read(variable));
    return pairs;
  }
  const Expr lane = block_.lane;
  if (!a.is_transposed)
    return load_matrices(a.tile->from_row(block_.warp * ir::kWarpRows), lane & 15, 2 * step,
                         lane >> 4, false);
  SharedTile own = a.tile->from_row(block_.number(int64_t{step} * kStepDepth));
  own.start = own.start + (block_.warp >> 2) * own.panel_chunks();
  return load_matrices(own, (lane & 7) + (lane >> 4) * 8, 0,
                       (block_.warp & 3) * 2 + (lane >> 3 & 1), true);
}

void Tiles::multiply_in_warps(absl::Span<const Value> sums, const ProductOperand& a,
                              const ProductOperand& b, int step) {
  const std::vector<Value> left = a_in_registers(a, step);
  const Expr lane = block_.lane;
  for (int group = 0; group < std::ssize(sums) / 8; ++group) {  // of 16 columns
    const SharedTile rows =
        b.tile->from_row(block_.number(int64_t{b.is_transposed ? step : group} * 16));
    const std::vector<Value> right =
        b.is_transposed
            ? load_matrices(rows, lane & 15, 2 * group, lane >> 4, true)
            : load_matrices(rows, (lane & 7) + (lane >> 4) * 8, 2 * step, lane >> 3 & 1, false);
    for (const int side : {0, 1}) {
      std::vector<Value> operands = left;
      operands.insert(operands.end(), {right[2 * side], right[2 * side + 1]});
      std::ranges::copy(sums.subspan(8 * group + 4 * side, 4), std::back_inserter(operands));
      block_.issue(Code::kMultiply, static_cast<int64_t>(block_.operand_type), operands);
    }
  }
}

void Tiles::multiply_in_warpgroups(absl::Span<const Value> sums, const ProductOperand& a,
                                   const ProductOperand& b, int step, bool overwrites) {
  const auto at_step = [step](const ProductOperand& operand) {
    const int chunk = step * kStepDepth / ir::kChunkHalves;
    const SharedTile& tile = *operand.tile;
    return tile.start + (operand.is_transposed
                             ? step * kStepDepth * kPanelChunks
                             : chunk / kPanelChunks * tile.panel_chunks() + chunk % kPanelChunks);
  };
  std::vector<Value> operands = {at_step(b).value()};
  if (a.tile) {
    const int own = a.is_transposed ? a.tile->panel_chunks() : kPanelHalves * kPanelChunks;
    operands.push_back((at_step(a) + warpgroup_ * own).value());
  } else {
    std::ranges::copy(a_in_registers(a, step), std::back_inserter(operands));
  }
  operands.insert(operands.end(), sums.begin(), sums.end());
  const ir::AsyncProduct form{
      .operands = block_.operand_type,
      .overwrites = overwrites,
      .a_is_transposed = a.is_transposed,
      .b_is_transposed = b.is_transposed,
      .columns = static_cast<int16_t>(2 * sums.size()),
      .b_panel_chunks = static_cast<int16_t>(b.is_transposed ? b.tile->panel_chunks() : 1)};
  block_.issue(Code::kMultiplyAsync, form.immediate(), operands);
}

void Tiles::multiply(absl::Span<const Value> sums, const ProductOperand& a, const ProductOperand& b,
                     int depth, bool overwrites) {
  const int steps =
      static_cast<int>(ir::ceil_div(depth / ir::per_half(block_.operand_type), kStepDepth));
  if (!block_.matrix.is_async) {
    for (size_t i = 0; overwrites && i < sums.size(); ++i)
      b_.write(sums[i], b_.bits(b_.dtype(sums[i]), 0));
    for (int step = 0; step < steps; ++step) multiply_in_warps(sums, a, b, step);
    return;
  }
  if (!ir::is_float8(block_.operand_type)) return start_products(sums, a, b, steps, overwrites);
  // Tensor cores keep only 14 bits of a sum of 8-bit floats, so they get a few terms at a time.
  const std::vector<Value> part =
      block_.zeroed_variables(static_cast<int>(sums.size()), DType::kF32, "part");
  start_products(part, a, b, steps, true);
  await_products(0, part);
  for (size_t i = 0; i < sums.size(); ++i) {
    const Value added = b_.read(part[i]);
    b_.write(sums[i], overwrites ? added : b_.compute(Op::kAdd, b_.read(sums[i]), added));
  }
}

void Tiles::start_products(absl::Span<const Value> sums, const ProductOperand& a,
                           const ProductOperand& b, int steps, bool overwrites) {
  std::vector<Value> variables(sums.begin(), sums.end());
  variables.insert(variables.end(), a.pairs.begin(), a.pairs.end());
  block_.issue(Code::kFenceProducts, 0, variables);
  for (int step = 0; step < steps; ++step)
    multiply_in_warpgroups(sums, a, b, step, overwrites && step == 0);
  block_.issue(Code::kCommitProducts);
}

void Tiles::await_products(int batches, absl::Span<const Value> sums) {
  if (block_.matrix.is_async) block_.issue(Code::kAwaitProducts, batches, sums);
}

}  // namespace braze::codegen
