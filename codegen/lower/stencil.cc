// A block computes one tile of a chain of stencils. Each stage fills a box in shared memory, which
// covers the tile and the halo that later stages read, and the last stage writes the results.
//
// A stage is a loop over patches, and has two paths. Within the interior the ranges of the
// coordinates settle every test of a border, so a patch is unrolled, has no masks, and its elements
// share their loads. Any other patch takes its elements one by one, with all the tests:
//
//   for (patch = thread; patch < patches; patch += threads)
//     if (the patch is in the interior) compute and store all of it
//     else for (element in the patch) if (it exists) compute and store it
//   barrier
//
// On a CPU the lanes lie along the last axis and take each patch together, and the boxes are arrays
// on the stack.
#include <cstdlib>
#include <deque>
#include <numeric>
#include <optional>

#include "codegen/lower/schedules.h"
#include "codegen/lower/values.h"

namespace braze::codegen {
namespace {

using ir::StencilStage;
using Position = absl::InlinedVector<Value, 4>;

class StageLoop {
 public:
  StageLoop(Context& context, Values& values, const StencilStage& stage, const Position& tile_start)
      : context_(context),
        b_(context.b),
        addressing_(context.addressing),
        pool_(context.pool),
        values_(values),
        stage_(stage),
        is_last_(&stage == &context.schedule.stages.back()),
        rank_(stage.axes.size()),
        lanes_(context.simt ? 1 : context.schedule.threads()) {
    for (const StencilStage::Axis& axis : stage.axes) {
      const bool follows = axis.follows != ir::kNoAxis;
      tiles_.push_back(follows ? context.schedule.rows[axis.follows] : ir::Tile());
      origin_.push_back(follows ? tile_start[axis.follows] : addressing_.literal(0));
      addressing_.must_hold(last_origin(tiles_.size() - 1) + std::abs(axis.start) + axis.length);
      shape_.push_back(axis.extent);
      box_.push_back(axis.length);
      patch_.push_back(axis.patch);
    }
    for (const NodeId id : stage.shared) {
      Memory memory = context.shared("tile", context.graph[id].type.dtype, stage.size());
      memory.width = static_cast<int>(std::gcd<int64_t>(memory.width, box_.back()));
      targets_.emplace_back(id, memory);
    }
    for (const ir::Member& member : context.group.members) {
      if (is_last_ && member.stored)
        targets_.emplace_back(member.node, context.output(member.node));
    }
  }

  void lower() {
    ir::Dims counts;
    for (size_t axis = 0; axis < rank_; ++axis) counts.push_back(box_[axis] / span(axis));
    const Value first = context_.simt ? b_.thread() : b_.integer(DType::kI32, 0);
    for_each_in(counts, first, context_.schedule.threads() / lanes_, [&](Position local) {
      for (size_t axis = 0; axis < rank_; ++axis)
        local[axis] = b_.scale_by(local[axis], span(axis));
      const std::optional<Value> is_interior = in_interior(local);
      if (is_interior) b_.if_then(*is_interior, [&] { interior_patch(local); });
      if (is_interior == kNoValue) return;
      b_.if_then(is_interior ? b_.compute(Op::kNot, *is_interior) : kNoValue,
                 [&] { border_patch(local); });
    });
    if (!is_last_ && context_.simt) b_.barrier();
  }

  // An element that this stage has left in its box, or kNoValue if the node is not of this stage.
  Value load(NodeId node, const ir::Coordinates& at, Value mask) {
    for (const auto& [id, memory] : targets_) {
      if (id == node) return addressing_.load(memory, place_in_box(at), mask);
    }
    return kNoValue;
  }

 private:
  [[nodiscard]] int64_t span(size_t axis) const {
    return patch_[axis] * (axis + 1 == rank_ ? lanes_ : 1);
  }
  [[nodiscard]] int64_t last_origin(size_t axis) const {
    return (tiles_[axis].count() - 1) * tiles_[axis].span();
  }

