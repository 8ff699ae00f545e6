// What the CPU's kernels with scores are written with. Each lane has a row, so products multiply
// vectors of rows by single elements of a tile of keys. Tiles are f32 arrays on the stack, and all
// but that of the keys have the rows last.
#pragma once

#include "codegen/matrix/block.h"

namespace braze::codegen {

class LaneTiles {
 protected:
  // results[i][row] += the sum over k of keys_[i * own_stride + k * term_stride] * factors[k][row]
  struct Product {
    Memory results;
    int64_t count;
    int64_t own_stride;
    Memory factors;
    int64_t terms;
    int64_t term_stride;
    bool accumulates = false;
    std::optional<Memory> shrink;  // by row: the factor for the results so far
    bool skips_zeros = false;      // among the factors, whatever they multiply
  };

  explicit LaneTiles(Context& context);

  [[nodiscard]] int64_t width(NodeId id) const { return context_.graph[id].type.shape[2]; }
  Memory array(std::string_view name, int64_t elements) {
    return context_.shared(name, DType::kF32, elements);
  }
  Expr load(const Memory& memory, Expr index, int64_t immediate = 0) {
    return block_.load(memory, index, immediate)[0];
  }
  void store(const Memory& memory, Expr index, Expr value) {
    block_.store(memory, index, 0, {value});
  }
  void repeat(Expr end, int64_t step, absl::FunctionRef<void(Expr)> body) {
    block_.for_range(block_.number(0), end, block_.number(step), body);
  }
  void repeat(int64_t end, int64_t step, absl::FunctionRef<void(Expr)> body) {
    repeat(block_.number(end), step, body);
  }
  void for_each_row(absl::FunctionRef<void(Expr)> body) {
    repeat(rows_, lanes_, [&](Expr first) { body(first + block_.thread); });
  }

  Expr element(NodeId id, const ir::Coordinates& at, Value mask = kNoValue);
  // Positions past the end repeat the last.
  Index row(Expr own);
  Index key(Expr own);
  Expr key_exists(Expr own);
  Expr exp(Expr x);
  // Smaller weights count for nothing, and would lead to subnormals, which are slow.
  Expr weight(Expr exponent);

  // `visit` is told whether the tile is partial.
  void for_each_visited_tile(NodeId table, absl::FunctionRef<void(Expr)> visit);
  Memory load_rows(std::string_view name, NodeId operand);
  Memory zeros(std::string_view name, int64_t columns);
  void fill_keys(NodeId operand, Index batch, bool clears_non_finite = false);
  void multiply(const Product& product);

  // Stores the results and their epilogue, with the lanes along a row. `finish_row` gives what
  // makes a row's results of its sums.
  using Finish = std::function<Expr(Expr sum)>;
  void emit(absl::Span<const Memory> sums, absl::FunctionRef<Finish(Expr own)> finish_row);

  MatrixBlock block_;
  Context& context_;
  Builder& b_;
  int64_t lanes_;
  int64_t rows_;  // of a tile
  int64_t key_tile_;
  int64_t pitch_;  // of keys_
  Index batch_;

 private:
  Expr start_of(const Product& product, Expr place, Expr own);
  void add_products(absl::Span<const Variable> totals, Expr single, const Exprs& factors,
                    bool skips_zeros);

  Memory keys_;  // or values
  Expr first_key_;
};

}  // namespace braze::codegen
