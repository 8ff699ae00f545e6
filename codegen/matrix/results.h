// The end of a contraction's kernel. Each warp leaves its sums in a plane of shared memory. A
// thread then takes neighbours in a row, merges the planes, and computes and stores the epilogue,
// so those accesses are coalesced. Where blocks share a tile, the last to finish merges all of
// theirs.
#pragma once

#include "codegen/matrix/block.h"

namespace braze::codegen {

class TileResults {
 public:
  // Some neighbours of one row. For attention, the row's greatest logit and its total weight
  // follow.
  struct Run {
    Expr row;
    Expr column;
    Exprs sums;  // contraction by contraction
    Expr exists;
  };
  struct Softmax {
    Expr exponent;  // what turns a difference of logits into the exponent of a weight
    std::function<void(Run&)> on_own;    // changes what this block has found
    std::function<void(Run&)> on_final;  // makes the results of the merged sums
  };

  struct Staging {
    int64_t first_byte;  // of the planes, in dynamic shared memory
    int first_thread;    // of those that compute the epilogue, which are the block's last
  };

  explicit TileResults(MatrixBlock& block, std::optional<Softmax> softmax = {})
      : TileResults(block, Staging{0, 0}, std::move(softmax)) {}
  TileResults(MatrixBlock& block, Staging staging, std::optional<Softmax> softmax = {});

  // `row` and `column` are within the tile.
  void put(Expr plane, Expr row, Expr column, int contraction, const Exprs& neighbours);
  // For the sums of a warp's 16 rows from `first_row` on, as products leave them.
  void put_rows(Expr plane, Expr first_row, int contraction, absl::Span<const Value> sums);
  void put_softmax(Expr plane, Expr row, Expr greatest, Expr total);
  // Waits for the block's sums, merges them with those of other blocks, and emits the tile.
  void finish();
  // Computes and stores the epilogue, once the planes hold all the sums.
  void emit_tile();

 private:
  struct Item {
    Expr exists;
    Expr row;  // within the tile
    Expr column;
  };

  Exprs load(const Memory& memory, Expr plane, const Item& item, Expr mask);
  Exprs merge(const std::vector<Exprs>& states);
  Exprs identity();
  Exprs own_sums(const Item& item);
  Exprs sums_of_splits(const Item& item);
  void hand_in(const Item& item, const Exprs& sums);
  void emit(const std::vector<Item>& items, std::vector<Exprs> sums);
  void for_each_item(absl::FunctionRef<void(const std::vector<Item>&)> body);

  MatrixBlock& block_;
  Builder& b_;
  std::optional<Softmax> softmax_;
  int first_thread_;
  int rows_;
  int columns_;
  int width_;
  int pitch_;
  Memory planes_;
  int64_t first_element_;  // of the planes
  Memory splits_;
};

}  // namespace braze::codegen