  // Visits every `step`th position of a box, in row-major order.
  void for_each_in(const ir::Dims& counts, Value first, int step,
                   absl::FunctionRef<void(Position)> body) {
    const auto visit = [&](Value number) {
      Position position(rank_, addressing_.literal(0));
      int64_t outer = ir::product(counts);
      for (size_t axis = rank_; outer > 1 && axis-- > 0;) {
        if (counts[axis] == 1) continue;
        Value digit = b_.cast(number, DType::kU32);
        outer /= counts[axis];
        if (outer > 1) {
          const Value count = b_.integer(DType::kU32, counts[axis]);
          number = b_.compute(Code::kQuotient, {digit, count});
          digit = b_.compute(Code::kModulo, {digit, count});
        }
        position[axis] = b_.cast(digit, addressing_.index_type());
      }
      body(position);
    };
    if (step == 1 && ir::product(counts) == 1) return visit(first);
    b_.for_range(first, b_.integer(DType::kI32, ir::product(counts)), b_.integer(DType::kI32, step),
                 visit);
  }

  // The position of the box's element `local`, less `shift`.
  Value position(size_t axis, Value local, int64_t shift = 0) {
    const int64_t constant = stage_.axes[axis].start - shift;
    return b_.offset(b_.offset_by(origin_[axis], constant), local);
  }

  Position with_lanes(Position local) {
    if (lanes_ > 1)
      local.back() = b_.offset(local.back(), b_.cast(b_.thread(), addressing_.index_type()));
    return local;
  }

  // Whether `count` positions from `local` on lie in `range`. The box's last such run ends with it.
  Value lies_in(size_t axis, Value local, int64_t count, ir::Range range) {
    const int64_t start = stage_.axes[axis].start;
    const Value first = position(axis, local);
    Value holds = kNoValue;
    if (start < range.low)
      holds = b_.compute(Op::kLessEqual, addressing_.literal(range.low), first);
    if (last_origin(axis) + start + box_[axis] - 1 <= range.high) return holds;
    return b_.both(
        holds, b_.compute(Op::kLessEqual, first, addressing_.size("last", range.high - count + 1)));
  }

  // Whether the patch lies in the interior: nothing if it never does, and kNoValue if always.
  std::optional<Value> in_interior(const Position& local) {
    Value holds = kNoValue;
    for (size_t axis = 0; axis < rank_; ++axis) {
      const ir::Range& interior = stage_.axes[axis].interior;
      if (first_interior_start(axis) + span(axis) - 1 > interior.high) return std::nullopt;
      holds = b_.both(holds, lies_in(axis, local[axis], span(axis), interior));
    }
    return holds;
  }

  // What the distance between any two patches is a multiple of.
  [[nodiscard]] int64_t grain(size_t axis) const {
    return tiles_[axis].count() == 1 ? patch_[axis] : std::gcd(patch_[axis], tiles_[axis].span());
  }

  [[nodiscard]] int64_t first_interior_start(size_t axis) const {
    const StencilStage::Axis& own = stage_.axes[axis];
    return own.interior.low + ir::floor_mod(own.start - own.interior.low, grain(axis));
  }

  Index place_in_box(const ir::Coordinates& at) {
    ir::Coordinates local;
    for (size_t axis = 0; axis < rank_; ++axis) {
      const Index origin =
          addressing_.bind(origin_[axis], last_origin(axis) + 1, tiles_[axis].span());
      local.push_back(
          pool_.add(pool_.add(at[axis], origin, -1), pool_.literal(-stage_.axes[axis].start)));
    }
    ir::Sum place = pool_[ir::flatten(pool_, local, box_)];
    // The box's shape is written into the kernel anyway.
    if (std::abs(place.constant()) < 2 * stage_.size())
      place.literal += std::exchange(place.offset, 0);
    return pool_.make(std::move(place));
  }

  // All values are computed before the first is written, since a result may overwrite an input.
  void compute_and_store(const std::vector<ir::Coordinates>& elements, Value mask) {
    std::vector<std::vector<Write>> writes(targets_.size());
    for (const ir::Coordinates& at : elements) {
      for (size_t i = 0; i < targets_.size(); ++i) {
        const NodeId id = targets_[i].first;
        if (!is_last_) {
          writes[i].push_back({place_in_box(at), mask, values_.at(id, at, mask)});
          continue;
        }
        const Site site{
            .point = {.at = ir::reshape(pool_, at, shape_, context_.group.domain.extents())},
            .mask = mask};
        writes[i].push_back({values_.index_of(id, site), mask, values_.of(id, site)});
      }
    }
    values_.raise_faults();
    for (size_t i = 0; i < targets_.size(); ++i) addressing_.store(targets_[i].second, writes[i]);
  }

