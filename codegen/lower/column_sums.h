// The sums of columns in a kernel that reduces along rows, which so reads its matrix once for both.
// The threads that share a row have a set of sums in shared memory, of which each touches only its
// own columns. A block hands in the total of its sets, and a second launch adds up those.
#pragma once

#include <deque>

#include "codegen/kernels/writer.h"
#include "codegen/lower/tiling.h"

namespace braze::codegen {

class ColumnSums {
 public:
  // Of a block of the second launch.
  // A block of the merging kernel is a square of threads, with a column for each of its rows.
  static int merged_columns(const ir::Target& target) {
    return target.warp_size >= 32 && target.max_threads_per_block >= 32 * 32 ? 32 : 16;
  }

  explicit ColumnSums(Context& context);

  void clear();
  void add(Tiling& tiling, Values& values, absl::Span<const Vector> vectors);
  void hand_in();

  // The whole of the second launch, in a context of merging_part().
  static ir::Part merging_part(ir::Part part);
  void merge_blocks();

 private:
  struct Sum {
    const ir::Member& member;
    Reducer reducer;
    Memory shared;
    Expr start;  // in `shared`
    Memory of_blocks;
  };

  Expr index(Value value) { return Expr(b_, value).as(context_.addressing.index_type()); }
  Expr merged(const Sum& sum, Expr a, Expr b) {
    return {b_, sum.reducer.merge({a.value()}, {b.value()})[0]};
  }
  void for_each_slot(Expr count, absl::FunctionRef<void(const Sum&, Expr)> body);
  Expr load(const Memory& memory, Expr at, Expr mask = {});
  void store(const Memory& memory, Expr at, Expr value);

  Context& context_;
  Builder& b_;
  Expr columns_;
  std::deque<Sum> sums_;
};

}  // namespace braze::codegen
