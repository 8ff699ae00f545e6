#include "codegen/lower/look_back.h"

#include <algorithm>
#include <bit>

namespace braze::codegen {
namespace {

using enum ir::Op;

constexpr int kHalfWord = 32;
// Each entry has a cache line to itself. Hundreds of blocks poll the latest entries, and would hold
// up the writes to their neighbours.
constexpr int kEntryWords = 16;
// Block numbers have 31 bits.
constexpr int kMaxShift = 31;

class LookBack {
 public:
  LookBack(Context& context, Tiling& tiling, Op op, Value identity)
      : b_(context.b),
        addressing_(context.addressing),
        tiling_(tiling),
        op_(op),
        identity_(identity),
        dtype_(b_.dtype(identity)),
        words_(byte_size(dtype_) == 8 ? 2 : 1),
        radix_(context.warp_size),
        digit_bits_(std::countr_zero<unsigned>(radix_)),
        levels_(std::min(context.schedule.threads() / radix_, kMaxShift / digit_bits_ + 1)),
        rows_(std::ssize(tiling.rows())),
        entries_(addressing_.size("entries", 2 * context.schedule.splits)),
        lane_(tiling.thread_digit(1, radix_)),
        warp_(tiling.thread_digit(radix_, context.schedule.threads() / radix_)),
        tree_(context.scratch("tree", DType::kU64,
                              2 * context.schedule.blocks() * rows_ * kEntryWords)),
        sums_(context.shared("of_level", dtype_, rows_ * context.schedule.threads() / radix_)) {
    context.blocks_wait = true;
  }

  std::vector<Value> run(const std::vector<Value>& totals) {
    for (int row = 0; row < rows_; ++row) publish(row, 0, totals[row]);
    // Warp n sums level n. Level 1 is published before the barrier, since every block waits for it.
    for (int row = 0; row < rows_; ++row) {
      const Value sum = sum_of_earlier_entries(row);
      publish(row, 1, b_.compute(op_, sum, totals[row]));
      addressing_.store_now(sums_, b_.scale_by(warp_, rows_), row,
                            b_.compute(kEqual, lane_, addressing_.literal(0)), sum);
    }
    b_.barrier();
    std::vector<Value> prefixes;
    for (int row = 0; row < rows_; ++row) {
      Value prefix = identity_;
      for (int level = 0; level < levels_; ++level) {
        if (level > 1) publish(row, level, b_.compute(op_, prefix, totals[row]));
        prefix = b_.compute(
            op_, addressing_.load_now(sums_, addressing_.literal(0), level * rows_ + row), prefix);
      }
      prefixes.push_back(prefix);
    }
    return prefixes;
  }

 private:
  // The entry of a level that covers this block.
  Value own_entry(Value level) {
    const Value shift =
        b_.compute(kMinimum, b_.scale_by(level, digit_bits_), addressing_.literal(kMaxShift));
    return b_.compute(kShiftRight, tiling_.split(), shift);
  }

  // Each level has half of the room that is left.
  Value address(int row, Value level, Value entry) {
    const Value tree =
        b_.scale(b_.offset_by(b_.scale_by(tiling_.row_tile(), rows_), row), entries_);
    const Value start = b_.difference(entries_, b_.compute(kShiftRight, entries_, level));
    return b_.scale_by(b_.offset(b_.offset(tree, start), entry), kEntryWords);
  }

  // Each word has a flag beside 32 bits of the value, so that reading it needs no fence.
  void publish(int row, int level, Value value) {
    Value writes = b_.compute(kEqual, b_.thread(), b_.integer(DType::kI32, 0));
    if (level > 0) {
      const Value digits = addressing_.literal((int64_t{1} << (level * digit_bits_)) - 1);
      writes =
          b_.both(writes, b_.compute(kEqual, b_.compute(kAnd, tiling_.split(), digits), digits));
    }
    if (is_float(dtype_)) value = b_.bitcast(value, words_ == 1 ? DType::kU32 : DType::kU64);
    const Value at =
        address(row, addressing_.literal(level), own_entry(addressing_.literal(level)));
    for (int word = 0; word < words_; ++word) {
      const Value half =
          b_.compute(kShiftRight, value, b_.integer(b_.dtype(value), int64_t{word} * kHalfWord));
      addressing_.store_now(
          tree_, at, word, writes,
          b_.compute(kOr, b_.cast(b_.cast(half, DType::kU32), DType::kU64), flag()));
    }
  }

