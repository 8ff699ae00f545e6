// A tile of a row is scanned within each vector, then across a warp's lanes, its repeats and the
// block's warps. Positions beyond the row's end come last, so whatever they hold does no harm.
//
// A kernel whose blocks take whole rows may hold several scans, and reductions along the same axis.
// For mean(exp(cumulative_sum(x, 1)), 1), each tile is scanned and then added to the mean, so the
// scan never reaches memory.
#include <algorithm>

#include "codegen/lower/look_back.h"
#include "codegen/lower/row_reductions.h"
#include "codegen/lower/schedules.h"
#include "codegen/lower/stores.h"

namespace braze::codegen {
namespace {

// Those of one warp that share a row. Where neighbouring threads take neighbouring columns, each
// thread counts as a warp.
int scanning_lanes(const Context& context) {
  const ir::Schedule& schedule = context.schedule;
  return schedule.inner_fastest ? std::min(schedule.inner.threads, context.warp_size) : 1;
}

// Which of the warps that share its row the thread is in.
Value own_warp(const Context& context, Tiling& tiling) {
  const int lanes = scanning_lanes(context);
  return tiling.thread_digit(tiling.inner_stride() * lanes, context.schedule.inner.threads / lanes);
}

// Each warp takes one stretch, so that it meets the others only once.
std::vector<Vector> runs_of_tile(Context& context, Tiling& tiling, Value start) {
  Builder& b = context.b;
  const ir::Tile& inner = context.schedule.inner;
  const int lanes = scanning_lanes(context);
  const int64_t gap = int64_t{lanes} * inner.vector_width;
  const Value first =
      b.offset(start, b.offset(b.scale_by(own_warp(context, tiling), gap * inner.repeats),
                               b.scale_by(tiling.thread_digit(1, lanes), inner.vector_width)));
  std::vector<Vector> vectors;
  vectors.reserve(inner.repeats);
  for (int repeat = 0; repeat < inner.repeats; ++repeat) {
    vectors.push_back(tiling.masked_vector(first, repeat * gap));
  }
  return vectors;
}

// One scan of all of a thread's rows.
class RowScan {
 public:
  RowScan(Context& context, Tiling& tiling, Values& values, const ir::Member& scan)
      : context_(context),
        b_(context.b),
        addressing_(context.addressing),
        tiling_(tiling),
        values_(values),
        scan_(scan),
        result_type_(context.graph[scan_.node].type.dtype),
        op_(*info(context.graph[scan_.node].op).combiner),
        identity_(identity_of(b_, op_, arithmetic_type(result_type_))),
        lanes_(scanning_lanes(context)),
        warps_(context.schedule.inner.threads / lanes_) {
    for (size_t i = 0; context.schedule.looped && i < tiling.rows().size(); ++i) {
      carries_.push_back(b_.named(b_.variable(identity_), "carry"));
    }
  }

  // Provides the scan's values on these vectors.
  void scan_tile(absl::Span<const Vector> vectors) {
    std::vector<Scanned> rows;
    for (const Row& row : tiling_.rows())
      rows.push_back({scan_runs(row, vectors), identity_, identity_});
    const size_t length = vectors[0].length;
    for (Scanned& row : rows) {
      for (size_t vector = 0; vector < vectors.size(); ++vector) {
        const auto [before, total] = scan_lanes(row.sums[(vector + 1) * length - 1]);
        // Added now, so that it holds no register while the block waits for the others.
        const Value before_run = join(row.total, before);
        for (size_t i = vector * length; i < (vector + 1) * length; ++i) {
          row.sums[i] = join(before_run, row.sums[i]);
        }
        row.total = join(row.total, total);
      }
    }
    if (warps_ > 1) scan_warps(rows);

    const std::vector<Value> carries = carry_in(rows);
    for (size_t row = 0; row < rows.size(); ++row) {
      const Value before_warp = join(carries[row], rows[row].before_warp);
      for (size_t i = 0; i < vectors.size() * length; ++i) {
        const Value sum = join(before_warp, rows[row].sums[i]);
        values_.provide(
            scan_.node,
            tiling_.site(tiling_.rows()[row], vectors[i / length], static_cast<int>(i % length)),
            b_.cast(sum, result_type_));
      }
    }
  }

