// Time tiles for a CPU. A block keeps two copies of its tile on the stack, and each step sweeps one
// into the other, with the lanes along the last axis.
//
// Each grid has a sweep of its own, in the order of the body, so that a later one reads the earlier
// ones' new values instead of computing them again. A tile lies within the grid unless the stencil
// wraps around it.
#include <algorithm>

#include "codegen/loops/kernels.h"
#include "codegen/loops/loop_state.h"

namespace braze::codegen {
namespace {

class CacheTileKernel {
 public:
  CacheTileKernel(Context& context, const ir::LoopKernel& kernel)
      : context_(context),
        b_(context.b),
        addressing_(context.addressing),
        pool_(context.pool),
        kernel_(kernel),
        lane_(b_.cast(b_.thread(), addressing_.index_type())),
        axes_(kernel.grid.size()) {
    Value blocks = b_.cast(b_.block(), addressing_.index_type());
    for (size_t axis = axes_.size(); axis-- > 0;) place_axis(axis, blocks);
    for (const ir::LoopKernel::Carried& carried : kernel.carried) {
      if (!carried.is_tiled) continue;
      grids_.push_back({&carried,
                        context.shared("tile", context.graph[carried.value].type.dtype,
                                       kernel.cached_elements()),
                        std::vector<ir::Range>(axes_.size())});
    }
    std::ranges::stable_sort(grids_, {}, [](const Grid& grid) { return grid.carried->next; });
  }

  void lower() {
    LoopState state(context_, kernel_, ir::IndexPool::kZero, kNoValue);
    for (const Grid& grid : grids_) bring_in(grid);
    b_.for_range(b_.integer(DType::kI64, 0), state.count(), b_.integer(DType::kI64, 1),
                 [&](Value step) { take_step(state, b_.named(step, "step")); });
    for (const Grid& grid : grids_) send_out(grid, copy_after(state.count()));
    state.store_shared_results(state.count());
  }

 private:
  struct Grid {
    const ir::LoopKernel::Carried* carried;
    Memory array;
    // By axis: how far from its own position a new value has read, through other new values too.
    std::vector<ir::Range> reach;
  };
  struct Axis {
    Value start = kNoValue;   // of the interior, in the grid
    Value margin = kNoValue;  // before the interior, in the tile
    int64_t stride = 1;
  };
  struct Cell {
    ir::Coordinates at;
    Value place;  // in a copy
    Value exists = kNoValue;
    Value is_interior = kNoValue;
  };

  void place_axis(size_t axis, Value& blocks) {
    const ir::LoopKernel::TileAxis& tile = kernel_.tile[axis];
    const int64_t extent = kernel_.grid[axis];
    addressing_.must_hold(2 * (extent + tile.extent()));
    Value block = addressing_.literal(0);
    if (const int64_t count = ir::ceil_div(extent, tile.interior()); count > 1) {
      std::tie(blocks, block) = addressing_.split(blocks, count);
    }
    Axis& own = axes_[axis];
    own = {b_.scale_by(block, tile.interior()), addressing_.literal(tile.halo), size_};
    size_ *= tile.extent();
    if (tile.wraps || tile.halo == 0) return;
    const Value last = addressing_.size("last", extent - tile.extent());
    own.margin = b_.compute(Op::kMaximum, b_.compute(Op::kMinimum, own.margin, own.start),
                            b_.difference(own.start, last));
  }

  // Where the copy that has the state after this many steps starts.
  Value copy_after(Value steps) {
    const Value which = b_.compute(Op::kAnd, steps, b_.integer(DType::kI64, 1));
    const int64_t pitch = kernel_.cached_elements() / 2;
    return b_.offset_by(b_.scale_by(b_.cast(which, addressing_.index_type()), pitch),
                        (pitch - size_) / 2);
  }

  Cell within(Cell cell, Value local) {
    const size_t axis = cell.at.size();
    const ir::LoopKernel::TileAxis& tile = kernel_.tile[axis];
    const int64_t extent = kernel_.grid[axis];
    const Axis& own = axes_[axis];
    const Value inward = b_.difference(local, own.margin);
    Value position = b_.offset(own.start, inward);
    const Value is_inside = b_.compute(Op::kLess, position, addressing_.size("extent", extent));
    cell.is_interior =
        b_.both(b_.both(cell.is_interior, is_inside),
                b_.both(b_.compute(Op::kLessEqual, addressing_.literal(0), inward),
                        b_.compute(Op::kLess, inward, addressing_.literal(tile.interior()))));
    if (tile.wraps && extent > 1) {
      const Value turns = addressing_.size("wrap", ir::round_up(tile.halo, extent));
      position = addressing_.split(b_.offset(position, turns), extent).second;
    } else if (tile.extent() > extent) {
      cell.exists = b_.both(cell.exists, is_inside);
    }
    cell.at.push_back(extent == 1 ? ir::IndexPool::kZero : addressing_.bind(position, extent));
    cell.place = b_.offset(cell.place, b_.scale_by(local, own.stride));
    return cell;
  }

