// What the kernels of all contractions start from: the block's tile of the result, the thread's
// place in it, and the elements of the operands. Positions along one axis are i32.
#pragma once

#include "codegen/kernels/writer.h"
#include "codegen/lower/values.h"
#include "ir/matrix.h"

namespace braze::codegen {

using Exprs = std::vector<Expr>;

// A position, and whether it exists.
struct Position {
  Index index;
  Value mask = kNoValue;
};

class MatrixBlock {
 public:
  explicit MatrixBlock(Context& kernel);

  Expr number(int64_t value) { return {b, b.integer(DType::kI32, value)}; }
  Expr real(double value) { return {b, b.number(DType::kF32, value)}; }
  Expr size(std::string_view name, int64_t value) { return {b, b.size(name, DType::kI32, value)}; }
  Expr wide(Expr position) { return position.as(context.addressing.index_type()); }
  // See Addressing::bind().
  Index bind(Expr position, int64_t extent, int64_t multiple = 1);
  // Past the end of an axis, this repeats its last position.
  Index clamped(Expr position, std::string_view axis, int64_t extent, int64_t multiple = 1);
  // `count` neighbours from a multiple of that on. Masks are shared as far as the extent allows,
  // since only accesses under one mask become a wide one.
  std::vector<Position> run_from(Expr first, int count, std::string_view axis, int64_t extent);

  void for_range(Expr begin, Expr end, Expr step, absl::FunctionRef<void(Expr)> body);
  void issue(Code code, int64_t immediate = 0, absl::Span<const Value> operands = {});
  std::vector<Value> zeroed_variables(int count, DType dtype, std::string_view name);

  // `width` elements in one access, which stays in order.
  Exprs load(const Memory& memory, Expr index, int64_t immediate, int width = 1, Expr mask = {});
  void store(const Memory& memory, Expr index, int64_t immediate, const Exprs& stored,
             Expr mask = {});

  // Neighbours of an operand as one u32, with zeros where their masks are false.
  struct Element {
    ir::Coordinates at;
    Value mask;
  };
  Value word(NodeId operand, absl::Span<const Element> elements);

  // Of an element of the block's matrix of results.
  Site result_site(Expr row, Index column, Value mask);

  // Visits the lane's share of a warp's scores for its two `rows` and `count` keys, in the order in
  // which a product leaves them.
  using ScoreVisit =
      absl::FunctionRef<void(int number, const ir::Coordinates& at, Expr exists, Value may_load)>;
  void for_each_score(Index matrix_index, std::array<Index, 2> rows, Expr first_key, int count,
                      ScoreVisit visit);
  // For the members that are a kSoftmaxState.
  void store_softmax_state(Expr row, Expr greatest, Expr total, Expr mask);

  // Sets `tile` and the members after it.
  void enter_tile(Expr index);

  Context& context;
  Builder& b;
  const ir::Schedule& schedule;
  const ir::MatrixSchedule& matrix;
  Values values;
  std::vector<NodeId> contractions;  // among the members
  DType operand_type;

  Expr thread;
  Expr lane;
  Expr warp;
  Expr quad;  // see ir/matrix.h
  Expr place;

  Expr tile;   // its number among those of the launch
  Expr split;  // the block's number among those that share it
  Expr batch;
  Expr row_tile;
  Expr first_row;
  Expr first_column;

 private:
  // The quotient and the remainder. One kernel serves every divisor.
  std::pair<Expr, Expr> divide(Expr value, const std::string& name, int64_t divisor);
};

}  // namespace braze::codegen
