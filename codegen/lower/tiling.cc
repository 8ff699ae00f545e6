#include "codegen/lower/tiling.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace braze::codegen {
namespace {

using ir::Atom;
using ir::IndexPool;
using ir::Tile;

}  // namespace

Tiling::Tiling(Context& context, Value block)
    : context_(context),
      b_(context.b),
      addressing_(context.addressing),
      pool_(context.pool),
      schedule_(context.schedule),
      inner_(schedule_.inner),
      gap_(int64_t{inner_.threads} * inner_.vector_width),
      inner_thread_(thread_digit(inner_stride(), inner_.threads)),
      row_thread_(
          thread_digit(schedule_.inner_fastest ? inner_.threads : 1, schedule_.row_threads())),
      split_(addressing_.literal(0)),
      row_tile_(b_.cast(block, addressing_.index_type())) {
  const bool elementwise = schedule_.kind == ir::Schedule::Kind::kElementwise;
  if (schedule_.row_tiles() == 1 && (elementwise || schedule_.splits > 1)) {
    std::swap(split_, row_tile_);
  } else if (schedule_.splits > 1 && context.simt && schedule_.kind == ir::Schedule::Kind::kScan) {
    // Neighbouring rows may share cache lines, so their blocks run together. The earlier tiles of
    // a row, which a block waits for, keep lower numbers and so have started.
    std::tie(split_, row_tile_) = addressing_.split(row_tile_, schedule_.row_tiles());
  } else if (schedule_.splits > 1) {
    std::tie(row_tile_, split_) = addressing_.split(row_tile_, schedule_.splits);
  }
  addressing_.must_hold(inner_.extent + 2 * schedule_.splits * inner_.span());
  deal_rows();
  find_whole_vectors();
}

int Tiling::inner_stride() const { return schedule_.inner_fastest ? 1 : schedule_.row_threads(); }

Value Tiling::thread_digit(int stride, int count) {
  if (count == 1) return addressing_.literal(0);
  Value digit = b_.compute(Op::kShiftRight, b_.thread(),
                           b_.integer(DType::kI32, std::countr_zero<unsigned>(stride)));
  if (stride * count < schedule_.threads()) {
    digit = b_.compute(Op::kAnd, digit, b_.integer(DType::kI32, count - 1));
  }
  return b_.cast(digit, addressing_.index_type());
}

Value Tiling::leads() {
  if (inner_.threads == 1) return kNoValue;
  return b_.compute(Op::kEqual, inner_thread_, addressing_.literal(0));
}

std::vector<Row> Tiling::places_on(const Tile& tile, Value number, Value thread) {
  addressing_.must_hold(tile.count() * tile.span());
  const int64_t gap = int64_t{tile.threads} * tile.vector_width;
  const Value first = b_.named(
      b_.offset(b_.scale_by(number, tile.span()), b_.scale_by(thread, tile.vector_width)), "row");
  std::vector<Row> places;
  for (int repeat = 0; repeat < tile.repeats; ++repeat) {
    const bool is_whole = tile.extent % tile.span() == 0;
    const bool overlaps = tile.extent % tile.vector_width != 0;
    const Value wanted = b_.offset_by(first, repeat * gap);
    const Value last =
        is_whole ? kNoValue : addressing_.size("last_row", tile.extent - tile.vector_width);
    const bool is_masked = !is_whole && !context_.simt && tile.threads > 1;
    Index start = IndexPool::kZero;
    if (is_whole) {
      start = addressing_.bind(first, tile.extent - (tile.repeats - 1) * gap,
                               tile.threads == 1 ? tile.span() : tile.vector_width);
      start = pool_.add(start, pool_.literal(repeat * gap));
    } else {
      start = addressing_.bind(is_masked ? wanted : b_.compute(Op::kMinimum, wanted, last),
                               overlaps ? tile.extent - tile.vector_width + 1 : tile.extent,
                               overlaps ? 1 : tile.vector_width);
    }
    for (int i = 0; i < tile.vector_width; ++i) {
      Row& place = places.emplace_back(Row{.at = {pool_.add(start, pool_.literal(i))}});
      // The last vector moves back into the axis, and leaves out what the one before it has.
      if (!is_whole)
        place.valid = b_.compute(Op::kLessEqual, wanted, b_.offset_by(last, overlaps ? i : 0));
      if (is_masked) place.mask = place.valid;
    }
  }
  return places;
}

