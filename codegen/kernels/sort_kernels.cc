#include "codegen/kernels/sort_kernels.h"

namespace braze::codegen {
namespace {

using enum DType;

// Loops load this many values in each step, to keep as many loads in flight.
constexpr int64_t kGlobalBatch = 16;
constexpr int64_t kSharedBatch = 8;

class SortKernels {
 public:
  SortKernels(const ir::SortProblem& problem, const SortTiles& tiles, const ir::Target& target)
      : problem_(problem), tiles_(tiles), target_(target), key_(RadixTile::stored_type(problem)) {}

  // A block for each row.
  [[nodiscard]] ir::Kernel sort_rows() const {
    KernelWriter w;
    const Array input = w.input("in", key_);
    const Array result = w.output("out", problem_.gives_positions ? kI64 : key_);
    const Expr length = w.scalar("length", kI32);
    const RadixTile tile(w, problem_, tiles_.threads, tiles_.items, target_.instructions.votes);
    const bool take_turns = sort_rows_dynamic_bytes(problem_, tiles_) > 0;
    const int64_t declared = take_turns ? 0 : tiles_.size();

    const Expr first =
        (w.block().as(kI64) * length.as(kI64) + tile.first_place().as(kI64)).named("first");
    std::vector<Variable> keys;
    std::vector<Variable> positions;
    for (const Expr& bits : load_items(tile, input, first, length)) {
      if (problem_.gives_positions)
        positions.push_back(w.variable(tile.place_of(std::ssize(keys))));
      keys.push_back(w.variable(tile.carried(bits)));
    }
    w.for_range(length.like(0), length.like(int64_t{kDigitBits} * problem_.key_bytes), kDigitBits,
                [&](Expr shift) {
                  const Exprs places =
                      tile.rank(values_of(keys), length, shift.named("shift")).places;
                  const auto move = [&](const std::vector<Variable>& items, const Array& through) {
                    const Exprs before = values_of(items);
                    for (size_t i = 0; i < items.size(); ++i) through.store(places[i], before[i]);
                    w.barrier();
                    Exprs after;
                    for (int64_t i = 0; i < tiles_.items; ++i)
                      after.push_back(through.load(tile.place_of(i)));
                    for (size_t i = 0; i < items.size(); ++i)
                      items[i].set(after[i].as(before[i].dtype()));
                  };
                  move(keys, w.shared("moved_keys", key_, declared));
                  if (take_turns) w.barrier();
                  if (problem_.gives_positions)
                    move(positions, w.shared("moved_positions", kU16, declared));
                });
    const Exprs sorted = values_of(problem_.gives_positions ? positions : keys);
    for (int64_t i = 0; i < tiles_.items; ++i) {
      result.store(first + i * kSortWarp, sorted[i], tile.place_of(i) < length);
    }
    return finish(w, "sort_rows", problem_.gives_positions ? 2 : 3);
  }

  // A block for each tile of each row, and a thread for each digit.
  [[nodiscard]] ir::Kernel count_digits() const {
    KernelWriter w;
    const Array from = w.input("from", key_);
    const Array counts = w.output("counts", tiles_.position);
    const TileOfRow own = load_tile(w, from);
    const Array found = w.shared("found", kU32, kDigits);
    found.store(w.thread(), w.integer(kU32, 0));
    w.barrier();
    for (int64_t i = 0; i < tiles_.items; ++i) {
      found.add_atomically(own.tile.digit_of(own.keys[i], own.shift).as(kI32), w.integer(kU32, 1),
                           own.tile.place_of(i) < own.count);
    }
    w.barrier();
    counts.store(w.block().as(kI64) * kDigits + w.thread().as(kI64), found.load(w.thread()));
    return finish(w, "sort_count_digits", 4);
  }

