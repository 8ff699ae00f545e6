// A block loads a tile of the grid with its halo into shared memory, runs its steps there, and
// stores the interior.
//
// Positions wrap around the grid, so every point of a tile is a point of the grid and needs no
// mask. A stencil that does not wrap never reads across the seam. Points near the tile's edge read
// whatever lies beside them in the array, and the halo is as wide as that error travels.
#include <bit>

#include "absl/container/flat_hash_map.h"
#include "codegen/loops/kernels.h"
#include "codegen/loops/loop_state.h"

namespace braze::codegen {
namespace {

class TimeTileKernel {
 public:
  TimeTileKernel(Context& context, const ir::LoopKernel& kernel)
      : context_(context),
        b_(context.b),
        addressing_(context.addressing),
        pool_(context.pool),
        kernel_(kernel),
        thread_(b_.cast(b_.thread(), addressing_.index_type())),
        corner_(addressing_.literal(0)),
        strides_(kernel.grid.size()) {
    place_points();
    for (const ir::LoopKernel::Carried& carried : kernel.carried) {
      if (!carried.is_tiled) continue;
      const DType dtype = context.graph[carried.value].type.dtype;
      tiles_.push_back({&carried, context.shared("tile", dtype, size_ + 2 * padding_)});
    }
  }

  void lower() {
    LoopState state(context_, kernel_, ir::IndexPool::kZero, kNoValue);
    clear_padding();
    Values first(context_);
    write_tiles(compute(first, &ir::LoopKernel::Carried::initial));
    b_.for_range(b_.integer(DType::kI64, 0), state.count(), b_.integer(DType::kI64, 1),
                 [&](Value step) {
                   const LoopState::Registers registers = state.read();
                   Values values(context_);
                   loaded_.clear();
                   state.enter(values, b_.named(step, "step"), registers,
                               [this](NodeId id, const ir::Coordinates& at, Value /*mask*/) {
                                 return neighbour(id, at);
                               });
                   const std::vector<Value> next = compute(values, &ir::LoopKernel::Carried::next);
                   state.write(state.next(values, kNoValue));
                   b_.barrier();
                   write_tiles(next);
                 });
    store_interior();
    state.store_shared_results(state.count());
  }

 private:
  struct Tile {
    const ir::LoopKernel::Carried* carried;
    Memory array;
  };
  struct Point {
    ir::Coordinates at;
    int64_t offset = 0;  // in the arrays, from the thread's corner
    Value is_interior = kNoValue;
  };

  // The thread's points on one axis, given its block's and its own number there.
  std::vector<Point> points_on(size_t axis, Value block, Value thread) {
    const ir::LoopKernel::TileAxis& tile = kernel_.tile[axis];
    const int64_t extent = kernel_.grid[axis];
    addressing_.must_hold(2 * (extent + tile.extent()));
    const Value start = b_.scale_by(block, tile.interior());
    std::vector<Point> points;
    for (int i = 0; i < tile.points; ++i) {
      const Value local = b_.offset_by(b_.scale_by(thread, tile.points), i);
      const Value shifted = b_.offset(start, local);  // the position plus the halo
      Value is_interior =
          b_.compute(Op::kLess, shifted, addressing_.size("end", extent + tile.halo));
      if (tile.halo > 0) {
        is_interior =
            b_.both(is_interior, b_.compute(Op::kLessEqual, addressing_.literal(tile.halo), local));
        is_interior =
            b_.both(is_interior,
                    b_.compute(Op::kLess, local, addressing_.literal(tile.extent() - tile.halo)));
      }
      Index position = ir::IndexPool::kZero;
      if (extent > 1) {
        const Value ahead =
            b_.offset(shifted, addressing_.size("wrap", ir::floor_mod(-tile.halo, extent)));
        position =
            addressing_.bind(b_.named(addressing_.split(ahead, extent).second, "position"), extent);
      }
      points.push_back({{position}, i * strides_[axis], is_interior});
    }
    return points;
  }