void Tiling::deal_rows() {
  rows_ = {Row()};
  Value rest = row_tile_;
  int64_t outer_tiles = schedule_.row_tiles();
  int stride = schedule_.inner_fastest ? inner_.threads : 1;
  for (auto tile = schedule_.rows.rbegin(); tile != schedule_.rows.rend(); ++tile) {
    outer_tiles /= tile->count();
    Value number = tile->count() == 1 ? addressing_.literal(0) : rest;
    if (tile->count() > 1 && outer_tiles > 1) {
      std::tie(rest, number) = addressing_.split(rest, tile->count());
    }
    tile_numbers_.insert(tile_numbers_.begin(), number);
    std::vector<Row> rows;
    for (const Row& outer : places_on(*tile, number, thread_digit(stride, tile->threads))) {
      for (const Row& inner : rows_) {
        Row& row = rows.emplace_back(
            Row{outer.at, b_.both(outer.valid, inner.valid), b_.both(outer.mask, inner.mask)});
        row.at.insert(row.at.end(), inner.at.begin(), inner.at.end());
      }
    }
    rows_ = std::move(rows);
    row_shape_.insert(row_shape_.begin(), tile->extent);
    stride *= tile->threads;
  }
}

Site Tiling::site(const Row& row, const Vector& vector, int lane) {
  const Index position = pool_.add(vector.start, pool_.literal(lane));
  return {.point = ir::Point::of(pool_, context_.group.domain, row.at, row_shape_, {position},
                                 {inner_.extent}),
          .position = position,
          .mask = b_.both(row.mask, vector.mask),
          .row_mask = row.mask};
}

Points Tiling::points(absl::Span<const Vector> vectors) {
  Points points;
  for (const Row& row : rows_) {
    for (const Vector& vector : vectors) {
      for (int lane = 0; lane < vector.length; ++lane) {
        points.sites.push_back(site(row, vector, lane));
        points.valid.push_back(b_.both(row.valid, vector.valid));
      }
    }
  }
  return points;
}

Index Tiling::row_origin() {
  const Index position = pool_.variable(kNoValue, inner_.extent);
  const ir::Point point = site(rows_[0], {.start = position}).point;
  for (const ir::Access& access : ir::accesses(pool_, context_.graph, context_.group, point)) {
    if (access.node != schedule_.aligned_to || pool_.stride(access.index, position) != 1) continue;
    const Index origin = pool_.add(access.index, position, -1);
    bool is_plain = pool_.range(pool_[origin]).low >= 0;
    pool_.visit(origin, [&](const Atom& atom) {
      is_plain &= atom.kind != Atom::Kind::kLoaded && atom.kind != Atom::Kind::kUnrolled;
    });
    if (is_plain) return origin;
  }
  return IndexPool::kZero;
}

void Tiling::find_whole_vectors() {
  if (schedule_.aligned_to != ir::kNoNode) origin_ = row_origin();
  whole_length_ = addressing_.size("length", inner_.extent);
  first_whole_ = addressing_.literal(0);
  if (!schedule_.ragged) return;
  const auto round_down = [&](Value value) {
    return b_.compute(Op::kAnd, value, addressing_.literal(-inner_.vector_width));
  };
  const Value origin = addressing_.emit(origin_);
  if (origin_ != IndexPool::kZero) {
    first_whole_ = b_.named(round_down(b_.offset_by(origin, inner_.vector_width - 1)), "aligned");
  }
  whole_length_ = b_.named(
      b_.difference(round_down(b_.offset(origin, whole_length_)), first_whole_), "whole_length");
}

Vector Tiling::vector_at(Value offset, int64_t reach, int64_t shift) {
  // An offset that is known to be 0 would make the kernel particular to short rows.
  reach = std::max<int64_t>(reach, int64_t{2} * inner_.vector_width);
  Vector vector{.length = inner_.vector_width};
  vector.offset =
      pool_.add(addressing_.bind(offset, reach, inner_.vector_width), pool_.literal(shift));
  vector.start = vector.offset;
  if (origin_ != IndexPool::kZero) {
    // The origin cancels in every access that shares it, which is then seen to be aligned.
    const Index address = addressing_.bind(
        b_.offset(first_whole_, offset),
        pool_.range(pool_[origin_]).high + inner_.vector_width + reach, inner_.vector_width);
    vector.start = pool_.add(pool_.add(address, origin_, -1), pool_.literal(shift));
  }
  return vector;
}