  // Replaces each count by the sum of those of the row's earlier tiles. A row has `shares` blocks,
  // which divide its digits among them. Each digit has `shares` threads, which divide its tiles.
  [[nodiscard]] ir::Kernel sum_counts() const {
    KernelWriter w;
    const Array counts = w.output("counts", tiles_.position);
    const Array totals = w.output("totals", tiles_.position);
    const Expr tiles = w.scalar("tiles", kI32);
    const Expr shares = w.scalar("shares", kI32);
    const Expr per_share = w.scalar("per_share", kI32);
    const Array sums = w.shared("sums", tiles_.position, tiles_.threads);

    const Expr digits = (shares.like(kDigits) / shares).named("digits");
    const Expr row = (w.block() / shares).as(kI64).named("row");
    const Expr digit = (w.block() % shares * digits + w.thread() % digits).as(kI64).named("digit");
    const Expr share = (w.thread() / digits).named("share");
    const Expr begin = (share * per_share).named("begin");
    const Expr end = (begin + per_share).apply(Op::kMinimum, tiles).named("end");
    const Expr column = (row * tiles.as(kI64) * kDigits + digit).named("column");
    const auto count_at = [&](Expr first, int64_t i) {
      return column + first.as(kI64) * kDigits + i * kDigits;
    };

    const Variable sum = w.variable(w.integer(tiles_.position, 0));
    w.for_range(begin, end, kGlobalBatch, [&](Expr first) {
      Expr total = sum.get();
      for (int64_t i = 0; i < kGlobalBatch; ++i)
        total = total + counts.load(count_at(first, i), first + i < end);
      sum.set(total);
    });
    sums.store(w.thread(), sum.get());
    w.barrier();
    const Variable before = w.variable(w.integer(tiles_.position, 0));
    w.for_range(share.like(0), share, kSharedBatch, [&](Expr first) {
      Expr total = before.get();
      for (int64_t i = 0; i < kSharedBatch; ++i) {
        total = total + sums.load((first + i) * digits + w.thread() % digits, first + i < share);
      }
      before.set(total);
    });
    totals.store(row * kDigits + digit, before.get() + sum.get(), share == shares - 1);

    w.for_range(begin, end, kGlobalBatch, [&](Expr first) {
      Exprs batch;
      for (int64_t i = 0; i < kGlobalBatch; ++i)
        batch.push_back(counts.load(count_at(first, i), first + i < end));
      Expr total = before.get();
      for (int64_t i = 0; i < kGlobalBatch; ++i) {
        counts.store(count_at(first, i), total, first + i < end);
        total = total + batch[i];
      }
      before.set(total);
    });
    return finish(w, "sort_sum_counts", 2);
  }

  // The tile is put in order in shared memory first, so that each digit's elements leave together.
  [[nodiscard]] ir::Kernel move_by_digit() const {
    const DType position = tiles_.position;
    KernelWriter w;
    const Array from = w.input("from", key_);
    const Array to = w.output("to", key_);
    const Array counts = w.input("counts", position);
    const Array totals = w.input("totals", position);
    const TileOfRow own = load_tile(w, from);
    const RadixTile& tile = own.tile;

    const Expr digit = w.thread().as(kI64);
    const Expr earlier = counts.load(w.block().as(kI64) * kDigits + digit).named("earlier");
    const Expr digit_start =
        tile.sum_before(totals.load(own.row * kDigits + digit)).named("digit_start");
    const auto [places, starts] = tile.rank(own.keys, own.count, own.shift);
    // From a place in the ordered tile to one in the row.
    const Array moves = w.shared("moves", position, kDigits);
    moves.store(w.thread(), digit_start + earlier - starts.load(w.thread()).as(position));
    const Array moved_keys = w.shared("moved_keys", key_, tiles_.size());
    for (int64_t i = 0; i < tiles_.items; ++i) moved_keys.store(places[i], own.keys[i]);
    std::optional<Array> moved_positions;
    if (problem_.gives_positions) moved_positions = order_positions(w, own, places);
    w.barrier();

    struct Leaving {
      Expr place, is_element, key, destination;
    };
    std::vector<Leaving> leaving;
    for (int64_t i = 0; i < tiles_.items; ++i) {
      const Expr place = w.thread() + i * tiles_.threads;
      const Expr key = tile.load(moved_keys, place);
      const Expr in_row = moves.load(tile.digit_of(key, own.shift).as(kI32)) + place.as(position);
      // A place without an element gives any position, which is kept from overflowing.
      const Expr bounded = position == kU64 ? in_row & (ir::kMaxElements - 1) : in_row;
      leaving.push_back({place, place < own.count, key, own.row_start + bounded.as(kI64)});
    }
    const auto store_keys = [&] {
      for (const Leaving& item : leaving) to.store(item.destination, item.key, item.is_element);
    };
    if (!problem_.gives_positions) {
      store_keys();
      return finish(w, "sort_move", 3);
    }
    const auto store_positions = [&](const Array& positions) {
      Exprs values;
      for (const Leaving& item : leaving) values.push_back(moved_positions->load(item.place));
      for (size_t i = 0; i < values.size(); ++i) {
        positions.store(leaving[i].destination, values[i], leaving[i].is_element);
      }
    };
    const Array to_positions = w.output("to_positions", position);
    const Array result = w.output("out", kI64);
    const int64_t last_shift = int64_t{kDigitBits} * (problem_.key_bytes - 1);
    w.if_then(own.shift == last_shift, [&] { store_positions(result); });
    w.if_then(own.shift != last_shift, [&] {
      store_keys();
      store_positions(to_positions);
    });
    return finish(w, "sort_move", 3);
  }