  void place_points() {
    Value blocks = b_.cast(b_.block(), addressing_.index_type());
    int inner_threads = 1;
    points_ = {Point()};
    for (size_t axis = kernel_.grid.size(); axis-- > 0;) {
      const ir::LoopKernel::TileAxis& tile = kernel_.tile[axis];
      Value block = addressing_.literal(0);
      if (const int64_t count = ir::ceil_div(kernel_.grid[axis], tile.interior()); count > 1) {
        std::tie(blocks, block) = addressing_.split(blocks, count);
      }
      const Value thread =
          b_.compute(Op::kAnd,
                     b_.compute(Op::kShiftRight, thread_,
                                addressing_.literal(std::countr_zero<unsigned>(inner_threads))),
                     addressing_.literal(tile.threads - 1));
      strides_[axis] = size_;
      corner_ = b_.offset(corner_, b_.scale_by(thread, tile.points * size_));
      padding_ += tile.radius * size_;
      size_ *= tile.extent();
      inner_threads *= tile.threads;
      std::vector<Point> points;
      for (const Point& outer : points_on(axis, block, thread)) {
        for (const Point& inner : points_) {
          Point& point = points.emplace_back(Point{outer.at, outer.offset + inner.offset,
                                                   b_.both(outer.is_interior, inner.is_interior)});
          point.at.insert(point.at.end(), inner.at.begin(), inner.at.end());
        }
      }
      points_ = std::move(points);
    }
  }

  void clear_padding() {
    if (padding_ == 0) return;
    b_.for_range(thread_, addressing_.literal(padding_), addressing_.literal(kernel_.threads),
                 [&](Value slot) {
                   for (const Tile& tile : tiles_) {
                     for (const int64_t start : {int64_t{0}, padding_ + size_}) {
                       addressing_.store_now(tile.array, slot, start, kNoValue,
                                             b_.bits(tile.array.dtype, 0));
                     }
                   }
                 });
  }

  // By point, and then by tile.
  std::vector<Value> compute(Values& values, NodeId ir::LoopKernel::Carried::* which) {
    std::vector<Value> result;
    for (const Point& point : points_) {
      current_ = &point;
      for (const Tile& tile : tiles_)
        result.push_back(values.at(tile.carried->*which, point.at, kNoValue));
    }
    return result;
  }

  void write_tiles(const std::vector<Value>& values) {
    auto next = values.begin();
    for (const Point& point : points_) {
      for (const Tile& tile : tiles_) {
        addressing_.store_now(tile.array, corner_, padding_ + point.offset, kNoValue, *next++);
      }
    }
    b_.barrier();
  }

  Value neighbour(NodeId id, const ir::Coordinates& at) {
    for (const Tile& tile : tiles_) {
      if (tile.carried->value != id) continue;
      int64_t offset = padding_ + current_->offset;
      for (size_t axis = 0; axis < at.size(); ++axis) {
        offset += strides_[axis] *
                  ir::shift_between(pool_, current_->at[axis], at[axis], kernel_.grid[axis])
                      .value()
                      .distance;
      }
      const auto [entry, is_new] = loaded_.try_emplace({id, offset});
      if (is_new) entry->second = addressing_.load_now(tile.array, corner_, offset);
      return entry->second;
    }
    return kNoValue;
  }

  void store_interior() {
    for (const Tile& tile : tiles_) {
      std::vector<Write> writes;
      writes.reserve(points_.size());
      for (const Point& point : points_) {
        writes.push_back({ir::flatten(pool_, point.at, kernel_.grid), point.is_interior,
                          addressing_.load_now(tile.array, corner_, padding_ + point.offset)});
      }
      addressing_.store(context_.output(context_.graph.outputs[tile.carried->result]), writes);
    }
  }

  Context& context_;
  Builder& b_;
  Addressing& addressing_;
  ir::IndexPool& pool_;
  const ir::LoopKernel& kernel_;
  Value thread_;
  Value corner_;  // where the thread's first point is in the arrays, without their padding
  ir::Dims strides_;
  int64_t size_ = 1;
  int64_t padding_ = 0;  // at each end of an array
  std::vector<Tile> tiles_;
  std::vector<Point> points_;
  const Point* current_ = nullptr;
  absl::flat_hash_map<std::pair<NodeId, int64_t>, Value> loaded_;  // in the current step
};

}  // namespace

void lower_time_tiles(Context& context, const ir::LoopKernel& kernel) {
  TimeTileKernel(context, kernel).lower();
}

}  // namespace braze::codegen