Vector Tiling::clamped_vector(Value offset) {
  const Value last = b_.offset_by(whole_length_, -inner_.vector_width);
  Vector vector = vector_at(b_.compute(Op::kMinimum, offset, last), inner_.extent);
  vector.valid = b_.compute(Op::kLessEqual, offset, last);
  return vector;
}

Vector Tiling::masked_vector(Value offset, int64_t shift) {
  Vector vector = vector_at(offset, inner_.extent, shift);
  vector.valid = vector.mask = b_.compute(Op::kLess, offset, b_.offset_by(whole_length_, -shift));
  return vector;
}

std::vector<Vector> Tiling::repeats_at(Value offset, int64_t length) {
  std::vector<Vector> vectors;
  vectors.reserve(inner_.repeats);
  // On a row too short for them, a narrow range would turn addresses past its end into constants,
  // whose loads then leave the loop that never runs.
  int64_t reach = length - (inner_.repeats - 1) * gap_;
  if (reach < 2 * int64_t{inner_.vector_width}) reach = inner_.span() + length;
  for (int repeat = 0; repeat < inner_.repeats; ++repeat) {
    vectors.push_back(vector_at(offset, reach, repeat * gap_));
  }
  return vectors;
}

Value Tiling::own_offset() {
  return b_.offset(b_.scale_by(split_, inner_.span()),
                   b_.scale_by(inner_thread_, inner_.vector_width));
}

// The first threads take the positions before the whole vectors, and then those after them.
Vector Tiling::ragged_end() {
  Value position = b_.offset(whole_length_, inner_thread_);
  if (origin_ != IndexPool::kZero) {
    const Value head = b_.difference(first_whole_, addressing_.emit(origin_));
    position = b_.select(b_.compute(Op::kLess, inner_thread_, head), inner_thread_, position);
  }
  Value valid = b_.compute(Op::kLess, position, addressing_.size("length", inner_.extent));
  if (b_[split_].code != Code::kConstant) {
    valid = b_.both(valid, b_.compute(Op::kEqual, split_, addressing_.literal(0)));
  }
  position = b_.named(b_.select(valid, position, addressing_.literal(0)), "edge");
  return {.start = addressing_.bind(position, inner_.extent), .valid = valid};
}

void Tiling::walk_once(Body body) {
  const Value first = b_.named(own_offset(), "position");
  b_.if_then(b_.compute(Op::kLess, first, whole_length_), [&] {
    std::vector<Vector> vectors = {vector_at(first, inner_.extent)};
    for (int repeat = 1; repeat < inner_.repeats; ++repeat) {
      const Value offset = b_.offset_by(first, repeat * gap_);
      const Value valid = b_.compute(Op::kLess, offset, whole_length_);
      vectors.push_back(vector_at(b_.select(valid, offset, first), inner_.extent));
      vectors.back().valid = valid;
    }
    body(vectors);
  });
}

void Tiling::walk_in_registers(Body body) {
  if (inner_.unrolled())
    return body({Vector{.length = inner_.vector_width, .offset = IndexPool::kZero}});
  const Value first = b_.named(own_offset(), "position");
  const int64_t certain =
      inner_.extent - (origin_ == IndexPool::kZero ? 0 : inner_.vector_width - 1);
  std::vector<Vector> vectors;
  vectors.reserve(inner_.repeats + 1);
  for (int repeat = 0; repeat < inner_.repeats; ++repeat) {
    vectors.push_back((repeat + 1) * gap_ <= certain
                          ? vector_at(first, gap_, repeat * gap_)
                          : clamped_vector(b_.offset_by(first, repeat * gap_)));
  }
  if (schedule_.ragged) vectors.push_back(ragged_end());
  body(vectors);
}