  // A CPU block has stored the scan of its own stretch, which is still in the cache.
  void add_earlier_stretches() {
    std::vector<Value> totals;
    totals.reserve(carries_.size());
    for (const Value carry : carries_) totals.push_back(b_.read(carry));
    const std::vector<Value> prefixes = relay(context_, tiling_, op_, identity_, totals);
    const Memory result = context_.output(scan_.node);
    tiling_.for_each_vector([&](absl::Span<const Vector> vectors) {
      std::vector<Write> writes;
      const auto [sites, valid] = tiling_.points(vectors);
      const size_t in_row = sites.size() / prefixes.size();
      for (size_t i = 0; i < sites.size(); ++i) {
        const Index index = values_.index_of(scan_.node, sites[i]);
        const Value own = addressing_.load_now(result, addressing_.emit(index), 0, sites[i].mask);
        writes.push_back({index, valid[i], join(prefixes[i / in_row], own)});
      }
      addressing_.store(result, writes);
    });
  }

  // Of a scan in two passes: the first leaves the total of each block's stretch...
  void hand_in_totals() {
    const Memory totals = stretch_totals();
    for (size_t row = 0; row < carries_.size(); ++row)
      addressing_.store_now(totals, total_of(row, tiling_.split()), 0, tiling_.leads(),
                            b_.read(carries_[row]));
  }

  // ...and the second starts from those of the stretches before it.
  void start_from_earlier_totals() {
    const Memory totals = stretch_totals();
    b_.for_range(tiling_.inner_thread(), tiling_.split(),
                 addressing_.literal(context_.schedule.inner.threads), [&](Value split) {
                   for (size_t row = 0; row < carries_.size(); ++row) {
                     b_.write(carries_[row],
                              join(b_.read(carries_[row]),
                                   addressing_.load_now(totals, total_of(row, split), 0)));
                   }
                 });
    std::vector<Scanned> rows;
    rows.reserve(carries_.size());
    for (const Value carry : carries_)
      rows.push_back({{}, identity_, scan_lanes(b_.read(carry)).second});
    if (warps_ > 1) scan_warps(rows);
    for (size_t row = 0; row < rows.size(); ++row) b_.write(carries_[row], rows[row].total);
  }

 private:
  Memory stretch_totals() {
    return context_.scratch(
        "of_block", b_.dtype(identity_),
        context_.schedule.blocks() * std::ssize(carries_) * context_.schedule.row_threads());
  }

  Value total_of(size_t row, Value split) {
    const Value line = b_.offset_by(b_.scale_by(tiling_.row_tile(), std::ssize(carries_)),
                                    static_cast<int64_t>(row));
    return for_row_thread(
        b_.offset(b_.scale(line, addressing_.size("splits", context_.schedule.splits)), split));
  }

  // In an array that has an element at each place for each of the block's row threads.
  Value for_row_thread(Value place) {
    return b_.offset(b_.scale_by(place, context_.schedule.row_threads()), tiling_.row_thread());
  }

  // One row's part of a tile.
  struct Scanned {
    std::vector<Value> sums;  // within each vector, and then within the warp
    Value before_warp;
    Value total;
  };

  Value join(Value a, Value b) {
    if (a == identity_) return b;
    return b == identity_ ? a : b_.compute(op_, a, b);
  }

  std::vector<Value> scan_runs(const Row& row, absl::Span<const Vector> vectors) {
    std::vector<Value> sums;
    for (const Vector& vector : vectors) {
      for (int i = 0; i < vector.length; ++i) {
        const Value value =
            b_.cast(values_.operand(scan_, 0, tiling_.site(row, vector, i)), b_.dtype(identity_));
        sums.push_back(i == 0 ? value : b_.compute(op_, sums.back(), value));
      }
    }
    return sums;
  }

  // The total of the earlier lanes, and that of all. Less than a warp takes a row in one step, and
  // so never needs the second.
  std::pair<Value, Value> scan_lanes(Value value) {
    if (lanes_ == 1) return {identity_, value};
    const auto from_below = [&](Value sum, int distance) {
      return b_.select(
          b_.compute(Op::kLess, tiling_.thread_digit(1, lanes_), addressing_.literal(distance)),
          identity_, b_.shuffle(Code::kShuffleUp, sum, distance));
    };
    for (int distance = 1; distance < lanes_; distance *= 2)
      value = join(from_below(value, distance), value);
    return {from_below(value, 1), b_.shuffle(Code::kShuffleFrom, value, lanes_ - 1)};
  }

