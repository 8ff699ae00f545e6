// Says of each tile of attention's scores whether a mask hides all of it, a part, or nothing.
#pragma once

#include <optional>

#include "ir/contraction.h"
#include "ir/tuning.h"
#include "passes/route/match.h"

namespace braze::passes {

// As i32, along the axis that is `from_end` from the end.
ir::NodeId positions(Replacement& out, const ir::Dims& shape, int from_end);

class TileTable {
 public:
  // `scores` is the shape before any heads are packed into rows.
  TileTable(Replacement& out, const ir::Dims& scores, int64_t row_tile, int64_t key_tile);

  ir::NodeId all(ir::FusedAttention::Visibility visibility);
  // By the first of the two ways below that is worth its time. A mask that `is_formula` loads
  // nothing.
  ir::NodeId of(ir::NodeId mask, bool is_formula, const ir::MatrixTuning& tuning);

 private:
  // It counts the scores that each tile keeps, once for the batches and rows that share them.
  ir::NodeId counted(ir::NodeId mask);
  // Interval arithmetic on what the mask compares takes no time for each score, but may call any
  // tile partial. No node if the mask has other operations.
  ir::NodeId bounded(ir::NodeId mask);

  // No element of a tile lies outside it. False is below true.
  struct Interval {
    ir::NodeId low;
    ir::NodeId high;
  };

  ir::NodeId reduce_tiles(ir::Op op, ir::NodeId values, ir::Bits identity);
  std::optional<Interval> interval_of(ir::NodeId id);
  std::optional<Interval> through_operands(const ir::Node& node);
  Interval count(ir::NodeId flags);
  Interval of_line(ir::NodeId line);
  std::optional<Interval> combine(const ir::Node& node, Interval a, Interval b);
  Interval unless_overflowing(Interval result, Interval a, Interval b);
  ir::NodeId apply(ir::Op op, ir::NodeId a, ir::NodeId b) { return out_.elementwise(op, {a, b}); }
  ir::NodeId number(int64_t value, ir::NodeId like);
  ir::NodeId classify(ir::NodeId has_any, ir::NodeId has_all);

  Replacement& out_;
  int64_t row_tile_;
  int64_t key_tile_;
  ir::Dims shape_;
  int reductions_ = 0;
  int visits_left_ = 64;  // keeps the search linear in the graph
};

}  // namespace braze::passes
