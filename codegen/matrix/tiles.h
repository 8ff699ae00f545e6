// Tiles of an operand in shared memory, and the products that read them. See ir/matrix.h.
#pragma once

#include "codegen/matrix/block.h"

namespace braze::codegen {

struct SharedTile {
  Expr start;  // a chunk
  int rows;
  int columns;  // in halves, and whole panels

  [[nodiscard]] int chunks() const { return rows * columns / ir::kChunkHalves; }
  [[nodiscard]] int panel_chunks() const { return rows * ir::kPanelChunks; }
  // The tile `number` of several that lie end to end.
  [[nodiscard]] SharedTile operator[](Expr number) const {
    return {start + number * chunks(), rows, columns};
  }
  // The same from a later row on, which is a multiple of 8.
  [[nodiscard]] SharedTile from_row(Expr row) const {
    return {start + row * ir::kPanelChunks, rows, columns};
  }
};

// Where the elements of a tile come from. Those outside the operand are 0. The tile starts inside
// it. If `mask` is false, nothing will read the tile, and copies are skipped.
struct TileSource {
  NodeId operand;
  Index batch;
  Expr first_row;
  Expr first_column;
  bool is_transposed = false;  // the tile's rows run along the operand's last axis
  Value mask = kNoValue;
};

// One operand of a product. Without a tile, it is `a`, and has four variables for each step.
struct ProductOperand {
  std::optional<SharedTile> tile;
  bool is_transposed = false;  // the depth runs down the tile
  absl::Span<const Value> pairs;
};

class Tiles {
 public:
  explicit Tiles(MatrixBlock& block);

  // Chunks that lie in memory as they are, are copied asynchronously. Others are computed here.
  void fill(const SharedTile& tile, const TileSource& source);
  // Awaits all but the thread's latest `batches` of copies, and then the other threads.
  void await_copies(int batches, const std::function<void()>& in_between = {});

  // The thread's, where products are asynchronous.
  [[nodiscard]] Expr warpgroup() const { return warpgroup_; }

  // The chunks that fill() gives this thread.
  Exprs own_chunks(const SharedTile& tile);
  Exprs load_chunk(Expr chunk);
  void store_chunk(Expr chunk, const Exprs& pairs);
  // These look at the thread's own chunks.
  Expr owns_non_finite(const SharedTile& tile);
  void clear_non_finite(const SharedTile& tile);

  // The sums of a product lie in the lanes as the `a` of another does, once they are rounded.
  void pack(const Exprs& sums, absl::Span<const Value> pairs);

  // Each warp adds its 16 rows of the product to `sums`, or with `overwrites` puts them there. They
  // may be used only after await_products(), which leaves the latest `batches` calls running.
  void multiply(absl::Span<const Value> sums, const ProductOperand& a, const ProductOperand& b,
                int depth, bool overwrites = false);
  void await_products(int batches, absl::Span<const Value> sums);

 private:
  [[nodiscard]] int rows_at_once() const;
  Expr plus_zero_times(Expr pair, Expr before);
  std::vector<Value> load_matrices(const SharedTile& tile, Expr row, int column_chunk,
                                   Expr next_chunk, bool is_transposed);
  std::vector<Value> a_in_registers(const ProductOperand& a, int step);
  void multiply_in_warps(absl::Span<const Value> sums, const ProductOperand& a,
                         const ProductOperand& b, int step);
  void multiply_in_warpgroups(absl::Span<const Value> sums, const ProductOperand& a,
                              const ProductOperand& b, int step, bool overwrites);

  void start_products(absl::Span<const Value> sums, const ProductOperand& a,
                      const ProductOperand& b, int steps, bool overwrites);

  MatrixBlock& block_;
  Builder& b_;
  Memory words_;
  Expr warpgroup_;
};

}  // namespace braze::codegen