  void scan_warps(std::vector<Scanned>& rows) {
    const int64_t across = context_.schedule.row_threads();
    const Memory totals =
        context_.shared("of_warp", b_.dtype(identity_), std::ssize(rows) * warps_ * across);
    const Value own = own_warp(context_, tiling_);
    const Value writes =
        b_.compute(Op::kEqual, tiling_.thread_digit(1, lanes_), addressing_.literal(0));
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      addressing_.store_now(totals, for_row_thread(own), row * warps_ * across, writes,
                            rows[row].total);
    }
    b_.barrier();
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      Scanned& scanned = rows[row];
      scanned.total = identity_;
      for (int warp = 0; warp < warps_; ++warp) {
        scanned.before_warp = b_.select(b_.compute(Op::kEqual, own, addressing_.literal(warp)),
                                        scanned.total, scanned.before_warp);
        scanned.total = join(scanned.total, addressing_.load_now(totals, tiling_.row_thread(),
                                                                 (row * warps_ + warp) * across));
      }
    }
  }

  // For each row, the total of the earlier tiles.
  std::vector<Value> carry_in(const std::vector<Scanned>& rows) {
    std::vector<Value> values;
    if (carries_.empty()) {
      for (const Scanned& row : rows) values.push_back(row.total);
      return look_back(context_, tiling_, op_, identity_, values);
    }
    for (size_t row = 0; row < rows.size(); ++row) {
      values.push_back(b_.read(carries_[row]));
      b_.write(carries_[row], join(values.back(), rows[row].total));
    }
    return values;
  }

  Context& context_;
  Builder& b_;
  Addressing& addressing_;
  Tiling& tiling_;
  Values& values_;
  const ir::Member& scan_;
  DType result_type_;
  Op op_;
  Value identity_;
  int lanes_;
  int warps_;
  std::vector<Value> carries_;
};

}  // namespace

void lower_scan(Context& context) {
  Builder& b = context.b;
  Addressing& addressing = context.addressing;
  const ir::Tile& inner = context.schedule.inner;
  Tiling tiling(context);
  Values values(context);
  Stores stores(context, values);
  std::vector<RowScan> scans;
  for (const ir::Member& member : context.group.members) {
    if (kind(context.graph[member.node].op) == ir::OpKind::kScan)
      scans.emplace_back(context, tiling, values, member);
  }
  RowReductions reductions(context, tiling, values, 0);

  const auto visit = [&](absl::Span<const Vector> vectors) {
    for (RowScan& scan : scans) scan.scan_tile(vectors);
    if (context.round == Context::Round::kFirst) return;
    reductions.keep(reductions.accumulate(vectors));
    stores.add_points(tiling.points(vectors));
    stores.flush();
  };
  if (!context.schedule.looped) {
    visit(runs_of_tile(context, tiling, b.scale_by(tiling.split(), inner.span())));
  } else if (!context.simt || inner.threads == 1) {
    tiling.for_each_vector(visit);
    if (context.schedule.splits > 1) scans[0].add_earlier_stretches();
  } else {
    Value begin = addressing.literal(0);
    Value end = addressing.size("length", inner.extent);
    if (context.round != Context::Round::kOnly) {
      const Value stretch = addressing.size(
          "stretch", ir::ceil_div(inner.count(), context.schedule.splits) * inner.span());
      addressing.must_hold(2 * (inner.extent + inner.span()));
      begin = b.scale(tiling.split(), stretch);
      end = b.compute(Op::kMinimum, end, b.offset(begin, stretch));
    }
    if (context.round == Context::Round::kSecond) scans[0].start_from_earlier_totals();
    b.for_range(begin, end, addressing.literal(inner.span()), [&](Value start) {
      visit(runs_of_tile(context, tiling, start));
      if (inner.threads > scanning_lanes(context)) b.barrier();
    });
    if (context.round == Context::Round::kFirst) return scans[0].hand_in_totals();
  }

  std::vector<Partial> partials = reductions.partials();
  Combiner(context, tiling).across_threads(partials);
  reductions.provide_results(partials);
  stores.add_rows(tiling);
  stores.flush();
}

}  // namespace braze::codegen