  Value flag() { return b_.integer(DType::kU64, int64_t{1} << kHalfWord); }

  Value await(Value at, Value wanted) {
    const Value seen = b_.named(b_.variable(b_.integer(DType::kU64, 0)), "seen");
    b_.repeat_until([&] {
      Value ready = kNoValue;
      Value bits = kNoValue;
      for (int word = 0; word < words_; ++word) {
        const Value loaded = addressing_.load_now(tree_, at, word, wanted);
        ready = b_.both(ready, b_.compute(kLessEqual, flag(), loaded));
        bits = word == 0
                   ? b_.compute(kXor, loaded, flag())
                   : b_.compute(kOr, bits,
                                b_.compute(kShiftLeft, loaded, b_.integer(DType::kU64, kHalfWord)));
      }
      b_.write(seen, bits);
      return b_.compute(kOr, ready, b_.compute(kNot, wanted));
    });
    const Value bits = b_.cast(b_.read(seen), words_ == 1 ? DType::kU32 : DType::kU64);
    return is_float(dtype_) ? b_.bitcast(bits, dtype_) : b_.cast(bits, dtype_);
  }

  Value sum_of_earlier_entries(int row) {
    const Value own = own_entry(warp_);
    const Value entry = b_.offset(b_.compute(kAnd, own, addressing_.literal(-radix_)), lane_);
    const Value is_earlier = b_.compute(kLess, entry, own);
    Value sum = b_.select(is_earlier, await(address(row, warp_, entry), is_earlier), identity_);
    for (int distance = 1; distance < radix_; distance *= 2) {
      sum = b_.compute(op_, sum, b_.shuffle(Code::kShuffleXor, sum, distance));
    }
    return sum;
  }

  Builder& b_;
  Addressing& addressing_;
  Tiling& tiling_;
  Op op_;
  Value identity_;
  DType dtype_;
  int words_;
  int radix_;
  int digit_bits_;
  int levels_;
  int64_t rows_;
  Value entries_;  // in the tree of one row
  Value lane_;
  Value warp_;
  Memory tree_;
  Memory sums_;
};

}  // namespace

std::vector<Value> look_back(Context& context, Tiling& tiling, Op op, Value identity,
                             const std::vector<Value>& totals) {
  return LookBack(context, tiling, op, identity).run(totals);
}

std::vector<Value> relay(Context& context, Tiling& tiling, Op op, Value identity,
                         const std::vector<Value>& totals) {
  Builder& b = context.b;
  Addressing& addressing = context.addressing;
  const int64_t blocks = context.schedule.blocks();
  const int64_t threads = context.schedule.row_threads();
  const int64_t rows = std::ssize(totals);
  const Memory sums = context.scratch("through_block", b.dtype(identity), blocks * rows * threads);
  const Memory ready = context.scratch("ready", DType::kU32, blocks);
  context.blocks_wait = true;
  const Value block = b.cast(b.block(), addressing.index_type());
  const Value slot = b.offset(b.scale_by(block, rows * threads), tiling.row_thread());
  const Value yes = b.integer(DType::kU32, 1);

  std::vector<Value> prefixes(rows);
  for (Value& prefix : prefixes) prefix = b.named(b.variable(identity), "prefix");
  b.if_then(b.compute(kLess, addressing.literal(0), tiling.split()), [&] {
    b.repeat_until([&] { return b.compute(kEqual, addressing.load_now(ready, block, -1), yes); });
    b.fence();
    for (int64_t row = 0; row < rows; ++row) {
      b.write(prefixes[row], addressing.load_now(sums, slot, (row - rows) * threads));
    }
  });
  for (int64_t row = 0; row < rows; ++row) {
    prefixes[row] = b.read(prefixes[row]);
    addressing.store_now(sums, slot, row * threads, kNoValue,
                         b.compute(op, prefixes[row], totals[row]));
  }
  b.fence();
  addressing.store_now(ready, block, 0, kNoValue, yes);
  return prefixes;
}

}  // namespace braze::codegen
