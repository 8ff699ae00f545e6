// Which rows, and which positions along them, one thread takes.
//
// A GPU thread that falls outside the domain repeats a point inside it, so its loads need no mask
// and only its results are dropped. A CPU masks such lanes, which keeps its accesses contiguous.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "codegen/values.h"

namespace braze::codegen {

struct Row {
  ir::Coordinates at;
  Value valid = kNoValue;  // whether its results count
  Value mask = kNoValue;   // whether it may be loaded
};

// Neighbouring positions.
struct Run {
  Index start = ir::IndexPool::kZero;
  int length = 1;
  Value valid = kNoValue;
  Value mask = kNoValue;
  // How far it lies behind the row's first whole run. A ragged end has none, and is out of order.
  Index offset = ir::kNoIndex;
};

// A thread's points on some runs: row by row, then run by run.
struct Points {
  std::vector<Site> sites;
  std::vector<Value> valid;  // whether each one's results count
};

class Tiling {
 public:
  explicit Tiling(Context& context);

  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }
  // The thread's number among those that share its rows, and among those that do not.
  [[nodiscard]] Value along_thread() const { return along_thread_; }
  [[nodiscard]] Value row_thread() const { return row_thread_; }
  // The distance between the numbers of two threads that are neighbours along a row.
  [[nodiscard]] int along_stride() const;
  // The block's number among those that share its rows, and among those that do not.
  [[nodiscard]] Value split() const { return split_; }
  [[nodiscard]] Value row_tile() const { return row_tile_; }

  // thread / stride % count
  Value thread_digit(int stride, int count);
  // Whether the thread is the first of those that share its rows.
  Value leads();

  Site site(const Row& row, const Run& run = {}, int lane = 0);
  Points points(absl::Span<const Run> runs);

  // Calls `body`, in loops if the schedule has them, so that it sees each of the thread's runs
  // once. Whole runs come first, and ascend unless a GPU's loop is asked to go backward.
  using Body = absl::FunctionRef<void(absl::Span<const Run>)>;
  void sweep(Body body, bool backward = false);

  // The run `shift` beyond `offset`, masked if the row ends before that. Unlike clamped runs, these
  // share one address, which saves registers.
  Run masked_run(Value offset, int64_t shift);

 private:
  std::vector<Row> places_on(const ir::Tile& tile, Value number, Value thread);
  void deal_rows();
  Index row_origin();
  void find_whole_runs();

  // `offset` is below `reach`, and the run is `shift` beyond it.
  Run run_at(Value offset, int64_t reach, int64_t shift = 0);
  // The run at `offset`, or the last one if the row ends before that.
  Run clamped_run(Value offset);
  std::vector<Run> repeats_at(Value offset);
  Value own_offset();
  Run ragged_end();

  void sweep_once(Body body);
  void sweep_registers(Body body);
  void sweep_strided(Body body, bool backward);
  void sweep_lanes(Body body);

  Context& context_;
  Builder& b_;
  Addressing& addressing_;
  ir::IndexPool& pool_;
  const ir::Schedule& schedule_;
  const ir::Tile& along_;
  int64_t gap_;  // between a thread's runs

  Value along_thread_;
  Value row_thread_;
  Value split_;
  Value row_tile_;
  std::vector<Row> rows_;
  ir::Dims row_shape_;

  // The address of the row's position 0 in the buffer to which its runs are aligned.
  Index origin_ = ir::IndexPool::kZero;
  Value first_whole_ = kNoValue;   // the address of the first whole run
  Value whole_length_ = kNoValue;  // the positions in whole runs
};

}  // namespace braze::codegen