  void interior_patch(const Position& corner) {
    const Position local = with_lanes(corner);
    std::vector<ir::Coordinates> elements(1);
    for (size_t axis = 0; axis < rank_; ++axis) {
      const int64_t lowest = first_interior_start(axis);
      const int64_t starts = stage_.axes[axis].interior.high - patch_[axis] + 2 - lowest;
      const Index start =
          addressing_.bind(position(axis, local[axis], lowest), starts, grain(axis));
      std::vector<ir::Coordinates> longer;
      for (const ir::Coordinates& outer : elements) {
        for (int64_t i = 0; i < patch_[axis]; ++i)
          longer.emplace_back(outer).push_back(pool_.add(start, pool_.literal(lowest + i)));
      }
      elements = std::move(longer);
    }
    compute_and_store(elements, kNoValue);
  }

  // A wide load may cover elements of the box that do not exist, so those are given a value too.
  void clear(const Position& local) {
    Value place = addressing_.literal(0);
    for (size_t axis = 0; axis < rank_; ++axis)
      place = b_.offset(b_.scale_by(place, box_[axis]), local[axis]);
    for (const auto& [id, memory] : targets_)
      addressing_.store_now(memory, place, 0, kNoValue, b_.bits(memory.dtype, 0));
  }

  void border_patch(const Position& corner) {
    for_each_in(patch_, b_.integer(DType::kI32, 0), 1, [&](Position local) {
      for (size_t axis = 0; axis < rank_; ++axis)
        local[axis] = b_.offset(corner[axis], local[axis]);
      local = with_lanes(local);
      Value exists = kNoValue;
      Value lane_exists = kNoValue;
      ir::Coordinates at;
      for (size_t axis = 0; axis < rank_; ++axis) {
        Value& test = lanes_ > 1 && axis + 1 == rank_ ? lane_exists : exists;
        test = b_.both(test, lies_in(axis, local[axis], 1, {0, shape_[axis] - 1}));
        at.push_back(addressing_.bind(position(axis, local[axis]), shape_[axis]));
      }
      b_.if_then(exists, [&] { compute_and_store({at}, lane_exists); });
      if (context_.simt && !is_last_ && exists != kNoValue)
        b_.if_then(b_.compute(Op::kNot, exists), [&] { clear(local); });
    });
  }

  Context& context_;
  Builder& b_;
  Addressing& addressing_;
  ir::IndexPool& pool_;
  Values& values_;
  const StencilStage& stage_;
  bool is_last_;
  size_t rank_;
  int lanes_;
  // By axis.
  std::vector<ir::Tile> tiles_;  // that the box moves with
  Position origin_;              // of that tile
  ir::Dims shape_;
  ir::Dims box_;
  ir::Dims patch_;
  std::vector<std::pair<NodeId, Memory>> targets_;
};

// Neighbouring blocks take neighbouring tiles of the last axis.
Position first_of_tile(Context& context) {
  const std::vector<ir::Tile>& tiles = context.schedule.rows;
  Position start(tiles.size(), context.addressing.literal(0));
  Value rest = context.b.cast(context.b.block(), context.addressing.index_type());
  int64_t outer = context.schedule.row_tiles();
  for (size_t axis = tiles.size(); axis-- > 0;) {
    if (tiles[axis].count() == 1) continue;
    Value number = rest;
    outer /= tiles[axis].count();
    if (outer > 1) std::tie(rest, number) = context.addressing.split(rest, tiles[axis].count());
    start[axis] = context.b.named(context.b.scale_by(number, tiles[axis].span()), "corner");
  }
  return start;
}

}  // namespace

void lower_stencil(Context& context) {
  const Position start = first_of_tile(context);
  Values values(context);
  std::deque<StageLoop> stages;
  values.take_from([&](NodeId id, const ir::Coordinates& at, Value mask) {
    Value value = kNoValue;
    for (size_t i = 0; value == kNoValue && i + 1 < stages.size(); ++i)
      value = stages[i].load(id, at, mask);
    return value;
  });
  for (const StencilStage& stage : context.schedule.stages)
    stages.emplace_back(context, values, stage, start).lower();
}

}  // namespace braze::codegen
