// Which rows, and which positions along them, one thread takes.
//
// A GPU thread that falls outside the domain repeats a point inside it, so its loads need no mask
// and only its results are dropped. A CPU masks such lanes, which keeps its accesses contiguous.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "codegen/lower/values.h"

namespace braze::codegen {

struct Row {
  ir::Coordinates at;
  Value valid = kNoValue;  // whether its results count
  Value mask = kNoValue;   // whether it may be loaded
};

// Neighbouring positions.
struct Vector {
  Index start = ir::IndexPool::kZero;
  int length = 1;
  Value valid = kNoValue;
  Value mask = kNoValue;
  // Its distance from the row's first whole vector. kNoIndex for the ragged ends of a row, which
  // are visited last, whatever their position.
  Index offset = ir::kNoIndex;
};

// A thread's points on some vectors: row by row, then vector by vector.
struct Points {
  std::vector<Site> sites;
  std::vector<Value> valid;  // whether each one's results count
};

class Tiling {
 public:
  explicit Tiling(Context& context) : Tiling(context, context.b.block()) {}
  // As the block of this number.
  Tiling(Context& context, Value block);

  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }
  // The thread's number among those that share its rows, and among those that do not.
  [[nodiscard]] Value inner_thread() const { return inner_thread_; }
  [[nodiscard]] Value row_thread() const { return row_thread_; }
  // The distance between the numbers of two threads that are neighbours along a row.
  [[nodiscard]] int inner_stride() const;
  // The block's number among those that share its rows, and among those that do not.
  [[nodiscard]] Value split() const { return split_; }
  [[nodiscard]] Value row_tile() const { return row_tile_; }

  // The block's number along one of Schedule::rows.
  [[nodiscard]] Value tile_number(size_t tile) const { return tile_numbers_[tile]; }

  // thread / stride % count
  Value thread_digit(int stride, int count);
  // Whether the thread is the first of those that share its rows.
  Value leads();

  Site site(const Row& row, const Vector& vector = {}, int lane = 0);
  Points points(absl::Span<const Vector> vectors);

  // Calls `body`, in loops if the schedule has them, so that it sees each of the thread's vectors
  // once. Whole vectors come first, and ascend unless a GPU's loop is asked to go backward.
  using Body = absl::FunctionRef<void(absl::Span<const Vector>)>;
  void for_each_vector(Body body, bool backward = false);

  // The vector `shift` beyond `offset`, masked if the row ends before that. Unlike clamped vectors,
  // these share one address, which saves registers.
  Vector masked_vector(Value offset, int64_t shift);

 private:
  std::vector<Row> places_on(const ir::Tile& tile, Value number, Value thread);
  void deal_rows();
  Index row_origin();
  void find_whole_vectors();

  // `offset` is below `reach`, and the vector is `shift` beyond it.
  Vector vector_at(Value offset, int64_t reach, int64_t shift = 0);
  // The vector at `offset`, or the last one if the row ends before that.
  Vector clamped_vector(Value offset);
  std::vector<Vector> repeats_at(Value offset, int64_t length);
  Value own_offset();
  Vector ragged_end();

  void walk_once(Body body);
  void walk_in_registers(Body body);
  void walk_strided(Body body, bool backward);
  void walk_line(Index line, int64_t length, Value begin, Value end, Body body);
  void walk_lanes(Body body);

  Context& context_;
  Builder& b_;
  Addressing& addressing_;
  ir::IndexPool& pool_;
  const ir::Schedule& schedule_;
  const ir::Tile& inner_;
  int64_t gap_;  // between a thread's vectors

  Value inner_thread_;
  Value row_thread_;
  Value split_;
  Value row_tile_;
  std::vector<Row> rows_;
  ir::Dims row_shape_;
  std::vector<Value> tile_numbers_;

  // The address of the row's position 0 in the buffer to which its vectors are aligned.
  Index origin_ = ir::IndexPool::kZero;
  Value first_whole_ = kNoValue;   // the address of the first whole vector
  Value whole_length_ = kNoValue;  // the positions in whole vectors
};

}  // namespace braze::codegen
