// A kernel that runs many steps of a loop. Its nodes are those of the body's plan.
//
// A recurrence deals the state to threads by rows, and each thread runs all the steps of its row
// with its part in registers. Time tiles deal a stencil's grid to blocks, and each block runs
// several steps in shared memory, on a tile whose halo shrinks with each. Block rows give each row
// a block, which runs all its steps in shared memory.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "ir/views.h"

namespace braze::ir {

inline constexpr int kWarpLanes = 32;

// A tensor seen as [outer, rows, inner]. With one row, every thread has all of it.
struct Share {
  int64_t outer = 1;
  int64_t rows = 1;
  int64_t inner = 1;
  int lanes = 1;  // so many neighbouring threads have the same row

  [[nodiscard]] int64_t count() const { return outer * inner; }
  // The element `number` of those that belong to `row`.
  [[nodiscard]] Coordinates element(IndexPool& pool, const Dims& shape, Index row,
                                    int64_t number) const;
  [[nodiscard]] Coordinates element(IndexPool& pool, const Dims& shape, Index row,
                                    Index number) const;
  // The inverse, if the rows are whole axes of the shape.
  struct Split {
    Index row;
    Index within;
  };
  [[nodiscard]] Split split(IndexPool& pool, const Dims& shape, const Coordinates& at) const;
  // The inverse. Nothing unless the element is known, and belongs to `row`.
  [[nodiscard]] std::optional<int64_t> number_of(IndexPool& pool, const Dims& shape, Index row,
                                                 const Coordinates& at) const;
  // For a row that a whole warp shares: any of its elements, and the lane that has it.
  struct Held {
    int lane;
    int64_t number;
  };
  [[nodiscard]] std::optional<Held> held_in_warp(IndexPool& pool, const Dims& shape, Index row,
                                                 const Coordinates& at) const;
};

// How far `position` is from `origin` on an axis of this extent, if that is a constant.
struct Shift {
  int64_t distance = 0;
  bool wraps = false;  // around the axis's ends, as a roll does
};
std::optional<Shift> shift_between(IndexPool& pool, Index origin, Index position, int64_t extent);

// Whether the `lanes` threads that differ only in `lane` can share this element of a reduction.
bool lanes_share_reduction(IndexPool& pool, Index element, int64_t length, Index lane, int lanes);

// The most that a thread loads before it uses any of it, if it has all the registers.
inline constexpr int kMaxPrefetchedBytes = 576;

struct LoopKernel {
  // A value that one step leaves to the next.
  struct Carried {
    NodeId value = kNoNode;    // a parameter, which stands for it in each step
    NodeId initial = kNoNode;  // computed before the first step, from what is in memory then
    NodeId next = kNoNode;
    int result = -1;  // of the loop; negative if only the kernel has it
    // A counter grows by this in each step, so any step can work it out.
    NodeId increment = kNoNode;
    Share share;
    bool is_tiled =
        false;  // it lives in shared memory, and in time tiles has the shape of the grid
  };
  // A window that each step writes into a result, at a place of its own.
  struct Stream {
    NodeId update = kNoNode;
    int result = 0;
    Share share;  // of the window
    bool is_staged = false;
  };

  // A value that depends on the step's number but on nothing carried. All the block's threads work
  // it out for `steps_at_once` steps, with coalesced loads, and leave it in shared memory.
  struct Staged {
    NodeId node = kNoNode;
    Share share;
  };
  // A value of a step that block rows compute into shared memory, after `level` barriers.
  struct Stage {
    NodeId node = kNoNode;
    Share share;
    int level = 0;
    int lanes = 1;  // that share each element of a reduction
  };
  struct TileAxis {
    int threads = 1;
    int points = 1;  // neighbours in one thread
    int64_t radius = 0;
    int64_t halo = 0;
    bool wraps = false;

    [[nodiscard]] int64_t extent() const { return int64_t{threads} * points; }
    [[nodiscard]] int64_t interior() const { return extent() - 2 * halo; }
  };

  NodeId count = kNoNode;       // of steps. Without one, it runs while carried[0] is true.
  NodeId first_step = kNoNode;  // of this run of time tiles, if their slots advance
  std::vector<Carried> carried;
  std::vector<Stream> streams;
  std::vector<int64_t> strides;  // by slot: what it grows by in each step
  int threads = 1;
  int64_t blocks = 1;
  int64_t cost = 0;  // about how many instructions all of it takes

  // Of a recurrence.
  int64_t rows = 1;
  // So many neighbouring rows are the parts of one, and share the terms of its reductions.
  int lanes = 1;
  int rows_per_block = 1;
  int steps_at_once = 1;  // whose loads are made together
  bool is_staged = false;
  std::vector<Staged> staged;
  // A slot that advances by one element. Runs of staged steps start where it is a multiple of their
  // length, so that they cover whole cache lines. Negative if there is none.
  int64_t aligned_slot = -1;

  // Of block rows, which also have `rows`.
  bool has_block_rows = false;
  std::vector<Stage> stages;  // by ascending level

  // Of time tiles.
  Dims grid;
  std::vector<TileAxis> tile;
  // On a CPU: of the two copies of a tile, each with whole lanes of padding at both ends.
  [[nodiscard]] int64_t cached_elements() const;
};

}  // namespace braze::ir
