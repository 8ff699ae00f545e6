// A tile of a row is scanned within each vector, then across a warp's lanes, its repeats and the
// block's warps. Positions beyond the row's end come last, so whatever they hold does no harm.
#include <algorithm>

#include "codegen/lower/look_back.h"
#include "codegen/lower/schedules.h"
#include "codegen/lower/stores.h"

namespace braze::codegen {
namespace {

const ir::Member& scan_of(const Context& context) {
  return *std::ranges::find_if(context.group.members, [&](const ir::Member& member) {
    return kind(context.graph[member.node].op) == ir::OpKind::kScan;
  });
}

class ScanKernel {
 public:
  explicit ScanKernel(Context& context)
      : context_(context),
        b_(context.b),
        addressing_(context.addressing),
        inner_(context.schedule.inner),
        tiling_(context),
        values_(context),
        stores_(context, tiling_, values_),
        scan_(scan_of(context)),
        result_type_(context.graph[scan_.node].type.dtype),
        op_(context.graph[scan_.node].op == Op::kCumulativeSum ? Op::kAdd : Op::kMultiply),
        // Adding -0 changes nothing, not even -0.
        identity_(b_.number(arithmetic_type(result_type_), op_ == Op::kAdd ? -0.0 : 1.0)),
        lanes_(std::min(inner_.threads, context.warp_size)),
        warps_(inner_.threads / lanes_) {}

  void lower() {
    if (!context_.schedule.looped)
      return scan_tile(runs_of_tile(b_.scale_by(tiling_.split(), inner_.span())));
    for (size_t i = 0; i < tiling_.rows().size(); ++i) {
      carries_.push_back(b_.named(b_.variable(identity_), "carry"));
    }
    if (!context_.simt || lanes_ == 1) {
      tiling_.for_each_vector([&](absl::Span<const Vector> vectors) { scan_tile(vectors); });
      if (context_.schedule.splits > 1) add_earlier_stretches();
      return;
    }
    b_.for_range(addressing_.literal(0), addressing_.size("length", inner_.extent),
                 addressing_.literal(inner_.span()), [&](Value start) {
                   scan_tile(runs_of_tile(start));
                   if (warps_ > 1) b_.barrier();
                 });
  }

 private:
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

  // Each warp takes one stretch, so that it meets the others only once.
  std::vector<Vector> runs_of_tile(Value start) {
    const int64_t gap = int64_t{lanes_} * inner_.vector_width;
    const Value first = b_.offset(
        start, b_.offset(b_.scale_by(tiling_.thread_digit(lanes_, warps_), gap * inner_.repeats),
                         b_.scale_by(tiling_.thread_digit(1, lanes_), inner_.vector_width)));
    std::vector<Vector> vectors;
    vectors.reserve(inner_.repeats);
    for (int repeat = 0; repeat < inner_.repeats; ++repeat) {
      vectors.push_back(tiling_.masked_vector(first, repeat * gap));
    }
    return vectors;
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

  // The total of the earlier lanes, and that of all.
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
    const Memory totals =
        context_.shared("of_warp", b_.dtype(identity_), std::ssize(rows) * warps_);
    const Value own = tiling_.thread_digit(lanes_, warps_);
    const Value writes =
        b_.compute(Op::kEqual, tiling_.thread_digit(1, lanes_), addressing_.literal(0));
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      addressing_.store_now(totals, own, row * warps_, writes, rows[row].total);
    }
    b_.barrier();
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      Scanned& scanned = rows[row];
      scanned.total = identity_;
      for (int warp = 0; warp < warps_; ++warp) {
        scanned.before_warp = b_.select(b_.compute(Op::kEqual, own, addressing_.literal(warp)),
                                        scanned.total, scanned.before_warp);
        scanned.total = join(scanned.total, addressing_.load_now(totals, addressing_.literal(0),
                                                                 row * warps_ + warp));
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
    stores_.add_points(vectors);
    stores_.flush();
  }

  Context& context_;
  Builder& b_;
  Addressing& addressing_;
  const ir::Tile& inner_;
  Tiling tiling_;
  Values values_;
  Stores stores_;
  const ir::Member& scan_;
  DType result_type_;
  Op op_;
  Value identity_;
  int lanes_;
  int warps_;
  std::vector<Value> carries_;
};

}  // namespace

void lower_scan(Context& context) { ScanKernel(context).lower(); }

}  // namespace braze::codegen