 private:
  struct TileOfRow {
    Expr shift;
    RadixTile tile;
    Expr row;        // its number
    Expr row_start;  // in the whole
    Expr first;      // the position of this thread's first item in the row
    Expr count;      // of the tile's elements
    Exprs keys;
  };

  [[nodiscard]] Exprs load_items(const RadixTile& tile, const Array& from, Expr first,
                                 Expr count) const {
    Exprs items;
    for (int64_t i = 0; i < tiles_.items; ++i) {
      items.push_back(tile.load(from, first + i * kSortWarp, tile.place_of(i) < count));
    }
    return items;
  }

  // Declares the arguments `length`, `tiles`, `shift` and `flip`.
  [[nodiscard]] TileOfRow load_tile(KernelWriter& w, const Array& from) const {
    const Expr length = w.scalar("length", kI64);
    const Expr tiles = w.scalar("tiles", kU32);
    TileOfRow own{.shift = w.scalar("shift", kI32),
                  .tile = {w, problem_, tiles_.threads, tiles_.items, target_.instructions.votes}};
    const Expr block = w.block().as(kU32);
    const Expr start = (block % tiles).as(kI64) * tiles_.size();
    own.row = (block / tiles).as(kI64).named("row");
    own.row_start = (own.row * length).named("row_start");
    own.first = (start + own.tile.first_place().as(kI64)).named("first");
    own.count =
        (length - start).apply(Op::kMinimum, length.like(tiles_.size())).as(kI32).named("count");
    own.keys = load_items(own.tile, from, own.row_start + own.first, own.count);
    if (!problem_.gives_positions) return own;
    // Only the first pass reads elements. Later ones read keys.
    std::vector<Variable> keys;
    for (const Expr& key : own.keys) keys.push_back(w.variable(key));
    w.if_then(own.shift == 0, [&] {
      for (size_t i = 0; i < keys.size(); ++i) keys[i].set(own.tile.key_of(own.keys[i]));
    });
    own.keys = values_of(keys);
    return own;
  }

  // Declares the argument `from_positions`, which the first pass does not read.
  [[nodiscard]] Array order_positions(KernelWriter& w, const TileOfRow& own,
                                      const Exprs& places) const {
    const Array from = w.input("from_positions", tiles_.position);
    const Array ordered = w.shared("moved_positions", tiles_.position, tiles_.size());
    Exprs positions;
    for (int64_t i = 0; i < tiles_.items; ++i) {
      const Expr is_read = (own.shift > 0) & (own.tile.place_of(i) < own.count);
      const Expr read = from.load(own.row_start + own.first + i * kSortWarp, is_read);
      positions.push_back(is_read.select(read, own.first.as(tiles_.position) + i * kSortWarp));
    }
    for (int64_t i = 0; i < tiles_.items; ++i) ordered.store(places[i], positions[i]);
    return ordered;
  }

  // `full_blocks` is how many blocks of kDigits threads an SM holds while next to no registers
  // spill.
  [[nodiscard]] ir::Kernel finish(KernelWriter& w, const char* name, int64_t full_blocks) const {
    const int64_t threads = std::min<int64_t>(full_blocks * kDigits, target_.max_threads_per_sm);
    ir::Kernel kernel =
        std::move(w).finish(name, tiles_.threads, std::min(threads / tiles_.threads, kMostBlocks));
    if (target_.warp_size != kSortWarp) kernel.warp_size = kSortWarp;
    return kernel;
  }

  static constexpr int64_t kMostBlocks = 16;  // that every SM can hold

  const ir::SortProblem& problem_;
  const SortTiles& tiles_;
  const ir::Target& target_;
  DType key_;
};

}  // namespace

std::shared_ptr<const ir::Kernel> sort_kernel(SortKernel kernel, const ir::SortProblem& problem,
                                              const SortTiles& tiles, const ir::Target& target) {
  const SortKernels kernels(problem, tiles, target);
  switch (kernel) {
    case SortKernel::kSortRows:
      return std::make_shared<const ir::Kernel>(kernels.sort_rows());
    case SortKernel::kCountDigits:
      return std::make_shared<const ir::Kernel>(kernels.count_digits());
    case SortKernel::kSumCounts:
      return std::make_shared<const ir::Kernel>(kernels.sum_counts());
    case SortKernel::kMoveByDigit:
      return std::make_shared<const ir::Kernel>(kernels.move_by_digit());
  }
  support::unreachable();
}

}  // namespace braze::codegen