  void sweep(absl::FunctionRef<void(const Cell&)> body, const Cell& outer) {
    if (outer.at.size() == axes_.size()) return body(outer);
    const ir::LoopKernel::TileAxis& tile = kernel_.tile[outer.at.size()];
    b_.for_range(addressing_.literal(0), addressing_.literal(tile.extent()),
                 addressing_.literal(tile.threads), [&](Value first) {
                   sweep(body, within(outer, tile.threads == 1 ? first : b_.offset(first, lane_)));
                 });
  }
  void sweep(absl::FunctionRef<void(const Cell&)> body) {
    sweep(body, {.place = addressing_.literal(0)});
  }

  void bring_in(const Grid& grid) {
    const int64_t pitch = kernel_.cached_elements() / 2;
    const int64_t padding = (pitch - size_) / 2;
    b_.for_range(
        addressing_.literal(0), addressing_.literal(padding), addressing_.literal(kernel_.threads),
        [&](Value first) {
          for (const int64_t start : {int64_t{0}, pitch - padding, pitch, 2 * pitch - padding}) {
            addressing_.store_now(grid.array, b_.offset(first, lane_), start, kNoValue,
                                  b_.bits(grid.array.dtype, 0));
          }
        });
    sweep([&](const Cell& cell) {
      addressing_.store_now(grid.array, cell.place, padding, kNoValue,
                            Values(context_).at(grid.carried->initial, cell.at, cell.exists));
    });
  }

  void take_step(LoopState& state, Value step) {
    const LoopState::Registers registers = state.read();
    const Value old_copy = copy_after(step);
    const Value new_copy = copy_after(b_.offset_by(step, 1));
    const std::vector<ir::Range> none(axes_.size());
    for (Grid& grid : grids_) {
      sweep([&](const Cell& cell) {
        Values values(context_);
        state.enter(values, step, registers, [&](NodeId id, const ir::Coordinates& at, Value) {
          for (const Grid& other : grids_) {
            if (other.carried->value == id)
              return neighbour(grid, {other.array, old_copy, none}, cell, at);
          }
          for (const Grid* done = grids_.data(); done != &grid; ++done) {
            if (done->carried->next == id)
              return neighbour(grid, {done->array, new_copy, done->reach}, cell, at);
          }
          return kNoValue;
        });
        addressing_.store_now(grid.array, b_.offset(new_copy, cell.place), 0, kNoValue,
                              values.at(grid.carried->next, cell.at, cell.exists));
      });
    }
    Values values(context_);
    state.enter(values, step, registers);
    state.write(state.next(values, kNoValue));
  }

  struct Source {
    const Memory& array;
    Value copy;
    const std::vector<ir::Range>& reach;
  };

  // The halo allows for an error that travels one radius in each step. The old values are all that
  // near. A new one that has itself read too far is computed again.
  Value neighbour(Grid& reader, const Source& source, const Cell& cell, const ir::Coordinates& at) {
    int64_t offset = 0;
    std::vector<ir::Range> reach = reader.reach;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const ir::LoopKernel::TileAxis& tile = kernel_.tile[axis];
      const auto shift = ir::shift_between(pool_, cell.at[axis], at[axis], kernel_.grid[axis]);
      if (!shift || (shift->wraps && !tile.wraps)) return kNoValue;
      reach[axis] = reach[axis].joined(
          {source.reach[axis].low + shift->distance, source.reach[axis].high + shift->distance});
      if (std::max(-reach[axis].low, reach[axis].high) > tile.radius) return kNoValue;
      offset += shift->distance * axes_[axis].stride;
    }
    reader.reach = std::move(reach);
    return addressing_.load_now(source.array, b_.offset(source.copy, cell.place), offset);
  }

  void send_out(const Grid& grid, Value copy) {
    const Memory result = context_.output(context_.graph.outputs[grid.carried->result]);
    sweep([&](const Cell& cell) {
      addressing_.store(result,
                        {{ir::flatten(pool_, cell.at, kernel_.grid), cell.is_interior,
                          addressing_.load_now(grid.array, b_.offset(copy, cell.place), 0)}});
    });
  }

  Context& context_;
  Builder& b_;
  Addressing& addressing_;
  ir::IndexPool& pool_;
  const ir::LoopKernel& kernel_;
  Value lane_;
  std::vector<Axis> axes_;
  int64_t size_ = 1;  // of a copy, without its padding
  std::vector<Grid> grids_;
};

}  // namespace

void lower_cache_tiles(Context& context, const ir::LoopKernel& kernel) {
  CacheTileKernel(context, kernel).lower();
}

}  // namespace braze::codegen