// The blocks of a row take turns, so that together they move through memory in order.
void Tiling::walk_strided(Body body, bool backward) {
  const Value step = b_[split_].code == Code::kConstant
                         ? addressing_.literal(inner_.span())
                         : addressing_.size("step", schedule_.splits * inner_.span());
  const Value next = b_.named(b_.variable(own_offset()), "next");
  const Value end = b_.offset_by(whole_length_, (1 - inner_.repeats) * gap_);
  // The sum of the thread's first and last position.
  const Value steps =
      b_.compute(Code::kQuotient, {b_.difference(b_.offset_by(end, -1), own_offset()), step});
  const Value mirror = b_.offset(b_.scale(steps, step), b_.scale_by(own_offset(), 2));
  b_.for_range(own_offset(), end, step, [&](Value offset) {
    const Value position = b_.named(backward ? b_.difference(mirror, offset) : offset, "position");
    body(repeats_at(position, inner_.extent));
    if (inner_.repeats > 1) b_.write(next, b_.offset(offset, step));
  });
  if (inner_.repeats == 1) return;
  b_.for_range(b_.read(next), whole_length_, addressing_.literal(gap_), [&](Value offset) {
    body({vector_at(b_.named(offset, "position"), inner_.extent)});
  });
}

// Walks from `begin` up to `end` in the line of `length` positions that starts at `line`.
void Tiling::walk_line(Index line, int64_t length, Value begin, Value end, Body body) {
  const auto visit = [&](std::vector<Vector> vectors) {
    for (Vector& vector : vectors) vector.start = vector.offset = pool_.add(line, vector.offset);
    body(vectors);
  };
  const Value lane = b_.scale_by(inner_thread_, inner_.vector_width);
  if (inner_.repeats > 1 ||
      (inner_.threads > 1 &&
       context_.group.work <= context_.target.tuning->lowering.max_peeled_work)) {
    const Value next = b_.variable(begin);
    b_.for_range(begin, b_.offset_by(end, 1 - inner_.span()), addressing_.literal(inner_.span()),
                 [&](Value offset) {
                   visit(repeats_at(b_.offset(offset, lane), length));
                   b_.write(next, b_.offset_by(offset, inner_.span()));
                 });
    begin = b_.read(next);
  }
  b_.for_range(begin, end, addressing_.literal(gap_), [&](Value offset) {
    const Value own = b_.offset(offset, lane);
    Vector vector = vector_at(own, length);
    if (inner_.threads > 1) vector.valid = vector.mask = b_.compute(Op::kLess, own, end);
    visit({vector});
  });
}

// Each block takes one stretch of the row, and all lanes make the same steps.
void Tiling::walk_lanes(Body body) {
  Value begin = split_;
  Value end = whole_length_;
  if (b_[split_].code != Code::kConstant) {
    const Value stretch = addressing_.size(
        "stretch", ir::round_up(ir::ceil_div(inner_.extent, schedule_.splits), inner_.span()));
    begin = b_.scale(split_, stretch);
    end = b_.compute(Op::kMinimum, b_.offset(begin, stretch), end);
  }
  const int64_t length = schedule_.line;
  if (length == 0) return walk_line(IndexPool::kZero, inner_.extent, begin, end, body);
  addressing_.must_hold(inner_.extent + length);
  const Value size = addressing_.size("line", length);
  const Value first = addressing_.split(begin, length).first;
  const Value last = addressing_.split(b_.offset(end, b_.offset_by(size, -1)), length).first;
  b_.for_range(first, last, addressing_.literal(1), [&](Value number) {
    const Value start = b_.scale(number, size);
    walk_line(pool_.add(IndexPool::kZero, addressing_.bind(number, inner_.extent / length), length),
              length, b_.compute(Op::kMaximum, b_.difference(begin, start), addressing_.literal(0)),
              b_.compute(Op::kMinimum, b_.difference(end, start), size), body);
  });
}

void Tiling::for_each_vector(Body body, bool backward) {
  if (!context_.simt) return walk_lanes(body);
  if (schedule_.kind == ir::Schedule::Kind::kElementwise && !schedule_.looped) {
    walk_once(body);
  } else if (schedule_.looped) {
    walk_strided(body, backward);
  } else {
    return walk_in_registers(body);
  }
  if (!schedule_.ragged) return;
  Vector edge = ragged_end();
  // Other blocks may be overwriting position 0, so with several the spare threads keep out.
  const bool alone = b_[split_].code == Code::kConstant && schedule_.looped;
  b_.if_then(alone ? kNoValue : std::exchange(edge.valid, kNoValue), [&] { body({edge}); });
}

}  // namespace braze::codegen
